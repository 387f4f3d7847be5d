"""Tables with a row per frame, or per frame and person, and columns such as ``nose_x`` or ``x0``."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.channels import fill_absent_scores, is_more_coherent
from pyg_skeleton.io.column_roles import (
    ColumnRoles,
    Readings,
    build_ambiguity_error,
    format_range,
)
from pyg_skeleton.io.columns import VISIBILITY_NAMES, Column, gather_poses
from pyg_skeleton.io.joint_headers import (
    find_joint_columns,
    get_axis_role,
    split_system,
    split_track_prefixes,
)
from pyg_skeleton.io.table import Table
from pyg_skeleton.io.table_joints import JointSelection, has_builtin_layout, select_joints
from pyg_skeleton.io.table_recording import TablePoses
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

_MIN_COMPARED_JOINTS = 10
_NUM_COMPARED_ROWS = 200


def parse_poses(
    table: Table, roles: ColumnRoles, layout: Layout | None, options: Reading
) -> TablePoses:
    columns = find_joint_columns(roles)
    if roles.get("track") is None:
        columns = split_track_prefixes(columns)
    names = list(dict.fromkeys(column.joint for column in columns.values()))
    has_visibility = any(column.axis.lower() in VISIBILITY_NAMES for column in columns.values())
    selections = select_joints(names, layout, has_visibility)
    _check_selections(selections, columns, layout, options)
    selection = selections[0]
    columns = _filter_columns(columns, selection.sources)
    _check_coordinate_systems(columns, roles, options)

    indices = list(columns)
    table.check_complete(indices)
    try:
        x, score = gather_poses(
            list(columns.values()),
            lambda i: table.get_numbers(indices[i]),
            len(table),
            selection.sources,
        )
    except InputError as error:
        if not str(error).startswith("joint "):
            raise
        raise InputError(f'{error}; to skip columns, set columns={{"ignore": [...]}}') from error
    if "x" not in roles.explicit:
        _check_header_order(table, columns, layout, options)
    if "poses" in roles.indices:
        roles.unassign("poses")
    for index, column in columns.items():
        roles.descriptions[index] = f"{get_axis_role(column)} of joint {column.joint}"
    has_scores = "score" in map(get_axis_role, columns.values())
    poses = TablePoses(
        x,
        fill_absent_scores(x, score) if has_scores else None,
        joints=selection.joints,
        usual_layout=selection.usual_layout,
    )
    tracks = list(dict.fromkeys(column.track for column in columns.values()))
    return _interleave_tracks(poses, tracks) if len(tracks) > 1 else poses


def _check_coordinate_systems(
    columns: Mapping[int, Column], roles: ColumnRoles, options: Reading
) -> None:
    """Raises an error if ``columns`` has the same joints in several coordinate systems."""
    splits = {index: split_system(column.joint) for index, column in columns.items()}
    pairs = set(splits.values())
    if len(dict(pairs)) == len(pairs):
        return
    readings: Readings = {}
    for system in dict.fromkeys(system for _, system in splits.values()):
        others = [index for index, (_, other) in splits.items() if other != system]
        description = f"the {system or 'unqualified'} coordinates"
        readings[description] = {"columns": {"ignore": roles.get_columns(["ignore"]) + others}}
    raise build_ambiguity_error("the joints have several coordinate systems", readings, options)


def _interleave_tracks(poses: TablePoses, tracks: Sequence[str]) -> TablePoses:
    """Orders by row the ``poses`` that are grouped by track."""
    num_rows = len(poses.x) // len(tracks)
    rows, track = np.divmod(np.arange(len(poses.x)), len(tracks))
    order = track * num_rows + rows
    return poses._replace(
        x=poses.x[order],
        score=None if poses.score is None else poses.score[order],
        rows=rows,
        track_ids=list(tracks) * num_rows,
    )


def _check_selections(
    selections: Sequence[JointSelection],
    columns: Mapping[int, Column],
    layout: Layout | None,
    options: Reading,
) -> None:
    """Raises an error with the options that map the joints to ``layout``, where any do."""
    if layout is None:
        return
    sources, joints, usual_layout = selections[0]
    if len(selections) > 1:
        cause = f"several groups of columns match {layout}"
        choices = [selection.sources for selection in selections]
    elif joints is None and not usual_layout and len(sources) > layout.num_joints:
        cause = f"the file has {len(sources)} joints, but layout is {layout}"
        choices = [sources[: layout.num_joints], sources[-layout.num_joints :]]
    elif joints and len(joints) == layout.num_joints and not has_builtin_layout(joints):
        if not (missing := layout.missing_from(joints)):
            return
        cause = f"expected {layout}, but the table lacks {', '.join(missing[:5])}"
        choices = [sources]
    else:
        return
    readings: Readings = {}
    for choice in choices:
        order = {joint: i for i, joint in enumerate(choice)}
        axes: dict[str, list[int]] = {}
        selected = _filter_columns(columns, choice)
        for index, column in sorted(selected.items(), key=lambda item: order[item[1].joint]):
            axes.setdefault(get_axis_role(column), []).append(index)
        ranges = {axis: format_range(indices) for axis, indices in axes.items()}
        if all(len(indices) == layout.num_joints for indices in axes.values()):
            description = f"joints {choice[0]} to {choice[-1]} in the layout's order"
            readings[description] = {"columns": ranges}
    letters = [get_axis_role(column)[0] for column in columns.values()]
    channels = "".join(dict.fromkeys(letters))
    if not readings and letters == list(channels * layout.num_joints):  # A header is misspelled.
        mapping = {"poses": format_range(list(columns))}
        readings["the columns in the layout's order"] = {"columns": mapping, "channels": channels}
    raise build_ambiguity_error(cause, readings, options)


def _check_header_order(
    table: Table, columns: Mapping[int, Column], layout: Layout | None, options: Reading
) -> None:
    """Rejects a header with all x before all y above rows that are grouped by joint."""
    blocks = [
        (axis, list(indices))
        for axis, indices in groupby(columns, lambda index: get_axis_role(columns[index]))
    ]
    sizes = {len(indices) for _, indices in blocks}
    if len(blocks) != len(dict(blocks)) or len(sizes) > 1 or min(sizes) < _MIN_COMPARED_JOINTS:
        return
    values = np.stack([table.get_numbers(i)[:_NUM_COMPARED_ROWS] for i in columns], axis=1)
    by_joint = values.reshape(len(values), -1, len(blocks))
    by_header = values.reshape(len(values), len(blocks), -1).swapaxes(1, 2)
    if is_more_coherent(by_joint, by_header, layout):
        readings: Readings = {
            "values grouped by joint": {
                "columns": {"poses": format_range(list(columns))},
                "channels": "".join(axis[0] for axis, _ in blocks),
            },
            "the header's order": {"columns": {axis: format_range(i) for axis, i in blocks}},
        }
        raise build_ambiguity_error("the values contradict the header's order", readings, options)


def _filter_columns(columns: Mapping[int, Column], joints: Sequence[str]) -> dict[int, Column]:
    selected = set(joints)
    return {index: column for index, column in columns.items() if column.joint in selected}
