"""The commands for inference, export and visualization."""

from typing import Any

from jsonargparse import ArgumentParser

import pyg_skeleton
from pyg_skeleton.cli import report
from pyg_skeleton.cli.command import Command
from pyg_skeleton.recipes import Reading


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run directory.")
    parser.add_argument("files", nargs="+", help="Recordings, or directories of them.")
    parser.add_argument("--top", type=int, default=3, help="The number of classes to list.")
    parser.add_argument(
        "--per_person", action="store_true", help="Classify each person separately."
    )
    parser.add_argument("--out", help="A .csv or .json file for the results.")
    parser.add_argument("--overlay", help="An .mp4 file: one recording's video with the results.")
    parser.add_argument(
        "--video", help="The video for --overlay. By default, the one beside the pose file."
    )
    group = parser.add_argument_group("Temporal action detection")
    group.add_argument(
        "--timeline",
        action="store_true",
        help="List each person's action segments, as a segmentation run always does.",
    )
    group.add_argument(
        "--frames", action="store_true", help="Write each frame's probabilities to --out, a .csv."
    )
    group.add_argument(
        "--repetitions", action="store_true", help="List the segments with their repetition counts."
    )
    group.add_argument(
        "--bouts",
        action="store_true",
        help="List the number, duration and latency of the segments of each person and class.",
    )
    group.add_argument(
        "--window",
        help="The window length in frames, or seconds as in 2.5s. By default, the training clips'.",
    )
    group.add_argument("--stride", type=int, help="The number of frames between windows.")
    group.add_argument("--threshold", type=float, help="The minimum probability of a label.")
    group.add_argument(
        "--keep_unknown", action="store_true", help="Also label stillness and unfamiliar motion."
    )
    group.add_argument("--plot", help="An image file for one recording's timeline.")
    parser.add_class_arguments(Reading)


def _run_predict(**arguments: Any) -> dict[str, Any]:
    from pyg_skeleton.action import predict_files

    return predict_files(**arguments)


def _format_predict_result(result: dict[str, Any]) -> str:
    if "out" in result:
        return f"Saved {result['out']}"
    saved = f"\nSaved {result['overlay']}" if "overlay" in result else ""
    return report.format_predictions(result) + saved


def _add_export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run directory.")
    parser.add_argument("--out", required=True, help="The .onnx file to write.")


def _run_export(run: str, out: str) -> dict[str, Any]:
    return {"out": out, **pyg_skeleton.export(run, out)}


def _add_show_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="A recording, or a layout's name or YAML file.")
    parser.add_argument("--out", required=True, help="A .gif, or a static image such as .png.")
    parser.add_argument(
        "--layout", help="The recording's layout, if the file does not determine it."
    )
    parser.add_argument(
        "--strategy", default="spatial", help="The partition strategy for a layout."
    )
    parser.add_argument("--start", type=int, help="The file's number of the first frame to show.")
    parser.add_argument("--end", type=int, help="The file's number of the frame after the last.")
    parser.add_argument(
        "--view", type=float, nargs=2, help="3-D: the camera's azimuth and elevation in degrees."
    )
    parser.add_class_arguments(Reading)


def _run_show(**arguments: Any) -> dict[str, Any]:
    pyg_skeleton.show(**arguments)
    return {"out": arguments["out"]}


def _add_explain_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run directory.")
    parser.add_argument("clip", help="A recording.")
    parser.add_argument(
        "--frame", type=int, help="Segmentation: the frame. By default, the most probable action's."
    )
    parser.add_argument("--label", help="The class or target. By default, the most probable class.")
    parser.add_argument("--out", required=True, help="A .gif, or a static image such as .png.")
    parser.add_class_arguments(Reading)


def _run_explain(run: str, clip: str, out: str, **options: Any) -> dict[str, Any]:
    explanation = pyg_skeleton.explain(run, clip, out, **options)
    joint_weights = explanation.weights.sum(dim=(0, 1)).tolist()
    named_weights = zip(explanation.clip.layout.joints, joint_weights, strict=True)
    return {
        "out": out,
        "label": explanation.label,
        "probability": explanation.probability,
        "value": explanation.value,
        "title": explanation.title,
        "joints": dict(sorted(named_weights, key=lambda item: -item[1])),
    }


COMMANDS = {
    "predict": Command(
        "Classify clips, or detect actions in long recordings.",
        _add_predict_arguments,
        _run_predict,
        _format_predict_result,
    ),
    "export": Command(
        "Export a run to ONNX.", _add_export_arguments, _run_export, report.format_export
    ),
    "show": Command(
        "Plot a recording or a layout.", _add_show_arguments, _run_show, "Saved {out}".format_map
    ),
    "explain": Command(
        "Plot a prediction's attribution to joints and frames.",
        _add_explain_arguments,
        _run_explain,
        report.format_explanation,
    ),
}
