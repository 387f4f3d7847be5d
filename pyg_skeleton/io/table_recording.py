"""Combining a table's poses with its frame, time, track and label columns into a recording."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.column_roles import (
    GROUP_ROLES,
    TIMING_ROLES,
    ColumnRoles,
    Readings,
    build_ambiguity_error,
    get_header_key,
)
from pyg_skeleton.io.columns import count_occurrences, count_repeats, encode_rows
from pyg_skeleton.io.recording import Recording, index_tracks
from pyg_skeleton.io.table import Table
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.recipes import Reading

_MAX_LISTED_COLUMNS = 8
_MAX_UNTIMED_PERSONS = 16
_MILLISECOND_INTERVALS = (4, 1000)  # 250 to 1 fps.
_MIN_RESTARTED_FRACTION = 0.25
_MIN_RESTARTED_FRAMES = 16
_MAX_UNEXPLAINED_FRACTION = 0.05
_CLOCK_TIME = re.compile(r"(?:(\d{4}-\d\d-\d\d)[T ])?(?:(\d\d?):)?(\d\d?):(\d\d(?:\.\d+)?)Z?")


class TablePoses(NamedTuple):
    """``x [D, V, C]``, ``score [D, V]``, each pose's row, and the ``Recording`` fields of the joints.

    ``track_ids`` has each pose's track if the headers, and not a column, name the tracks.
    """

    x: np.ndarray
    score: np.ndarray | None
    rows: np.ndarray | slice = slice(None)
    joints: Sequence[str] | None = None
    usual_layout: str | None = None
    track_ids: Sequence[str] = ()


def build_recording(
    table: Table, roles: ColumnRoles, poses: TablePoses, options: Reading
) -> Recording:
    """Reports the columns without a role by name."""
    rows = poses.rows
    numbers = _read_frame_numbers(table, roles, rows)
    seconds = _read_seconds(table, roles, rows, options)
    track_fields = (
        index_tracks(poses.track_ids) if poses.track_ids else _read_tracks(table, roles, rows)
    )
    track = track_fields.get("track", np.zeros(len(poses.x), np.int64))
    annotations = _read_annotations(table, roles, rows)
    groups = encode_rows([annotations[r] for r in GROUP_ROLES if r in annotations], len(track))
    if numbers is None and seconds is None:
        groups = np.diff(groups, prepend=groups[0]).astype(bool).cumsum()  # Names may recur.
        numbers = count_occurrences(encode_rows([groups, track], len(track)))
    elif numbers is not None and seconds is not None:
        _check_time_order(table.lines[rows], numbers, seconds)
    time_fields = index_frames(numbers, seconds)

    diagnostics = table.diagnostics.copy()
    clips = _find_overlapping_clips(time_fields["frame"], track, groups)
    if clips is not None and (annotations or not options.retrack):
        if not annotations:
            raise _build_restart_error(table, roles, rows, time_fields["frame"], options)
        time_fields = _concatenate_clips(time_fields, clips, numbers, seconds)
        annotations.setdefault("clip", clips.astype(str).astype(object))
        num_clips = int(clips.max()) + 1
        diagnostics["clips with overlapping frame numbers concatenated"] += num_clips
    elif not track_fields:
        _check_for_person_column(table, roles, rows, time_fields["frame"], options)

    labels = [name or f"column {i}" for i, name in enumerate(table.names)]
    if unused := [labels[i] for i in roles.get_unassigned()]:
        suffix = ", ..." if len(unused) > _MAX_LISTED_COLUMNS else ""
        summary = ", ".join(unused[:_MAX_LISTED_COLUMNS]) + suffix
        diagnostics[f"other columns ignored: {summary}"] = len(unused)
    return Recording(
        poses.x,
        poses.score,
        **time_fields,
        **track_fields,
        joints=poses.joints,
        usual_layout=poses.usual_layout,
        notes=diagnostics,
        has_unreliable_ids=True,
        annotations=annotations,
        column_roles=[
            (label, roles.descriptions.get(i, "unused")) for i, label in enumerate(labels)
        ],
    )


def _read_frame_numbers(
    table: Table, roles: ColumnRoles, rows: np.ndarray | slice
) -> np.ndarray | None:
    column = roles.get("frame")
    if column is None:
        return None
    if table.is_numeric(column):
        return table.get_numbers(column)[rows]
    names = table.get_text(column)[rows]
    matches = [re.fullmatch(r"(.*?)(\d+)(\D*|\.\w+)", name) for name in names]
    if all(matches) and len({match.group(1, 3) for match in matches if match}) == 1:
        return np.array([float(match[2]) for match in matches if match])
    roles.descriptions[column] = "frame, in order of appearance"
    return np.concatenate([[0], (names[1:] != names[:-1]).cumsum()])


def _read_seconds(
    table: Table, roles: ColumnRoles, rows: np.ndarray | slice, options: Reading
) -> np.ndarray | None:
    """The timestamps. A column without a unit is in milliseconds if its intervals suggest so."""
    role = "time" if roles.get("time_ms") is None else "time_ms"
    column = roles.get(role)
    if column is None:
        return None
    is_numeric = table.is_numeric(column)
    times = table.get_numbers(column) if is_numeric else _parse_clock_times(table.get_text(column))
    times = times[rows]
    times = times.astype(np.float64, copy=False)
    lines = table.lines[rows]
    is_invalid = ~np.isfinite(times)
    if 0 < np.count_nonzero(is_invalid) < len(times) / 2:
        cause = f"line {lines[is_invalid.argmax()]} has no valid time"
        readings: Readings = {"reading without times": {"columns": {role: None}}}
        raise build_ambiguity_error(cause, readings, options)
    intervals = np.diff(np.unique(times))
    interval = np.median(intervals) if len(intervals) else 0
    has_unit = not is_numeric or get_header_key(table.names[column]).endswith(("sec", "seconds"))
    is_milliseconds = role == "time_ms" or (
        not has_unit and _MILLISECOND_INTERVALS[0] <= interval < _MILLISECOND_INTERVALS[1]
    )
    # A clock with a resolution of a second does not separate frames, unless it counts them.
    num_rows = len(np.unique(lines))
    is_coarse = interval == 1 and len(intervals) + 1 < num_rows and roles.get("track") is None
    if is_invalid.any() or (not is_milliseconds and (is_coarse or not interval)):
        roles.unassign(role)
        return None
    roles.descriptions[column] = f"time in {'milliseconds' if is_milliseconds else 'seconds'}"
    return times / 1000 if is_milliseconds else times


def _check_time_order(lines: np.ndarray, numbers: np.ndarray, seconds: np.ndarray) -> None:
    is_reversed = (np.diff(numbers) > 0) & (np.diff(seconds) < 0)
    if np.count_nonzero(is_reversed) > _MAX_UNEXPLAINED_FRACTION * len(numbers):
        raise InputError(
            f"from line {lines[is_reversed.argmax() + 1]}, times decrease while frame numbers "
            'increase; check for shifted columns, or set columns={"time": []}'
        )


def _parse_clock_times(cells: np.ndarray) -> np.ndarray:
    """Seconds since the first date's midnight, or NaN."""
    seconds = np.full(len(cells), np.nan)
    first_day = None
    for i, cell in enumerate(cells):
        if match := _CLOCK_TIME.fullmatch(cell):
            day = int(np.datetime64(match[1] or "1970-01-01").astype(int))
            first_day = day if first_day is None else first_day
            hours = 24 * (day - first_day) + int(match[2] or 0)
            seconds[i] = 3600 * hours + 60 * int(match[3]) + float(match[4])
    return seconds


