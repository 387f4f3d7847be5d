"""Tables with a row per frame, person and joint, and ``x`` and ``y`` columns."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name
from pyg_skeleton.io.channels import fill_absent_scores
from pyg_skeleton.io.column_roles import (
    TEXT_ROLES,
    TIMING_ROLES,
    ColumnRoles,
    Readings,
    build_ambiguity_error,
    get_header_key,
)
from pyg_skeleton.io.columns import (
    SCORE_NAMES,
    VISIBILITY_NAMES,
    count_occurrences,
    count_repeats,
    encode_rows,
    encode_values,
)
from pyg_skeleton.io.table import Table
from pyg_skeleton.io.table_joints import JointSelection, select_joints
from pyg_skeleton.io.table_recording import TablePoses
from pyg_skeleton.layout import Layout, builtin_layouts
from pyg_skeleton.layout.joint_names import split_words
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading

# The headers of the x coordinate, without separators, whose other words name no joint.
_X_HEADERS = (
    "x xcoord xcoordinate xpos xposition xpx xpixel xnorm xnormalized xm xmm pointx landmarkx "
    "keypointx jointx posx positionx coordx"
)
_HOLISTIC_TYPES = {"face", "left_hand", "pose", "right_hand"}


def detect_columns(roles: ColumnRoles) -> None:
    roles.detect("joint")
    words = {i: split_words(roles.names[i]) for i in roles.get_unassigned()}
    candidates = {axis: [i for i in words if axis in words[i]] for axis in "xyz"}
    roles.detect("x", _X_HEADERS)
    joint_column = roles.get("joint")
    if joint_column is not None and get_header_key(roles.names[joint_column]) != "name":
        roles.detect("x", " ".join("".join(words[i]) for i in candidates["x"]))
    x_column = roles.get("x")
    if x_column is not None:
        # Of several coordinate systems, such as x_px and x_world, only one is read.
        x_header = get_header_key(roles.names[x_column])
        for axis in "yz":
            headers = [
                x_header[:i] + axis + x_header[i + 1 :] for i, c in enumerate(x_header) if c == "x"
            ]
            if len(candidates["x"]) <= 1:
                headers += ["".join(words[i]) for i in candidates[axis]]
            roles.detect(axis, " ".join(headers))
    roles.detect("score", " ".join(SCORE_NAMES))


def parse_poses(
    table: Table, roles: ColumnRoles, layout: Layout | None, options: Reading
) -> TablePoses:
    detect_columns(roles)
    axes = [column for axis in "xyz" if (column := roles.get(axis)) is not None]
    if roles.get("x") is None or roles.get("y") is None:
        raise InputError('the table needs an x and a y column; set columns={"x": ..., "y": ...}')
    table.check_complete(axes)
    _detect_joint_columns(table, roles)
    score_column = roles.get("score")
    has_visibility = (
        score_column is not None and get_header_key(table.names[score_column]) in VISIBILITY_NAMES
    )

    if roles.get("joint") is None:
        pose, joint, selection = _index_stacked_joints(table, roles, layout, options)
    else:
        _drop_rows_without_joint(table, roles, axes)
        names, source = _read_joints(table, roles)
        selection, *alternatives = select_joints(names, layout, has_visibility)
        if alternatives:
            raise InputError(f"several groups of joints match {layout}; use a layout file")
        pose = _index_poses(table, roles, names, source, options)
        order = {name: i for i, name in enumerate(selection.sources)}
        layout_indices = np.array([order.get(name, -1) for name in names])
        joint = layout_indices[source]
        if unused := [name for name in names if name not in order]:
            table.diagnostics[f"joints ignored, such as {', '.join(unused[:5])}"] = len(unused)

    shape = (int(pose.max()) + 1, len(selection.sources))
    check_limit("points", shape[0] * shape[1])
    is_selected = joint >= 0
    index = pose[is_selected], joint[is_selected]
    x = np.full((*shape, len(axes)), np.nan)
    for axis, column in enumerate(axes):
        values = table.get_numbers(column)
        x[*index, axis] = values[is_selected]
    score = np.ones(shape, np.float32)
    if score_column is not None:
        values = table.get_numbers(score_column)
        score[index] = values[is_selected]
    _, rows = np.unique(pose, return_index=True)
    score = fill_absent_scores(x, score)
    return TablePoses(x, score, rows, selection.joints, selection.usual_layout)


def _detect_joint_columns(table: Table, roles: ColumnRoles) -> None:
    """Refines the joint columns by their values, where the headers are generic."""
    if "joint" in roles.explicit:
        return
    if roles.get("joint") is None:
        for column, name in enumerate(table.names):
            if get_header_key(name) in ("id", "index", "idx") and _is_cyclic(table.columns[column]):
                if roles.get("track") == column:
                    roles.unassign("track")
                roles.assign("joint", [column])
                return
        return
    for column in roles.get_unassigned():
        if table.is_text(column) and set(table.columns[column]) <= _HOLISTIC_TYPES:
            roles.assign("joint", [column, *roles.indices["joint"]])


def _drop_rows_without_joint(table: Table, roles: ColumnRoles, axes: Sequence[int]) -> None:
    """Removes separators, and gives the placeholder of a frame without a detection a joint."""
    column = roles.indices["joint"][-1]
    is_unnamed = table.get_text(column) == ""
    if not is_unnamed.any():
        return
    has_position = is_unnamed & ~np.isnan(table.get_numbers(axes[0]))
    if has_position.any() or is_unnamed.all():
        raise InputError(f"line {table.lines[has_position.argmax()]} has no joint")
    if roles.get("frame") is None:
        table.remove_rows(is_unnamed, "rows without a joint skipped")
    else:
        for column in roles.indices["joint"]:
            values = table.columns[column]
            values[is_unnamed] = values[is_unnamed.argmin()]


def _is_cyclic(values: np.ndarray) -> bool:
    return bool((values[1:] != values[:-1]).all())


def _read_joints(table: Table, roles: ColumnRoles) -> tuple[list[str], np.ndarray]:
    """The distinct joint names in their first spelling, and each row's index among them."""
    columns = [table.get_text(column) for column in roles.indices["joint"]]
    codes = encode_rows(columns, len(table))
    first_rows = np.unique(codes, return_index=True)[1]
    check_limit("joints", len(first_rows))
    spellings: dict[str, str] = {}
    names = ["_".join(values[row] for values in columns) for row in first_rows]
    names = [spellings.setdefault(normalize_name(name), name) for name in names]
    return list(spellings.values()), encode_values(np.array(names, object))[codes]


