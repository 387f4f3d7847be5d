"""ELAN's ``.eaf`` files, read by pympi. Its XML parser loads no external entities."""

from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyg_skeleton.errors import InputError
from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import convert_parse_errors, normalize_name
from pyg_skeleton.io.annotations.manifest import Annotation
from pyg_skeleton.io.annotations.observation import AnnotationFile, Media, Observation
from pyg_skeleton.io.annotations.times import Time
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Collecting

# Values that only mark the presence of the behavior that their tier names.
_MARKER_VALUES = ("", "1", "x", "yes", "true")


def read_elan(path: Path, options: Collecting) -> AnnotationFile:
    """Returns one observation per tier. A row's ``line`` is its position in the tier."""
    pympi = import_extra("pympi", "elan")
    check_limit("bytes", path.stat().st_size)
    with convert_parse_errors("ELAN file", (Exception,)):  # pympi raises the base class.
        document = pympi.Eaf(str(path), suppress_version_warning=True)
    with convert_parse_errors("ELAN file", (KeyError, ValueError)):
        media = _list_media(document, path)
        diagnostics: Counter[str] = Counter()
        selected = _select_tiers(document, options)
        observations = [
            Observation(path, media, _read_tier(document, tier, options, diagnostics), tier)
            for tier in selected
        ]
    roles = {f"tier {tier}": "label" if tier in selected else "unused" for tier in document.tiers}
    if unused := [tier for tier in document.tiers if tier not in selected]:
        diagnostics[f"tiers not used (set tiers): {', '.join(unused)}"] = len(unused)
    return AnnotationFile("ELAN", observations, roles, diagnostics)


def _list_media(document: Any, path: Path) -> list[Media]:
    """The linked files, videos first, and then the file's own name with the first one's offset."""
    descriptors = sorted(
        document.media_descriptors, key=lambda item: not item.get("MIME_TYPE", "").startswith("vid")
    )
    media = [
        Media(unquote(item["MEDIA_URL"]), int(item.get("TIME_ORIGIN", 0)) / 1000)
        for item in descriptors
        if item.get("MEDIA_URL")
    ]
    return [*media, Media(path.stem, media[0].offset if media else 0)]


def _select_tiers(document: Any, options: Collecting) -> list[str]:
    if options.tiers is None:
        tiers = [name for name, tier in document.tiers.items() if "PARENT_REF" not in tier[2]]
    else:
        keys = set(map(normalize_name, options.tiers))
        tiers = [name for name in document.tiers if normalize_name(name) in keys]
    if not tiers:
        raise InputError(f"no tier is selected; set tiers to some of {list(document.tiers)}")
    return tiers


def _read_tier(
    document: Any, tier: str, options: Collecting, diagnostics: Counter[str]
) -> list[Annotation]:
    aligned, references, attributes, _ = document.tiers[tier]
    participant = attributes.get("PARTICIPANT") or None
    annotator = attributes.get("ANNOTATOR") or None
    template = Annotation(0, "", None, None, participant, None, annotator=annotator)
    values = {key: item[2].strip() for key, item in aligned.items()}
    values |= {key: item[1].strip() for key, item in references.items()}
    names_behavior = all(value.lower() in _MARKER_VALUES for value in values.values())
    rows = [template]
    for position, (key, value) in enumerate(values.items(), start=1):
        interval = _find_interval(document, key)
        if interval is None:
            diagnostics["annotations dropped that have no times of their own"] += 1
        elif not value and not names_behavior:
            diagnostics["annotations dropped that have no value"] += 1
        else:
            label = f"{value} ({tier})" if options.modifiers else value
            start, end = (Time(milliseconds / 1000, "seconds") for milliseconds in interval)
            row = template._replace(line=position, start=start, end=end, is_point=start == end)
            rows.append(row._replace(label=tier if names_behavior else label))
    return rows


def _find_interval(document: Any, key: str) -> list[int] | None:
    """An annotation's times. Those of a symbolic association are its parent's."""
    for _ in document.tiers:  # Bounds the depth if the references have a cycle.
        aligned, references, attributes, _ = document.tiers[document.annotations[key]]
        if key in aligned:
            interval = [document.timeslots[slot] for slot in aligned[key][:2]]
            return None if None in interval else interval
        linguistic_type = document.linguistic_types[attributes["LINGUISTIC_TYPE_REF"]]
        if linguistic_type.get("CONSTRAINTS") == "Symbolic_Subdivision":
            return None
        key = references[key][0]
    raise InputError(f"annotation {key} refers to itself")