def _read_tracks(table: Table, roles: ColumnRoles, rows: np.ndarray | slice) -> dict[str, Any]:
    column = roles.get("track")
    if column is None:
        return {}
    ids = table.get_text(column)[rows]
    is_generic = get_header_key(table.names[column]) in ("id", "instance")
    is_untimed = not roles.get_columns(TIMING_ROLES) and "track" not in roles.explicit
    may_count_rows = is_generic or (is_untimed and len(ids) > _MAX_UNTIMED_PERSONS)
    is_row_counter = may_count_rows and 1 < len(ids) == len(set(ids))
    if is_row_counter or not any(ids):
        roles.unassign("track")
        return {}
    return index_tracks(ids)


def _read_annotations(
    table: Table, roles: ColumnRoles, rows: np.ndarray | slice
) -> dict[str, np.ndarray]:
    annotations = {}
    is_untimed = not roles.get_columns(TIMING_ROLES)
    for role in ("label", *GROUP_ROLES):
        if (column := roles.get(role)) is not None:
            values = table.get_text(column)[rows]
            changes_often = 2 * _count_changes(values) >= len(values) - 1
            is_row_name = (
                role == "clip"
                and role not in roles.explicit
                and changes_often
                and (is_untimed or len(set(values)) == len(values))
            )
            if is_row_name or not any(values):
                roles.unassign(role)
            else:
                annotations[role] = values
    return annotations


