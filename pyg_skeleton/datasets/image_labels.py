"""The person and the camera of images, parsed from their paths."""

import re
from collections.abc import Sequence
from pathlib import Path

from pyg_skeleton.errors import InputError

Labels = list[str | None]

_CAMERA = r"(?:camera|cam|c)[-_ ]?(?P<camera>\d+)"
_PERSON = r"(?:person|pid|id|p)[-_ ]?(?P<person>\d+)"
_FILE_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<person>-?\d+)_c(?P<camera>\d+)",  # Market-1501, DukeMTMC, VeRi.
        r"(?P<person>\d{4}|00-1)C(?P<camera>\d)T\d+F\d+",  # MARS.
        r"(?P<person>\d{4})_\d{3}_(?P<camera>\d\d)_\d{4}[a-z]+_",  # MSMT17.
        rf"{_CAMERA}[-_ ]{_PERSON}",
        rf"{_PERSON}[-_ ]{_CAMERA}",
    )
]
_CAMERA_DIRECTORY = re.compile(r"cam(era)?([-_ ]?\d+|[-_ ][a-z])", re.IGNORECASE)


def parse_image_labels(relative_paths: Sequence[Path]) -> tuple[Labels, Labels]:
    """Each image's person and camera, or None where its path does not give one.

    A directory gives the person before the file name does. The file name gives the camera first,
    because the directory below a person may be a tracklet.
    """
    is_camera_first = all(_CAMERA_DIRECTORY.fullmatch(path.parts[0]) for path in relative_paths)
    persons: Labels = []
    cameras: Labels = []
    for path in relative_paths:
        levels = ("camera", "person") if is_camera_first else ("person", "camera")
        from_directories = dict(zip(levels, path.parts[:-1], strict=False))
        matches = (pattern.match(path.name) for pattern in _FILE_NAMES)
        from_name = next((match.groupdict() for match in matches if match), {})
        person = from_directories.get("person") or from_name.get("person")
        if is_camera_first and person is None:
            raise InputError(f"{path} has a camera but no person; use <camera>/<person>/<image>")
        persons.append("-1" if person == "00-1" else person)
        cameras.append(from_name.get("camera") or from_directories.get("camera"))
    return persons, cameras
