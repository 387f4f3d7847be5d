"""Northwestern-UCLA's JSON, as distributed with CTR-GCN."""

from typing import Any

from pyg_skeleton.io.formats.arrays import parse_kinect_array
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.validation import NUMBER, get_array, get_field


def matches_json(content: Any) -> bool:
    return isinstance(content, dict) and "skeletons" in content


def parse_json(content: Any) -> Recording:
    x = get_array(content, "skeletons", ndim=3)
    label = int(get_field(content, "label", (*NUMBER, str), 0)) - 1
    return parse_kinect_array(x, layout="nw_ucla", label=label, format="NW-UCLA JSON")
