"""Exporting the embedding network of a run as one ONNX file."""

import copy
from typing import Any

import torch

from pyg_skeleton.files import PathLike, check_output
from pyg_skeleton.reid.reidentifier import Reidentifier, load
from pyg_skeleton.training.onnx_file import check_onnx_extra, trace_to_onnx, write_onnx


def export(run: PathLike | Reidentifier, out: PathLike) -> dict[str, Any]:
    """Export a run's embedding network, with its color normalization, to ONNX.

    The file is written only if ONNX Runtime matches PyTorch on another batch size than the traced one.

    Args:
        run: A run directory or a :class:`Reidentifier`.
        out: The ``.onnx`` file to write.

    Shapes:
        - **input:** RGB ``images [N, 3, H, W]`` of the run's ``image_size``, with values from 0 to 1
        - **output:** ``embeddings [N, channels]``

    Returns:
        The ``image_size``, the ``channels``, and the maximum absolute ``difference`` from PyTorch.
    """
    check_output(out)
    check_onnx_extra()
    reidentifier = run if isinstance(run, Reidentifier) else load(run, device="cpu")
    network = copy.deepcopy(reidentifier.get_embedding_network()).cpu()
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(5, 3, *reidentifier.image_size, generator=generator)
    tracing_images, validation_images = images.split([2, 3])
    metadata = {"image_size": reidentifier.image_size, "channels": reidentifier.model.channels}
    model = trace_to_onnx(
        network,
        [tracing_images],
        metadata,
        dynamic_shapes=[{0: "batch"}],
        input_names=["images"],
        output_names=["embeddings"],
    )
    with torch.no_grad():
        expected = network(validation_images)
    return metadata | {"difference": write_onnx(model, out, [validation_images], expected)}
