"""Parsing headers such as ``nose_x``, ``x0`` or ``person1_nose_x_px`` into track, joint and axis."""

import re
from collections.abc import Sequence

from pyg_skeleton.io.column_roles import AXIS_ROLES, ColumnRoles
from pyg_skeleton.io.columns import SCORE_NAMES, Column

_AXIS = "|".join(("x", "y", "z", *SCORE_NAMES))
_UNIT = re.compile(r"\s*[(\[](px|pixels?|[cm]?m)[)\]]$", re.IGNORECASE)
_TRACK_PREFIX = re.compile(
    r"(?P<track>(?:person|p|player|human|subject|body|skeleton|individual|track|id|animal|mouse)"
    r"[ _-]?\d+)[ _.:-]+(?P<joint>.+)",
    re.IGNORECASE,
)
# A word in a joint's name that gives its coordinate system, as in nose_x_px or world_nose_x.
_SYSTEM_WORD = re.compile(
    r"(?:^|[ _.:-])(norm|normali[sz]ed|px|pixels?|img|image|world|[cm]m)(?![a-z])", re.IGNORECASE
)
_COLUMN_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<joint>.+?)[ _.:-]+(?P<axis>{_AXIS})",
        rf"(?P<axis>{_AXIS})(?:[ _.:-]+|(?=\d+$))(?P<joint>.+)",
        r"(?P<joint>.+(?-i:[a-z\d]))(?P<axis>(?-i:[XYZ]|Score|Confidence|Visibility))",
        rf"(?P<joint>.*\d)(?P<axis>{_AXIS})",
        rf"(?P<joint>.+?[ _.:-])(?P<axis>{_AXIS})[ _.:-]*(?P<number>\d+)",
        rf"(?P<joint>.+?[ _.:-])(?P<axis>{_AXIS})[ _.:-]+(?P<number>.+)",
    )
]


def is_header(cells: Sequence[str]) -> bool:
    return sum(_is_xy(_parse_column_name(cell)) for cell in cells) >= 2


def find_joint_columns(roles: ColumnRoles) -> dict[int, Column]:
    """The columns of the joints that have an x or y column, with one spelling per joint name."""
    if len(roles.indices.get("x", ())) > 1:
        return {
            index: Column("", str(joint), axis)
            for axis in AXIS_ROLES
            for joint, index in enumerate(roles.indices.get(axis, ()))
        }
    indices = roles.indices.get("poses") or roles.get_unassigned()
    candidates = {i: _parse_column_name(roles.names[i]) for i in indices}
    if not any(column.axis.lower() == "y" for column in candidates.values()):
        return {}  # Headers such as x0 to x62 only count the values.
    candidates = _remove_common_system(candidates)
    spellings = {c.joint.casefold(): c.joint for c in filter(_is_xy, candidates.values())}
    return {
        i: column._replace(joint=spellings[column.joint.casefold()])
        for i, column in candidates.items()
        if column.joint.casefold() in spellings
    }


def split_track_prefixes(columns: dict[int, Column]) -> dict[int, Column]:
    """Splits joints such as ``person1_nose`` into a track and a joint, if the tracks share joints."""
    split_columns = {}
    for index, column in columns.items():
        match = _TRACK_PREFIX.fullmatch(column.joint)
        if match is None:
            return columns
        split_columns[index] = Column(match["track"], match["joint"], column.axis)
    pairs = {(column.track, column.joint) for column in split_columns.values()}
    tracks, joints = map(set, zip(*pairs, strict=True))
    has_shared_joints = len(tracks) > 1 and 1 < len(joints) < len(pairs)
    return split_columns if has_shared_joints else columns


def split_system(joint: str) -> tuple[str, str]:
    """The name without its coordinate system, and that system or an empty string."""
    match = _SYSTEM_WORD.search(joint)
    if match is None:
        return joint, ""
    return _SYSTEM_WORD.sub("", joint).strip(" _.:-"), match[1].lower()


def get_axis_role(column: Column) -> str:
    return "score" if column.axis.lower() in SCORE_NAMES else column.axis.lower()


def _remove_common_system(columns: dict[int, Column]) -> dict[int, Column]:
    """If all x and y are in one system, gives their joints the names that the scores have."""
    systems = {split_system(column.joint)[1] for column in columns.values() if _is_xy(column)}
    if len(systems) > 1:
        return columns
    renamed_columns = {}
    for index, column in columns.items():
        joint, system = split_system(column.joint)
        if system in systems or get_axis_role(column) == "score":
            renamed_columns[index] = column._replace(joint=joint or column.joint)
    return renamed_columns


def _is_xy(column: Column) -> bool:
    return column.axis.lower() in ("x", "y")


def _parse_column_name(cell: str) -> Column:
    name = _UNIT.sub("", cell[:200])
    if name.endswith("_p"):  # SimBA's score. Elsewhere in a name, "p" may abbreviate "person".
        return Column("", name.removesuffix("_p"), "score")
    for pattern in _COLUMN_PATTERNS:
        if match := pattern.fullmatch(name):
            return Column("", match["joint"] + match.groupdict().get("number", ""), match["axis"])
    return Column("", "", "")
