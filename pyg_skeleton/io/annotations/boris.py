"""BORIS's tabular and aggregated events. Its binary table is read by ``binary_table``."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.io.annotations.manifest import Annotation, parse_id
from pyg_skeleton.io.annotations.manifest_columns import IGNORE, find_column, infer_role
from pyg_skeleton.io.annotations.observation import AnnotationFile, Media, Observation
from pyg_skeleton.io.annotations.split_names import require_split
from pyg_skeleton.io.annotations.times import Time, parse_time
from pyg_skeleton.io.rows import Row, is_number, normalize_column_name, parse_number
from pyg_skeleton.recipes import Collecting

NO_SUBJECT = "no focal subject"

# The normalized headings of each role, in order of priority. They differ between versions.
_HEADINGS = {
    "observation": ("observation_id",),
    "media": ("source", "media_file", "media_file_path"),
    "media duration": ("media_duration_s", "total_length", "total_duration"),
    "time offset": ("time_offset_s",),
    "fps": ("fps", "fps_frame_s"),
    "track": ("subject",),
    "label": ("behavior",),
    "type": ("status", "behavior_type"),
    "start": ("start_s", "time"),
    "end": ("stop_s",),
}
_VARIABLE_ROLES = ("annotator", "subject", "split")
_MODIFIER = re.compile(r"modifiers?(_\d+)?")
_PLAYER = re.compile(r"player #\d+:\s*", re.IGNORECASE)

_Record = dict[str, str]


class _Video(NamedTuple):
    name: str
    duration: float
    fps: float | None


def find_boris_header(rows: Sequence[Row]) -> int | None:
    """The header's index. Before version 8, a preamble of any length precedes tabular events."""
    for index, row in enumerate(rows):
        keys = set(map(normalize_column_name, row.cells))
        has_times = not keys.isdisjoint(_HEADINGS["start"])
        has_types = not keys.isdisjoint(_HEADINGS["type"]) or {"observation_id", "stop_s"} <= keys
        if "behavior" in keys and has_times and has_types:
            is_boris = not keys.isdisjoint(("observation_id", "media_file_path", "subject"))
            return index if is_boris and "path" not in keys else None
    return None


def read_boris(path: Path, rows: Sequence[Row], options: Collecting) -> AnnotationFile:
    header_index = find_boris_header(rows)
    assert header_index is not None
    preamble = [_parse_preamble_row(row.cells) for row in rows[:header_index]]
    # The preamble's values are read like columns that are constant.
    headings = [*rows[header_index].cells, *(name for name, _ in preamble)]
    width = len(rows[header_index].cells)
    indices = _resolve_columns(headings, options)
    keys = list(map(normalize_column_name, headings))
    modifier_indices = [i for i, key in enumerate(keys) if _MODIFIER.fullmatch(key)]
    first_player = [value for name, value in preamble if name.lower() == "player #1"]

    diagnostics: Counter[str] = Counter()
    records: dict[str, list[tuple[int, _Record]]] = defaultdict(list)
    data_rows = [row for row in rows[header_index + 1 :] if row.cells != rows[header_index].cells]
    for line, cells in data_rows or [Row(0, [])]:
        if any(cells[width:]):
            raise InputError(f"row {line}: more cells than the header")
        cells = cells[:width] + [""] * (width - len(cells)) + [value for _, value in preamble]
        record = defaultdict(str, {role: cells[index] for role, index in indices.items()})
        record["label"] = unicodedata.normalize("NFC", record["label"])
        if line and not record["label"]:
            raise InputError(f"row {line}: the behavior is empty")
        if len(first_player) > 1 or not record["media"]:
            record["media"] = ";".join(first_player)
        modifiers = [item.strip() for i in modifier_indices for item in cells[i].split("|")]
        record["modifiers"] = ", ".join(item for item in modifiers if item not in ("", "None"))
        if record["modifiers"] and options.modifiers:
            record["label"] += f" ({record['modifiers']})"
        elif record["modifiers"]:
            diagnostics["rows whose modifiers are not used (set modifiers)"] += 1
        records[record["observation"]].append((line, record))

    observations: list[Observation] = []
    # Without a Source column, aggregated events do not list an observation's other videos.
    lists_videos = "source" in keys or bool(first_player)
    for name, group in records.items():
        with add_error_context(f"observation {name!r}", ValueError):
            observations += _read_observation(path, group, lists_videos, diagnostics)
    roles = dict.fromkeys(modifier_indices if options.modifiers else (), "modifier")
    roles |= {index: role for role, index in indices.items()}
    column_roles = {headings[i]: roles.get(i, "unused") for i in sorted({*range(width), *roles})}
    form = "aggregated" if "end" in indices else "tabular"
    return AnnotationFile(f"BORIS {form} events", observations, column_roles, diagnostics)


def _parse_preamble_row(cells: Sequence[str]) -> tuple[str, str]:
    name, value, *_ = (*filter(None, cells), "")
    is_reversed = value.lower().startswith(("time offset", "observation id", "player #"))
    return (value, name) if is_reversed else (name, value)


def _resolve_columns(headings: Sequence[str], options: Collecting) -> dict[str, int]:
    keys = list(map(normalize_column_name, headings))
    indices = {}
    for role, names in _HEADINGS.items():
        if matches := [keys.index(name) for name in names if name in keys]:
            indices[role] = matches[0]
    for index, heading in enumerate(headings):
        role = infer_role(heading) or ""
        if role in _VARIABLE_ROLES and index not in indices.values():
            indices.setdefault(role, index)
    for role, column in (options.manifest_columns or {}).items():
        check_choice("manifest_columns key", role, ("path", "label", *_VARIABLE_ROLES, IGNORE))
        if role == IGNORE:
            columns = column if isinstance(column, list) else [column]
            ignored = [find_column(headings, item) for item in columns]
            indices = {role: index for role, index in indices.items() if index not in ignored}
        elif (mapped_index := find_column(headings, column)) is None:
            raise InputError(f"manifest_columns names {column!r}, which is not a column")
        else:
            indices[role] = mapped_index
    return indices


