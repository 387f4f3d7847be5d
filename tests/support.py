"""Fixtures and assertions shared by several test modules."""

import re

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from torch_geometric.data import Batch

from pyg_skeleton import Layout, SkeletonData, get_layout

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

TINY = {"epochs": 2, "batch_size": 16, "frames": 12, "lr": 0.02, "network": {"widths": [12, 24]}}

ARM = Layout("arm", ["shoulder", "elbow", "wrist"], [(0, 1), (1, 2)], root="shoulder")
# Has a cycle and two connected components.
ODD = Layout("odd", list("abcdef"), [(0, 1), (1, 2), (2, 0), (2, 3), (4, 5)], root=["a", "e"])


def random_clip(layout="h36m", persons=1, frames=8, coords=3, missing=0.0, **attributes):
    x = torch.randn(persons, frames, get_layout(layout).num_joints, coords)
    score = (torch.rand(x.shape[:-1]) >= missing) * torch.empty(x.shape[:-1]).uniform_(0.5, 1)
    return SkeletonData.from_array(x, layout, score=score, **attributes)


def build_batch_from_dense(x, layout):
    """A batch from the reference implementations' ``[N, C, T, V, M]``."""
    clips = torch.as_tensor(x).permute(0, 4, 2, 3, 1)
    return Batch.from_data_list([SkeletonData.from_array(clip, layout) for clip in clips])


def draw_batch(source, indices):
    return source.assemble(*source.plan(indices))


def save_class_directories(root, dataset, splits=True):
    for clip, sample in zip(dataset, dataset.samples, strict=True):
        directory = root / (sample.split if splits else "") / dataset.class_names[sample.label]
        directory.mkdir(parents=True, exist_ok=True)
        np.save(directory / f"{sample.sample_id}.npy", clip.to_array()[0].numpy())
    return root


def perturb_parameters(module):
    """Adds noise to every parameter and buffer, because initial zeros and ones hide bugs."""
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            noise = torch.randn_like(value) * 0.2
            value.add_(noise.abs() if name.endswith("running_var") else noise)
    return module


def assert_same_function(outputs, expected, inputs, tolerance=1e-9):
    """Compares the values, and the gradients of a random projection with respect to ``inputs``."""
    pairs = (
        [(outputs, expected)] if torch.is_tensor(outputs) else zip(outputs, expected, strict=True)
    )
    totals = [0, 0]
    for out, reference in pairs:
        torch.testing.assert_close(out, reference, atol=tolerance, rtol=tolerance)
        projection = torch.randn(out.shape, dtype=out.dtype)
        totals[0] += (out * projection).sum()
        totals[1] += (reference * projection).sum()
    grads = [
        torch.autograd.grad(t, inputs, materialize_grads=True, retain_graph=True) for t in totals
    ]
    torch.testing.assert_close(*grads, atol=tolerance, rtol=tolerance)


@st.composite
def layouts(draw):
    size = draw(st.integers(1, 9))
    pairs = st.frozensets(st.integers(0, 9).map(lambda i: i % size), min_size=1, max_size=2)
    bones = [
        sorted(pair) for pair in draw(st.lists(pairs, unique=True, max_size=14)) if len(pair) == 2
    ]
    bones = [bone[::-1] if draw(st.booleans()) else bone for bone in bones]
    return Layout("any", [f"j{i}" for i in range(size)], bones, draw(st.integers(0, size - 1)))


def encode_csv_variants(text):
    """A comma-separated ``text`` in other CSV dialects and encodings."""
    semicolon_text = re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";"))
    header, _, body = text.partition("\n")
    blank = "," * header.count(",")
    variants = [
        semicolon_text,
        text.replace(",", "\t"),
        text.replace("\n", "\r"),
        "\ufeff" + text.replace("\n", "\r\n"),
        f"{header.upper()}\n{body}",
        text.replace("\n", f"\n\n{blank}\n"),
        f"Recordings, as of May 2026\n\n{text}",
        f"sep=;\n{semicolon_text}",
    ]
    return [variant.encode() for variant in variants]


def format_ntu_skeleton(frames):
    """The text of a ``.skeleton`` file, from one mapping of body id to joints per frame."""
    lines = [len(frames)]
    for bodies in frames:
        lines.append(len(bodies))
        for name, joints in bodies.items():
            lines += [f"{name} 0 1 1 1 1 0 0.1 0.2 2", 25]
            lines += [f"{x:.7f} {y:.7f} {z:.7f} 1 1 1 1 0 0 0 0 2" for x, y, z in joints]
    return "\n".join(map(str, lines)) + "\n"


def get_noise_free_arguments(model_name):
    """The arguments with which a model draws no random numbers in training mode."""
    return {"dropout": 0.0, "offset_std": 0.0} if model_name == "compact" else {}