def _get_key_columns(table: Table, roles: ColumnRoles, names: Sequence[str]) -> list[np.ndarray]:
    return [table.columns[i] for i in roles.get_columns(names)]


def _index_poses(
    table: Table, roles: ColumnRoles, names: Sequence[str], joint: np.ndarray, options: Reading
) -> np.ndarray:
    """Each row's pose. Without frame numbers, a pose ends where the joint order restarts."""
    timing = _get_key_columns(table, roles, TIMING_ROLES)[:1]
    group_columns = _get_key_columns(table, roles, TEXT_ROLES)
    pose = encode_rows(timing + group_columns, len(table))
    # A clock that is read for each joint does not identify frames.
    is_row_clock = (
        roles.get("frame") is None and pose.max() + 1 > len(table) / 2 and joint.max() > 1
    )
    if not timing or is_row_clock:
        group = encode_rows(group_columns, len(table))
        if np.ptp(np.bincount(joint)):  # Some poses lack joints.
            return encode_rows([group, _count_cycles(names, joint)], len(table))
        occurrence = count_occurrences(encode_rows([group, joint], len(table)))
        return encode_rows([group, occurrence], len(table))
    occurrence = count_occurrences(encode_rows([pose, joint], len(table)))
    if not occurrence.any():
        return pose

    row = (occurrence > 0).argmax()
    name = names[joint[row]]
    readings: Readings = {}
    for column in roles.get_unassigned():
        values = table.columns[column]
        is_id = table.is_text(column) or not (values % 1).any()
        if is_id and not count_repeats([pose, joint, values]) and not _is_cyclic(values):
            key = table.get_key(column)
            readings[f"one person per {key!r}"] = {"columns": {"track": key}}
            readings[f"one clip per {key!r}"] = {"columns": {"clip": key}}
    readings["consecutive poses"] = {"columns": roles.ignore_timing(table.get_key)}
    cause = f"line {table.lines[row]} repeats joint {name!r} in its frame, with no 'person' column"
    raise build_ambiguity_error(cause, readings, options)


def _count_cycles(names: Sequence[str], joint: np.ndarray) -> np.ndarray:
    """For each row, how often the order of the joints has restarted."""
    blocks: list[dict[int, None]] = [{}]
    for index in joint.tolist():
        if index in blocks[-1]:
            blocks.append({})
        blocks[-1][index] = None
    orders = Counter(tuple(block) for block in blocks if len(block) == len(names))
    if all(map(str.isdecimal, names)):
        rank: np.ndarray = np.array(names, np.float64)
    elif orders:
        rank = np.argsort(orders.most_common(1)[0][0])
    else:
        raise InputError('the poses have different joints; set columns={"frame": "name"}')
    is_restart = np.diff(rank[joint]) <= 0
    return np.concatenate([[0], is_restart.cumsum()])


def _index_stacked_joints(
    table: Table, roles: ColumnRoles, layout: Layout | None, options: Reading
) -> tuple[np.ndarray, np.ndarray, JointSelection]:
    """Each row's pose and joint, if each pose is a block of rows in the layout's order."""
    keys = encode_rows(_get_key_columns(table, roles, (*TIMING_ROLES, *TEXT_ROLES)), len(table))
    sizes = np.bincount(keys)
    has_frames = roles.get("frame") is not None

    def matches_rows(candidate: Layout) -> bool:
        remainders = sizes - candidate.num_joints if has_frames else sizes % candidate.num_joints
        return not remainders.any()

    if layout is None or not matches_rows(layout):
        readings: Readings = {
            f"blocks of {candidate.num_joints} rows": {"layout": candidate.name}
            for candidate in reversed(builtin_layouts())
            if matches_rows(candidate)
        }
        cause = (
            'a table with x and y columns needs a joint column, as in columns={"joint": "name"}, '
            f"or a layout whose joints are consecutive rows, got {layout} for {len(table)} rows"
        )
        raise build_ambiguity_error(cause, readings, options)
    block, joint = np.divmod(count_occurrences(keys), layout.num_joints)
    return encode_rows([keys, block], len(table)), joint, JointSelection(layout.joints)
