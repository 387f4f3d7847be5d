"""Creating and saving figures."""

import io
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, write_atomically

_IMAGE_FORMATS = ("png", "jpg", "jpeg", "svg", "pdf")

# Matplotlib's default font covers Latin, Greek, Cyrillic, Hebrew and Arabic. These add other scripts.
_FALLBACK_FONTS = {
    *("Arial Unicode MS", "Hiragino Sans", "PingFang SC"),
    *("Malgun Gothic", "Microsoft YaHei", "Nirmala UI", "Leelawadee UI"),
    *("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai", "WenQuanYi Micro Hei"),
}
_FONTS = ["sans-serif", *sorted(_FALLBACK_FONTS.intersection(fontManager.get_font_names()))]

# Mathtext is disabled, since a name can contain a pair of dollar signs.
use_plot_style: Any = matplotlib.rc_context(
    {"text.parse_math": False, "font.size": 9, "font.family": _FONTS, "svg.fonttype": "none"}
)


class NotebookFigure(Figure):
    """A figure that a notebook renders even if pyplot was never imported."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")

    def split_vertically(self, *heights: float) -> Any:
        """Return one subfigure per relative height, from top to bottom."""
        return self.subfigures(len(heights), 1, height_ratios=heights)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def find_covering_font(text: str) -> str:
    """Return the path of the plot font that has glyphs for the most characters of ``text``."""
    paths = [findfont(FontProperties(family=[family])) for family in _FONTS]
    code_points = set(map(ord, text))
    return min(paths, key=lambda path: len(code_points.difference(get_font(path).get_charmap())))


def save_figure(figure: Figure, out: PathLike | None) -> Figure:
    if out is not None:
        image_format = Path(out).suffix[1:].lower()
        if image_format not in _IMAGE_FORMATS:
            raise InputError(f"out must end in one of {', '.join(_IMAGE_FORMATS)}, got {out}")
        with write_atomically(Path(out)) as temporary_path:
            figure.savefig(temporary_path, format=image_format)
    return figure
