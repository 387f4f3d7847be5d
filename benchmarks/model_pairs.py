"""Each model beside its dense baseline, with the same random weights."""

import torch
from torch.nn.functional import one_hot

from benchmarks.dense.agcn import DenseAGCN
from benchmarks.dense.common import WIDTHS
from benchmarks.dense.ctrgcn import DenseCTRGCN
from benchmarks.dense.dgnn import DenseDGNN
from benchmarks.dense.stgcn import DenseSTGCN
from benchmarks.dense.stgcnpp import DenseSTGCNPP
from pyg_skeleton.action.interop.importing.architecture import build_imported_model
from pyg_skeleton.action.interop.importing.weights import convert_checkpoint, flatten_tree
from pyg_skeleton.models import DGNN

CLASSES = 60
PUBLISHED_MODELS = ("stgcn", "agcn", "dgnn", "stgcnpp", "ctrgcn")

_DENSE = {"stgcn": DenseSTGCN, "agcn": DenseAGCN, "stgcnpp": DenseSTGCNPP, "ctrgcn": DenseCTRGCN}


def build_model_pair(name, layout, widths=WIDTHS):
    """The dense network and ours, for 3-D clips of two persons. Their graphs are free to learn."""
    if name == "dgnn":
        incidence = one_hot(layout.edge_index, layout.num_joints).mT.float()
        dense = _perturb_parameters(DenseDGNN(incidence, 3, CLASSES, widths))
        ours = DGNN(layout, 3, CLASSES, widths=widths, person_slots=2)
        ours.load_state_dict(_convert_dgnn_weights(dense))
    else:
        adjacency = layout.adjacency("spatial" if name == "stgcn" else "directed")
        dense = _perturb_parameters(_DENSE[name](adjacency, 3, CLASSES, widths))
        state = {
            key: value for key, value in dense.state_dict().items() if "num_batches" not in key
        }
        ours = build_imported_model(convert_checkpoint(state), layout, 3, 2, ["joint"])
    return dense.eval(), ours.eval()


@torch.no_grad()
def _perturb_parameters(model):
    """Zeros and ones would hide bugs, and make a learned graph look sparse."""
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.005)
    return model


def _convert_dgnn_weights(dense):
    def convert_conv(module):
        return {"weight": module.weight[..., 0].mT, "bias": module.bias}

    def convert_conv_and_norm(module, names=("conv", "norm")):
        return dict(zip(names, (convert_conv(module.conv), module.bn.state_dict()), strict=True))

    blocks = {}
    for i, block in enumerate(dense.blocks):
        layer, width = {}, block.vertex.conv.in_channels // 3
        for direct, aggregated, module in (
            ("node", "incident", block.vertex),
            ("edge", "ends", block.edge),
        ):
            weight = convert_conv(module.conv)["weight"]
            layer[f"lin_{direct}"] = {"weight": weight[..., :width], "bias": module.conv.bias}
            layer[f"lin_{aggregated}"] = {"weight": weight[:, 0, width:].unflatten(1, (2, -1))}
            layer[f"{direct}_act"] = {"0": module.bn.state_dict()}
        graph = {"weight": block.graph, "_extra_state": torch.tensor(False)}
        blocks[i] = {"conv": layer, "graph": graph}
        for step, time, shortcut in zip(
            ("joint", "bone"), block.times, block.residuals, strict=True
        ):
            projected = (
                {"shortcut": convert_conv_and_norm(shortcut, "01")}
                if hasattr(shortcut, "conv")
                else {}
            )
            blocks[i][f"{step}_step"] = convert_conv_and_norm(time) | projected
    joints, bones = (norm.state_dict() for norm in dense.norms)
    head = dense.fc.state_dict()
    return flatten_tree({"input_norm": joints, "bone_norm": bones, "blocks": blocks, "head": head})