def _count_changes(values: np.ndarray) -> int:
    """The number of items that differ from the previous one."""
    previous: np.ndarray = values[:-1]
    current: np.ndarray = values[1:]
    is_changed: np.ndarray = current != previous
    return int(is_changed.sum())


def _find_overlapping_clips(
    frame: np.ndarray, track: np.ndarray, groups: np.ndarray
) -> np.ndarray | None:
    """Each pose's clip if several clips share frame numbers, and otherwise None."""
    num_poses = len(frame)
    if (np.diff(frame) > 0).all():
        return None
    num_repeats = count_repeats([track, frame])
    steps = np.diff(frame, prepend=frame.item(0))
    is_restart = steps < 0
    is_restart[1:] &= np.diff(track) == 0
    is_restart[1:] &= np.diff(groups) == 0
    num_repeats_in_groups = count_repeats([groups, track, frame])
    is_frequent = num_repeats_in_groups > _MIN_RESTARTED_FRACTION * num_poses
    restarts_at_origin = (
        frame[is_restart] <= 1
    ).any() and num_repeats_in_groups >= _MIN_RESTARTED_FRAMES
    if is_restart.any() and (is_frequent or restarts_at_origin):
        return encode_rows([groups, is_restart.cumsum()], num_poses)
    is_shared = count_repeats([frame]) > count_repeats([groups, frame])
    has_distinct_tracks = encode_rows([groups, track], num_poses).max() == track.max()
    return groups if is_shared and (num_repeats or not has_distinct_tracks) else None


def _concatenate_clips(
    time_fields: dict[str, Any],
    clips: np.ndarray,
    numbers: np.ndarray | None,
    seconds: np.ndarray | None,
) -> dict[str, Any]:
    frame = np.empty_like(time_fields["frame"])
    rates = []
    offset = 0
    for rows in np.split(clips.argsort(kind="stable"), np.bincount(clips).cumsum()[:-1]):
        clip_numbers = None if numbers is None else numbers[rows]
        clip_seconds = None if seconds is None else seconds[rows]
        fields = index_frames(clip_numbers, clip_seconds)
        frame[rows] = fields["frame"] + offset
        offset += fields["num_frames"]
        if "fps" in fields:
            rates.append(fields["fps"])
    return {"frame": frame, "num_frames": offset, "fps": float(np.median(rates)) if rates else None}


def _find_id_column(
    table: Table, roles: ColumnRoles, rows: np.ndarray | slice, frame: np.ndarray
) -> str | int | None:
    """The unused column with the fewest values that distinguishes the poses of each frame."""
    num_repeats = count_repeats([frame])
    value_counts = {}
    for column in roles.get_unassigned():
        values = table.columns[column][rows]
        if table.is_text(column) or (values == values.round()).all():
            is_distinct = count_repeats([values, frame]) <= _MAX_UNEXPLAINED_FRACTION * num_repeats
            num_values = len(set(values))
            if is_distinct and num_values <= len(frame) / 2:
                value_counts[column] = num_values
    return table.get_key(min(value_counts, key=value_counts.__getitem__)) if value_counts else None


def _check_for_person_column(
    table: Table, roles: ColumnRoles, rows: np.ndarray | slice, frame: np.ndarray, options: Reading
) -> None:
    """Raises an error if frames have several poses, and a column without a role may identify them."""
    is_shared = len(np.unique(frame)) < (1 - _MIN_RESTARTED_FRACTION) * len(frame)
    key = _find_id_column(table, roles, rows, frame) if is_shared and not options.retrack else None
    if key is not None:
        readings: Readings = {
            f"one person per {key!r}": {"columns": {"track": key}},
            "tracking by pose": {"retrack": True},
        }
        raise build_ambiguity_error(
            "frames have several poses, but no person column", readings, options
        )


def _build_restart_error(
    table: Table, roles: ColumnRoles, rows: np.ndarray | slice, frame: np.ndarray, options: Reading
) -> InputError:
    readings: Readings = {}
    if (key := _find_id_column(table, roles, rows, frame)) is not None:
        readings[f"one clip per {key!r}"] = {"columns": {"clip": key}}
        readings[f"one person per {key!r}"] = {"columns": {"track": key}}
    readings["consecutive rows"] = {"columns": roles.ignore_timing(table.get_key)}
    return build_ambiguity_error("the frame numbers restart", readings, options)
