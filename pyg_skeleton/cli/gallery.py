"""The re-identification commands that change or search a gallery file."""

from typing import Any

from jsonargparse import ArgumentParser

from pyg_skeleton.cli import reid_report
from pyg_skeleton.cli.command import Command


def add_result_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", help="A .csv or .json file for the matches.")
    parser.add_argument("--sheet", help="A .png or .jpg file for a contact sheet.")


def _open_gallery(path: str, run: str | None = None, create: bool = False) -> Any:
    from pyg_skeleton.reid import Gallery

    return Gallery.open(path, run, create=create)


def _add_gallery_argument(parser: ArgumentParser) -> None:
    parser.add_argument("gallery", help="The gallery file.")


def _add_image_arguments(parser: ArgumentParser) -> None:
    _add_gallery_argument(parser)
    parser.add_argument("images", nargs="+", help="Images, directories or files of embeddings.")
    parser.add_argument("--run", help="The model that embeds the gallery's images.")


def _add_enroll_arguments(parser: ArgumentParser) -> None:
    _add_image_arguments(parser)
    parser.add_argument("--person", help="The person's name. By default each image's own label.")


def _run_enroll(
    gallery: str, images: list[str], person: str | None = None, run: str | None = None
) -> dict[str, Any]:
    added_count = _open_gallery(gallery, run, create=True).add(person, images)
    return {"gallery": gallery, "images": added_count}


def _add_search_arguments(parser: ArgumentParser) -> None:
    _add_image_arguments(parser)
    parser.add_argument("--top", type=int, default=5, help="The number of persons per query.")
    parser.add_argument(
        "--false_accept_rate",
        type=float,
        help="The probability that someone who is not enrolled gets a match. By default 0.01.",
    )
    parser.add_argument(
        "--impostors",
        help="Images or embeddings of persons who are not enrolled, to fit that rate.",
    )
    parser.add_argument(
        "--threshold", type=float, help="The minimum cosine similarity, instead of a fitted one."
    )
    add_result_arguments(parser)


def _run_search(gallery: str, run: str | None = None, **arguments: Any) -> dict[str, Any]:
    return _open_gallery(gallery, run).search(**arguments) | {"out": arguments.get("out")}


def _run_list(gallery: str) -> dict[str, Any]:
    return {"persons": _open_gallery(gallery).count_images()}


def _add_person_arguments(parser: ArgumentParser) -> None:
    _add_gallery_argument(parser)
    parser.add_argument("person", help="The name of an enrolled person.")


def _run_remove(gallery: str, person: str) -> dict[str, Any]:
    return {"person": person, "images": _open_gallery(gallery).remove(person)}


def _add_rename_arguments(parser: ArgumentParser) -> None:
    _add_person_arguments(parser)
    parser.add_argument("new_name", help="A name that is not enrolled.")


def _run_rename(gallery: str, person: str, new_name: str) -> dict[str, Any]:
    _open_gallery(gallery).rename(person, new_name)
    return {"person": person, "new_name": new_name}


COMMANDS = {
    "enroll": Command(
        "Add images to a new or existing gallery.",
        _add_enroll_arguments,
        _run_enroll,
        "Enrolled {images} new images in {gallery}".format_map,
    ),
    "search": Command(
        "Identify the persons of a gallery in images.",
        _add_search_arguments,
        _run_search,
        reid_report.format_search,
    ),
    "list": Command(
        "List the persons of a gallery.",
        _add_gallery_argument,
        _run_list,
        reid_report.format_persons,
    ),
    "rename": Command(
        "Rename a person in a gallery.",
        _add_rename_arguments,
        _run_rename,
        "Renamed {person} to {new_name}".format_map,
    ),
    "remove": Command(
        "Erase a person from a gallery.",
        _add_person_arguments,
        _run_remove,
        "Removed {person} and {images} embeddings".format_map,
    ),
}
