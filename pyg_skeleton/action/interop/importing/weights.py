"""Converting each upstream repository's tensors to this package's names and shapes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.action.interop.importing.checkpoint import StateDictView
from pyg_skeleton.errors import InputError

Tree = dict[str, Any]  # Tensors, nested like the model's submodules.


@dataclass
class ConvertedCheckpoint:
    """The architecture and the weights of a checkpoint.

    Attributes:
        repository: The upstream repository, which determines the preprocessing.
        model: The registered name of the architecture.
        tree: All weights except the adjacency matrices.
        graphs: Each block's effective adjacency matrix ``A[partition, source, target]``. Empty
            for 2s-AGCN, whose A is not in the file.
        prior: The initial adjacency matrix, if the file has it.
    """

    repository: str
    model: str
    tree: Tree
    graphs: list[Tensor]
    prior: Tensor | None = None


def convert_checkpoint(
    tensors: Mapping[str, Tensor], graph: str | None = None
) -> ConvertedCheckpoint:
    """Detect the repository from the tensor names, and convert every tensor."""
    weights = StateDictView(tensors)
    if "st_gcn_networks" in weights:
        converted = _convert_stgcn(weights)
    elif "l1.gcn1.conv_a" in weights:
        converted = _convert_agcn(weights)
    elif "l1.gcn1.convs" in weights:
        converted = _convert_ctrgcn(weights)
    elif "backbone.gcn.0.gcn.conv" in weights:
        converted = _convert_pyskl(weights, graph)
    else:
        raise InputError(
            "not a checkpoint of the ST-GCN, 2s-AGCN or CTR-GCN repositories, nor of ST-GCN or "
            f"ST-GCN++ in pyskl or MMAction2 1.x; its first key is {next(iter(tensors), None)}"
        )
    if unused_keys := weights.get_unused_keys():
        raise InputError(f"unsupported variant of {converted.model}: unexpected {unused_keys[0]}")
    return converted


def flatten_tree(tree: Tree | Tensor, prefix: str = "") -> dict[str, Tensor]:
    if isinstance(tree, Tensor):
        return {prefix.lstrip("."): tree}
    state_dict: dict[str, Tensor] = {}
    for name, subtree in tree.items():
        state_dict |= flatten_tree(subtree, f"{prefix}.{name}")
    return state_dict


def _convert_stgcn(weights: StateDictView) -> ConvertedCheckpoint:
    prior = weights["A"]
    blocks = []
    graphs = []
    for i, block in enumerate(weights.list_children("st_gcn_networks.{}")):
        spatial = {
            "conv": _convert_partitioned_conv(block.get_child("gcn.conv"), len(prior)),
            "norm": _convert_norm(block.get_child("tcn.0")),
        }
        temporal = _convert_conv_norm(block, "tcn.2", "tcn.3")
        temporal |= _convert_shortcut(block.get_child("residual"), 0, 1)
        blocks.append((spatial, temporal))
        importance = weights[f"edge_importance.{i}"] if "edge_importance" in weights else 1
        graphs.append(prior * importance)
    tree = _build_model_tree(weights, blocks, weights.get_child("fcn"))
    return ConvertedCheckpoint("st-gcn", "stgcn", tree, graphs, prior)


def _convert_agcn(weights: StateDictView) -> ConvertedCheckpoint:
    blocks = []
    for block in weights.list_children("l{}", start=1):
        gcn = block.get_child("gcn1")
        linears = [_convert_conv(layer) for layer in gcn.list_children("conv_d.{}")]
        lin = {
            "weight": torch.cat([linear["weight"] for linear in linears], 1),
            "bias": sum(linear["bias"] for linear in linears),
        }
        embed = _concatenate_modules(
            map(_convert_conv, gcn.list_children("conv_a.{}") + gcn.list_children("conv_b.{}"))
        )
        conv = {"lin": lin, "lin_embed": embed, "offset": gcn["PA"]}
        temporal = _convert_conv_norm(block, "tcn1.conv", "tcn1.bn")
        temporal |= _convert_shortcut(block.get_child("residual"))
        blocks.append((_build_spatial_tree(gcn, conv), temporal))
    tree = _build_model_tree(weights, blocks, weights.get_child("fc"))
    return ConvertedCheckpoint("2s-agcn", "agcn", tree, [])


def _convert_ctrgcn(weights: StateDictView) -> ConvertedCheckpoint:
    blocks = []
    graphs = []
    for block in weights.list_children("l{}", start=1):
        gcn = block.get_child("gcn1")
        branches = block.list_children("tcn1.branches.{}")
        partitions = gcn.list_children("convs.{}")
        query = [_convert_conv(partition.get_child("conv1")) for partition in partitions]
        key = [_convert_conv(partition.get_child("conv2")) for partition in partitions]
        value = [_convert_conv(partition.get_child("conv3")) for partition in partitions]
        refine = [_convert_conv(partition.get_child("conv4")) for partition in partitions]
        conv = {
            "lin": {"weight": torch.cat([layer["weight"] for layer in value], dim=1)},
            "bias": torch.stack([layer["bias"] for layer in value]),
            "lin_embed": _concatenate_modules(query + key),
            "refine_weight": torch.stack([layer["weight"][:, 0] for layer in refine]),
            "refine_bias": torch.stack([layer["bias"] for layer in refine]),
            "alpha": gcn["alpha"],
        }
        *dilated, pooled, pointwise = branches
        norms = [branch.get_child("3.bn") for branch in dilated]
        norms += [pooled.get_child(4), pointwise.get_child(1)]
        temporal = {
            "conv": _convert_branches(branches[:-1], pointwise.get_child(0)),
            "norm": _concatenate_modules(map(_convert_norm, norms)),
        }
        temporal |= _convert_shortcut(block.get_child("residual"))
        blocks.append((_build_spatial_tree(gcn, conv), temporal))
        graphs.append(gcn["PA"].mT)
    tree = _build_model_tree(weights, blocks, weights.get_child("fc"))
    return ConvertedCheckpoint("ctr-gcn", "ctrgcn", tree, graphs)


def _convert_pyskl(weights: StateDictView, graph: str | None) -> ConvertedCheckpoint:
    backbone = weights.get_child("backbone")
    blocks = []
    graphs = []
    is_multi_scale = "gcn.0.tcn.branches" in backbone
    for block in backbone.list_children("gcn.{}"):
        gcn = block.get_child("gcn")
        tcn = block.get_child("tcn")
        if is_multi_scale:
            *bottlenecks, pointwise = tcn.list_children("branches.{}")
            projection = {
                "1": _convert_norm(tcn.get_child("transform.0")),
                "3": _convert_conv(tcn.get_child("transform.2")),
            }
            temporal = {
                "conv": {"0": _convert_branches(bottlenecks, pointwise), **projection},
                "norm": _convert_norm(tcn.get_child("bn")),
            }
        else:
            temporal = _convert_conv_norm(tcn, "conv", "bn")
        temporal |= _convert_shortcut(block.get_child("residual"))
        conv = _convert_partitioned_conv(gcn.get_child("conv"), len(gcn["A"]))
        blocks.append((_build_spatial_tree(gcn, conv), temporal))
        graphs.append(_get_pyskl_adjacency(gcn, graph))
    repository = "pyskl" if "cls_head.fc_cls" in weights else "mmaction2"
    head = weights.get_child("cls_head.fc_cls" if repository == "pyskl" else "cls_head.fc")
    tree = _build_model_tree(backbone, blocks, head)
    model = "stgcnpp" if is_multi_scale else "stgcn"
    return ConvertedCheckpoint(repository, model, tree, graphs, backbone["gcn.0.gcn.A"])


def _get_pyskl_adjacency(gcn: StateDictView, mode: str | None) -> Tensor:
    if "PA" not in gcn:
        return gcn["A"]
    prior = gcn["A"]
    learned = gcn["PA"]
    if mode is None:
        # An importance mask gets no gradient where there is no edge, so those entries stay equal.
        unused = learned[prior == 0]
        is_constant = (unused - unused[:1]).abs().sum() <= 1e-4 * unused.abs().sum()
        if not (learned.mean() > 0.5 or is_constant):
            raise InputError(
                "PA may multiply the adjacency matrix or add to it; set graph to importance or offset"
            )
    return prior + learned if mode == "offset" else prior * learned


def _build_model_tree(
    weights: StateDictView, blocks: list[tuple[Tree, Tree]], head: StateDictView
) -> Tree:
    return {
        "input_norm": _convert_norm(weights.get_child("data_bn")),
        "blocks": {
            index: {"spatial": spatial, "temporal": temporal}
            for index, (spatial, temporal) in enumerate(blocks)
        },
        "head": {"weight": head["weight"].flatten(1), "bias": head["bias"]},
    }


def _build_spatial_tree(gcn: StateDictView, conv: Tree) -> Tree:
    shortcut = _convert_shortcut(gcn.get_child("down"), 0, 1)
    return {"conv": conv, "norm": _convert_norm(gcn.get_child("bn")), **shortcut}


def _convert_branches(bottlenecks: list[StateDictView], pointwise: StateDictView) -> Tree:
    return {
        "lin": _concatenate_modules(_convert_conv(branch.get_child(0)) for branch in bottlenecks),
        "norm": _concatenate_modules(_convert_norm(branch.get_child(1)) for branch in bottlenecks),
        "convs": {
            i: _convert_conv(branch.get_child("3.conv"))
            for i, branch in enumerate(bottlenecks[:-1])
        },
        "plain": _convert_conv(pointwise),
    }


def _convert_shortcut(
    module: StateDictView, conv: str | int = "conv", norm: str | int = "bn"
) -> Tree:
    if str(conv) not in module:
        return {}
    return {"shortcut": dict(enumerate(_convert_conv_norm(module, conv, norm).values()))}


def _convert_conv_norm(module: StateDictView, conv: str | int, norm: str | int) -> Tree:
    return {
        "conv": _convert_conv(module.get_child(conv)),
        "norm": _convert_norm(module.get_child(norm)),
    }


def _convert_partitioned_conv(conv: StateDictView, num_partitions: int) -> Tree:
    weight = conv["weight"].flatten(1).unflatten(0, (num_partitions, -1)).transpose(0, 1)
    return {"lin": {"weight": weight}, "bias": conv["bias"].view(num_partitions, -1)}


def _convert_conv(conv: StateDictView) -> Tree:
    return {"weight": conv["weight"][..., 0].mT, "bias": conv["bias"]}


def _convert_norm(norm: StateDictView) -> Tree:
    return {name: norm[name] for name in ("weight", "bias", "running_mean", "running_var")}


def _concatenate_modules(modules: Iterable[Tree]) -> Tree:
    """Merge parallel modules into one by concatenating their output channels."""
    modules = list(modules)
    return {name: torch.cat([module[name] for module in modules]) for name in modules[0]}
