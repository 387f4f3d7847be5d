import logging
import os
from collections.abc import Sequence
from pathlib import Path

from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.interop.importing.architecture import (
    build_imported_model,
    infer_input_shape,
)
from pyg_skeleton.action.interop.importing.checkpoint import read_checkpoint
from pyg_skeleton.action.interop.importing.preprocessing import (
    IMAGE_LAYOUTS,
    get_upstream_transforms,
)
from pyg_skeleton.action.interop.importing.weights import convert_checkpoint
from pyg_skeleton.action.model_factory import get_model_config
from pyg_skeleton.action.tasks import Classification
from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.files import PathLike, normalize_name
from pyg_skeleton.layout import Layout, LayoutLike, get_layout
from pyg_skeleton.training import RunDirectory

log = logging.getLogger(__name__)

# In the upstream repositories, the number of joints identifies the layout.
_LAYOUTS = {17: "coco17", 18: "openpose18", 20: "nw_ucla", 21: "hand21", 24: "ntu_edge", 25: "ntu"}


def import_checkpoint(
    checkpoint: PathLike,
    out: PathLike,
    *,
    layout: LayoutLike | None = None,
    class_names: Sequence[str] | PathLike | None = None,
    stream: str = "joint",
    persons: int | None = None,
    frames: int | None = None,
    image_size: Sequence[int] | None = None,
    graph: str | None = None,
    overwrite: bool = False,
) -> Recognizer:
    """Convert a checkpoint of ST-GCN, 2s-AGCN, CTR-GCN, pyskl or MMAction2 into a run.

    The architecture is inferred from the tensors. The arguments describe the input, which the
    tensors do not determine. For those, ``None`` selects the upstream repository's default.

    Args:
        checkpoint: The file. No code in it is executed.
        out: The run directory.
        layout: The skeleton. (default: ``None``, inferred from the number of joints)
        class_names: The names, or a text file with one per line. (default: ``None``, the indices)
        stream: The stream that the model was trained on: ``joint``, ``bone``, ``joint_motion`` or
            ``bone_motion``. (default: ``"joint"``)
        persons: The number of persons that inputs were padded to. (default: ``None``)
        frames: The number of input frames. (default: ``None``)
        image_size: The video's width and height, for 2-D clips. For pyskl and MMAction2, a clip's
            own size takes precedence. (default: ``None``)
        graph: ``importance`` or ``offset``, if pyskl's learned matrix is ambiguous.
            (default: ``None``)
        overwrite: Replace an existing run in ``out``. (default: ``False``)
    """
    check_choice("stream", stream, ("joint", "bone", "joint_motion", "bone_motion"))
    check_choice("graph", graph, (None, "importance", "offset"))
    if image_size is not None and (len(image_size) != 2 or min(image_size) <= 0):
        raise InputError(f"image_size must be a positive [width, height], got {image_size}")
    run = RunDirectory(out)
    run.check_inputs([checkpoint, class_names])
    with add_error_context(checkpoint, OSError, KeyError, IndexError, RuntimeError):
        converted = convert_checkpoint(read_checkpoint(Path(checkpoint)), graph)
        repository = converted.repository
        num_joints, num_channels, num_slots = infer_input_shape(converted)
        layout = _resolve_layout(layout, num_joints)
        has_score = num_channels == 3 and layout.name in IMAGE_LAYOUTS
        num_coords = 2 if has_score else num_channels
        if num_slots > 1 or repository in ("2s-agcn", "ctr-gcn"):
            if persons not in (None, num_slots):
                raise InputError(f"persons must be {num_slots} for its input norm, got {persons}")
            persons = num_slots
        persons = persons or (1 if layout.name == "hand21" else 2)
        # The preprocessing computes any other stream, which the model receives as coordinates.
        if has_score and stream == "joint":
            model = build_imported_model(converted, layout, num_coords, persons, ["joint", "score"])
        else:
            model = build_imported_model(converted, layout, num_channels, persons, ["joint"])

    task = Classification(_resolve_class_names(class_names, model.num_classes))
    config = {
        **task.to_config(),
        "model": get_model_config(model, model.num_coords),
        "layout": layout.to_dict(),
        "num_coords": num_coords,
        "reading": {"min_score": 0, "min_track": 0},
        "preprocess": get_upstream_transforms(
            repository, layout, num_coords, has_score, persons, stream, frames, image_size
        ),
        "source": {"program": repository, "file": Path(checkpoint).name, "stream": stream},
        "data": {"name": None, "protocol": None, "val": 0},
    }
    recognizer = Recognizer(model.eval(), config, run)
    with run.open_for_writing(config, overwrite):
        run.finish(model, metrics={}, trained_on={"clips": []})
    log.info(
        "A checkpoint does not describe its input. This run assumes stream=%s, persons=%d and "
        "layout=%s; if that is wrong, import it again with other values.",
        stream,
        persons,
        layout.name,
    )
    return recognizer


def _resolve_layout(requested: LayoutLike | None, num_joints: int) -> Layout:
    if requested is None and num_joints not in _LAYOUTS:
        raise InputError(
            f"the model has {num_joints} joints, unlike any default layout; set layout"
        )
    layout = get_layout(requested or _LAYOUTS[num_joints])
    if layout.num_joints != num_joints:
        raise InputError(f"the model has {num_joints} joints, but layout is {layout}")
    return layout


def _resolve_class_names(source: Sequence[str] | PathLike | None, num_classes: int) -> list[str]:
    if source is None:
        return [str(index) for index in range(num_classes)]
    if isinstance(source, str | os.PathLike):
        with add_error_context(source, OSError, UnicodeError):
            source = Path(source).read_text(encoding="utf-8-sig").splitlines()
    names = [name.strip() for name in source if name.strip()]
    distinct_count = len(set(map(normalize_name, names)))
    if not len(names) == distinct_count == num_classes:
        raise InputError(
            f"class_names must have {num_classes} distinct names, got {len(names)} names, "
            f"{distinct_count} of them distinct"
        )
    return names
