"""The re-identification commands."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from jsonargparse import ArgumentParser

from pyg_skeleton.cli import gallery, reid_report
from pyg_skeleton.cli.command import (
    Command,
    Group,
    add_output_arguments,
    add_training_arguments,
    get_training_result,
)
from pyg_skeleton.recipes import ReIDRecipe, recipe_names


def _import_reid() -> Any:
    return import_module("pyg_skeleton.reid")


def _add_train_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data", required=True, help="market1501, a directory per person, or embeddings."
    )
    parser.add_argument("--root", metavar="DIR", help="The directory of Market-1501.")
    parser.add_argument(
        "--val", type=float, help="The fraction of the persons held out for validation."
    )
    add_output_arguments(parser)
    parser.add_argument(
        "--recipe", help=f"A YAML file, or one of {', '.join(recipe_names(ReIDRecipe))}."
    )
    add_training_arguments(parser)
    parser.add_class_arguments(ReIDRecipe)


def _run_train(**arguments: Any) -> dict[str, Any] | None:
    return get_training_result(_import_reid().train(**arguments), arguments["out"])


def _add_import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("backbone", help="The name of a timm model, or hf-hub:OWNER/REPOSITORY.")
    add_output_arguments(parser)
    parser.add_argument("--weights", help="A file to use instead of the pretrained weights.")
    parser.add_argument(
        "--image_size", type=list[int], help="Height and width. By default the backbone's own."
    )


def _run_import(**arguments: Any) -> dict[str, Any]:
    reidentifier = _import_reid().import_backbone(**arguments)
    return {"run": arguments["out"], "image_size": reidentifier.image_size}


def _add_export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run that embeds images.")
    parser.add_argument("--out", required=True, help="The .onnx file.")


def _run_export(run: str, out: str) -> dict[str, Any]:
    return {"out": out, **_import_reid().export(run, out)}


def _add_embed_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run that embeds images.")
    parser.add_argument("images", help="An image, or a directory of images.")
    parser.add_argument("--out", required=True, help="A .npz, .safetensors or .npy file.")


def _run_embed(run: str, images: str, out: str) -> dict[str, Any]:
    from pyg_skeleton.datasets.embeddings import check_embedding_file

    check_embedding_file(out)
    embeddings = _import_reid().load(run).embed(images)
    embeddings.write(out)
    return {"out": out, "images": len(embeddings), "channels": embeddings.x.size(1)}


def _add_search_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--query", required=True, help="A file of embeddings, or images.")
    parser.add_argument("--gallery", required=True, help="A file of embeddings, or images.")
    parser.add_argument(
        "--method",
        help="cosine, euclidean, walk, k-reciprocal or gnn. By default the run's head, or cosine.",
    )
    parser.add_argument("--run", help="A trained model, which also embeds any images.")
    parser.add_argument(
        "--options",
        type=dict[str, bool | int | float],
        help="Options of the method, such as '{k1: 10}'.",
    )


def _add_rank_arguments(parser: ArgumentParser) -> None:
    _add_search_arguments(parser)
    parser.add_argument("--top", type=int, default=10, help="The number of matches per query.")
    parser.add_argument("--threshold", type=float, help="The minimum cosine similarity of a match.")
    gallery.add_result_arguments(parser)


def _run_rank(options: Mapping[str, float] | None = None, **arguments: Any) -> dict[str, Any]:
    return {
        "results": _import_reid().rank(**arguments, **(options or {})),
        "out": arguments.get("out"),
    }


def _run_evaluate(options: Mapping[str, float] | None = None, **arguments: Any) -> dict[str, Any]:
    return _import_reid().evaluate(**arguments, **(options or {}))


COMMANDS = Group(
    "Person re-identification.",
    {
        "train": Command(
            "Train on images or embeddings.",
            _add_train_arguments,
            _run_train,
            reid_report.format_training,
        ),
        "import": Command(
            "Save a pretrained backbone as a run, without training.",
            _add_import_arguments,
            _run_import,
            "Saved in {run}. Images are resized to {image_size[0]} x {image_size[1]}.".format_map,
        ),
        "embed": Command(
            "Embed images.",
            _add_embed_arguments,
            _run_embed,
            "Saved {images} embeddings of {channels} channels in {out}".format_map,
        ),
        "rank": Command(
            "List each query's best matches.",
            _add_rank_arguments,
            _run_rank,
            reid_report.format_matches,
        ),
        "evaluate": Command(
            "Compute the CMC, mAP and open-set rates of a ranking.",
            _add_search_arguments,
            _run_evaluate,
            reid_report.format_retrieval,
        ),
        **gallery.COMMANDS,
        "export": Command(
            "Export the embedding network to ONNX.",
            _add_export_arguments,
            _run_export,
            "Saved {out}. ONNX Runtime matches PyTorch to {difference:.1g}.".format_map,
        ),
    },
)
