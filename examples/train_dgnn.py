"""DGNN in a custom loop that unfreezes the adaptive graph after 4 epochs. The data is synthetic."""

import torch
from torch_geometric.loader import DataLoader

import pyg_skeleton.transforms as T
from pyg_skeleton.datasets import SyntheticMotions
from pyg_skeleton.models import DGNN

torch.manual_seed(0)
motions = SyntheticMotions(transform=T.Pipeline([T.Normalize(), T.Resample(16)]))
loader = DataLoader(motions.subset("train"), batch_size=18, shuffle=True)
model = DGNN(motions.layout, 3, motions.num_classes, widths=[16, 32], taps=5)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)

for epoch in range(10):
    model.freeze_graph(epoch < 4)  # The other weights first fit the skeleton's graph.
    for batch in loader:
        loss = torch.nn.functional.cross_entropy(model(batch), batch.y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    graph = model.blocks[0].graph()
    print(f"epoch {epoch + 1}: loss {loss.item():.3f}, {(graph.abs() > 0.05).sum()} edges")

test = next(iter(DataLoader(motions.subset("test"), batch_size=len(motions))))
is_correct = model.eval()(test).argmax(dim=-1) == test.y
print(f"Accuracy on synthetic motions: {is_correct.float().mean():.1%}")
