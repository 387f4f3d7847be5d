"""Use a custom graph layer in ST-GCN, and train it under the same recipe. The data is synthetic."""

import tempfile
from functools import partial

import torch
from torch_geometric.nn import MessagePassing

from pyg_skeleton import evaluate, load, train
from pyg_skeleton.datasets import SyntheticMotions
from pyg_skeleton.models import STGCN


class GatedConv(MessagePassing):
    """Each partition gates the channels of its messages."""

    def __init__(self, in_channels, out_channels, num_partitions):
        super().__init__(aggr="sum", node_dim=0)  # x is [nodes, T, C], so nodes come first.
        self.lin = torch.nn.Linear(in_channels, out_channels)
        self.gate = torch.nn.Embedding(num_partitions, out_channels)

    def forward(self, x, edge_index, edge_type, edge_weight):
        gate = self.gate(edge_type).sigmoid() * edge_weight[:, None]
        return self.propagate(edge_index, x=self.lin(x), gate=gate)

    def message(self, x_j, gate):
        return x_j * gate[:, None]


motions = SyntheticMotions()
recipe = {"steps": 60, "lr": 0.01, "network": {"widths": [16, 32], "graph": "importance"}}

for name, model in {"STGConv": STGCN, "GatedConv": partial(STGCN, conv=GatedConv)}.items():
    with tempfile.TemporaryDirectory() as run:
        train(motions, run, model=model, recipe=recipe)
        recognizer = load(run, model=model)  # A run stores no code, so pass the model again.
        print(f"{name} on synthetic motions: {evaluate(recognizer, motions)['top1']:.1%}")
