"""SBU Kinect Interaction's tables: each row has a frame number and the joints of two persons."""

from pyg_skeleton.io.index_columns import find_plausible_roles
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.table import Table
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

_NUM_COLUMNS = 1 + 2 * 15 * 3


def matches_table(table: Table, layout: Layout | None, options: Reading) -> bool:
    has_sbu_shape = len(table.names) == _NUM_COLUMNS and not any(table.names)
    if not has_sbu_shape or options.columns or (layout and layout.name != "sbu"):
        return False
    return "frame" in find_plausible_roles(table, 0)


def parse_table(table: Table) -> Recording:
    x = table.stack_columns(range(1, _NUM_COLUMNS)).reshape(-1, 2, 15, 3)
    return Recording.from_tracks(x.swapaxes(0, 1), layout="sbu", format="SBU")
