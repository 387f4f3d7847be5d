"""Rows of numbers whose headers, if any, name no joints: flattened poses, and perhaps other columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io import flat_poses
from pyg_skeleton.io.channels import (
    CHANNEL_COUNTS,
    CHANNEL_NAMES,
    find_plausible_channels,
    get_channel_counts,
    split_channels,
)
from pyg_skeleton.io.column_roles import (
    ColumnRoles,
    Readings,
    build_ambiguity_error,
    format_range,
    get_header_key,
)
from pyg_skeleton.io.index_columns import (
    MAX_INDEX_COLUMNS,
    iterate_pose_slices,
    list_role_assignments,
)
from pyg_skeleton.io.table import Table
from pyg_skeleton.io.table_recording import TablePoses
from pyg_skeleton.layout import Layout, builtin_layouts
from pyg_skeleton.recipes import Reading

UNKNOWN_FORMAT = "not a known format: no numeric rows, and no columns such as nose_x, or x and y"


def parse_poses(
    table: Table, roles: ColumnRoles, layout: Layout | None, options: Reading
) -> TablePoses:
    columns = roles.get_unassigned() if table.is_derived else roles.indices.get("poses")
    columns = columns or _find_pose_columns(table, roles, layout, options)
    values = table.stack_columns(columns)
    file_layout = flat_poses.find_layout(values, layout, options)
    if file_layout is None:
        raise _build_width_error(len(columns), layout, options)
    if flat_poses.is_holistic(values, file_layout):
        descriptions = flat_poses.describe_holistic_columns(file_layout)
        roles.descriptions |= dict(zip(columns, descriptions, strict=True))
        return TablePoses(*flat_poses.split_holistic(values), usual_layout=file_layout.name)

    array = flat_poses.reshape_by_joint(values, file_layout)
    channels = options.channels
    if channels is None:
        readings = flat_poses.list_value_orders(values, columns, file_layout, options)
        if table.is_derived:  # The `columns` option cannot refer to its columns.
            readings = {key: value for key, value in readings.items() if "columns" not in value}
        if len(readings) > 1:
            raise build_ambiguity_error("the values of each joint are ambiguous", readings, options)
        [channels] = find_plausible_channels(array, file_layout)
    is_stacked = flat_poses.is_stacked(values, file_layout)
    for i, column in enumerate(columns):
        joint, channel = divmod(i, len(channels))
        suffix = "" if is_stacked else f" of joint {joint}"
        roles.descriptions[column] = CHANNEL_NAMES[channels[channel]] + suffix
    is_mediapipe = flat_poses.is_mediapipe(values) and "mediapipe" in file_layout.name
    return TablePoses(
        *split_channels(array, channels),
        rows=slice(None, None, file_layout.num_joints if is_stacked else 1),
        usual_layout=file_layout.name if is_mediapipe else None,
    )


def _find_pose_columns(
    table: Table, roles: ColumnRoles, layout: Layout | None, options: Reading
) -> list[int]:
    """The columns of the poses. Raises an error if they or the others' roles are ambiguous."""
    free_columns = roles.get_unassigned()
    has_pandas_index = any(table.names) and get_header_key(table.names[0]) in ("", "unnamed0")
    numeric = [i for i in free_columns if table.is_numeric(i) and (i or not has_pandas_index)]
    if len(numeric) < 2:
        raise InputError(UNKNOWN_FORMAT)
    text = [i for i in free_columns if not table.is_numeric(i) and not table.names[i]]
    values = table.stack_columns(numeric)

    def match_slices(slices: Iterable[slice]) -> dict[slice, Layout]:
        matches = {span: _match_layout(values, span, layout, options) for span in slices}
        return {span: match for span, match in matches.items() if match}

    matches = match_slices([slice(0, len(numeric))])
    matches = matches or match_slices(iterate_pose_slices(table, numeric))
    excludes_only_indices = bool(matches)
    if layout and not matches:
        matches = match_slices(_iterate_end_slices(len(numeric), layout))
    if not matches:
        raise _build_width_error(len(numeric), layout, options)

    readings: Readings = {}
    for span, file_layout in matches.items():
        columns = numeric[span]
        excluded = numeric[: span.start] + numeric[span.stop :] if excludes_only_indices else []
        assignments = list_role_assignments(table, roles, text + excluded)
        if excludes_only_indices and len(matches) == len(assignments) == 1:
            for role, column in assignments[0].items():
                roles.assign(role, [column])
            return columns
        orders = flat_poses.list_value_orders(values[:, span], columns, file_layout, options)
        readings |= _combine_readings(orders, assignments, columns)
    cause = f"the {len(table.names)} unnamed columns are ambiguous"
    raise build_ambiguity_error(cause, readings, options)


def _match_layout(
    values: np.ndarray, span: slice, layout: Layout | None, options: Reading
) -> Layout | None:
    selected = values[:, span]
    # A few columns of a wide table are not a table with a row per joint.
    if selected.shape[1] in CHANNEL_COUNTS and values.shape[1] > 2 * MAX_INDEX_COLUMNS:
        return None
    return flat_poses.find_layout(selected, layout, options)


def _iterate_end_slices(num_columns: int, layout: Layout) -> Iterator[slice]:
    """Yields the slices of a pose's width at the start and the end of a row."""
    for num_channels in (3, 2, 4):
        width = num_channels * layout.num_joints
        if width < num_columns:
            yield slice(0, width)
            yield slice(num_columns - width, num_columns)


def _combine_readings(
    orders: Readings, assignments: Sequence[dict[str, int]], columns: Sequence[int]
) -> Readings:
    """Each order of the values in ``columns`` with each assignment of roles to other columns."""
    readings: Readings = {}
    pose_range = format_range(columns)
    for (description, changes), assignment in product(orders.items(), assignments):
        suffix = "".join(f", column {i} as {role}" for role, i in assignment.items())
        mapping = changes.get("columns", {"poses": pose_range}) | assignment
        readings[f"{description} in columns {pose_range}{suffix}"] = changes | {"columns": mapping}
    return readings


def _build_width_error(width: int, layout: Layout | None, options: Reading) -> InputError:
    if layout:
        return InputError(
            f"the table's {width} columns do not match {layout}; set layout to that of the data, "
            'or select columns, as in columns={"poses": "1:100"}'
        )
    counts = get_channel_counts(options)
    names = [
        candidate.name
        for candidate in builtin_layouts()
        if any(0 <= width - count * candidate.num_joints <= 1 for count in counts)
    ]
    choices = ", ".join([*names, "a layout file"])
    return InputError(f"the table has {width} unnamed columns; set layout to: {choices}")