def _read_observation(
    path: Path,
    records: Sequence[tuple[int, _Record]],
    lists_videos: bool,
    diagnostics: Counter[str],
) -> Iterator[Observation]:
    """Yields one observation per video. BORIS's times are cumulative over consecutive videos."""
    metadata = records[0][1]
    videos = _list_videos([record for _, record in records])
    diagnostics["observations whose further players are not used"] += "|" in metadata["media"]
    split = require_split(metadata["split"]) if metadata["split"] else None
    subject = parse_id(metadata["subject"])
    annotator = metadata["annotator"] or None
    events = list(_iterate_events(records))
    video_start = parse_number(metadata["time offset"] or "0")
    if not math.isfinite(video_start):
        raise InputError(f"the time offset must be a number, got {metadata['time offset']!r}")

    for index, video in enumerate(videos):
        # The first and last video keep the events outside them, so that those are reported.
        lower = 0 if index else -math.inf
        upper = video.duration if index < len(videos) - 1 else math.inf
        template = Annotation(0, "", split, subject, None, video.fps, annotator=annotator)
        rows = [template]
        for line, record, start, end in events:
            is_point = start == end
            start = max(round(start - video_start, 6), lower)
            if is_point and not lower <= end - video_start < upper:
                continue
            end = min(round(end - video_start, 6), upper)
            if start < end or is_point:
                track = None if record["track"].lower() == NO_SUBJECT else parse_id(record["track"])
                row = template._replace(line=line, label=record["label"], track=track)
                row = row._replace(start=Time(start, "seconds"), end=Time(end, "seconds"))
                rows.append(row._replace(is_point=is_point))
        names = [video.name]
        if len(videos) == 1:
            names = [metadata["path"] or video.name, metadata["observation"], path.stem]
        media = [Media(name) for name in dict.fromkeys(names) if name not in ("", "NA", "LIVE")]
        duration = Time(video.duration, "seconds") if 0 < video.duration < math.inf else None
        yield Observation(path, media, rows, metadata["observation"], duration, lists_videos)
        video_start += video.duration


def _list_videos(records: Sequence[_Record]) -> list[_Video]:
    """The videos of the first player, in order."""
    roles = ("media", "media duration", "fps")
    names, durations, rates = (records[0][role].split("|")[0].split(";") for role in roles)
    sources = list(dict.fromkeys(record["media"] for record in records))
    if len(sources) > 1 or (len(names) > 1 and len(names) != len(durations)):
        raise InputError(
            f"its times are cumulative over several videos, {sources[:2]}, without their durations; "
            "export it with BORIS 8 or later"
        )
    if names[0] in ("NA", "LIVE", ""):
        return [_Video("", math.nan, None)]
    videos = []
    for name, duration, rate in zip_longest(names, durations, rates[: len(names)], fillvalue=""):
        fps = parse_number(rate)
        name = _PLAYER.sub("", name).strip()
        videos.append(_Video(name, parse_number(duration), fps if 0 < fps < math.inf else None))
    if len(videos) > 1 and not all(0 < video.duration < math.inf for video in videos):
        raise InputError(f"every video needs a duration, got {records[0]['media duration']!r}")
    return videos


def _iterate_events(
    records: Sequence[tuple[int, _Record]],
) -> Iterator[tuple[int, _Record, float, float]]:
    """Yields each event's line, record, start and end, pairing START and STOP rows."""
    timed_records = [(_parse_seconds(r, "start", line), line, r) for line, r in records if line]
    open_states: dict[tuple[str, ...], tuple[int, float]] = {}
    for time, line, record in sorted(timed_records, key=lambda item: item[0]):
        event_type = record["type"].upper() or ("STATE" if record["end"] else "")
        key = (record["track"], record["label"], record["modifiers"])
        if event_type == "POINT":
            yield line, record, time, time
        elif event_type == "STATE":
            end = _parse_seconds(record, "end", line)
            if end < time:
                raise InputError(f"row {line}: the stop, {end}, is before the start, {time}")
            yield line, record, time, end
        elif event_type == "START" and key not in open_states:
            open_states[key] = (line, time)
        elif event_type == "STOP" and key in open_states:
            start_line, start = open_states.pop(key)
            yield start_line, record, start, time
        elif event_type in ("START", "STOP"):
            raise _build_unpaired_error(line, record["label"])
        else:
            raise InputError(
                f"row {line}: expected START, STOP, STATE or POINT, got {event_type!r}"
            )
    if open_states:
        (_, label, _), (line, _) = open_states.popitem()
        raise _build_unpaired_error(line, label)


def _build_unpaired_error(line: int, label: str) -> InputError:
    return InputError(
        f"row {line}: the state event {label!r} is unpaired; run 'Fix unpaired events' in BORIS"
    )


def _parse_seconds(record: Mapping[str, str], role: str, line: int) -> float:
    cell = record[role]
    with add_error_context(f"row {line}"):
        # A negative time offset gives negative times.
        if is_number(cell) and math.isfinite(parse_number(cell)):
            return parse_number(cell)
        return parse_time(cell, "seconds").value
