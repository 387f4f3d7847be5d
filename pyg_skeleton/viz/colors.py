"""The colors that plots and reports share."""

from collections.abc import Iterable
from itertools import cycle

from matplotlib import colormaps
from matplotlib.colors import to_hex

from pyg_skeleton.layout import Layout

# For joints of neither side, of the left and of the right. They differ under color blindness too.
SIDE_COLORS = ("#4b5563", "#0072b2", "#e07b00")

# The ten strong colors come first.
_CLASS_COLORS = tuple(map(to_hex, colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])))


def get_class_colors(class_names: Iterable[str]) -> dict[str, str]:
    """Return each distinct name's hex color. Appending names changes no color."""
    return dict(zip(dict.fromkeys(class_names), cycle(_CLASS_COLORS)))


def list_joint_sides(layout: Layout) -> list[int]:
    """Return each joint's index into ``SIDE_COLORS``."""
    sides = [0] * layout.num_joints
    for left, right in layout.mirror:
        sides[left] = 1
        sides[right] = 2
    return sides


def list_bone_sides(layout: Layout) -> list[int]:
    """Return each bone's index into ``SIDE_COLORS``. A bone from left to right has neither side."""
    sides = list_joint_sides(layout)
    return [(sides[source] | sides[target]) % 3 for source, target in layout.bones]
