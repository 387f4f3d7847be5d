"""Contact sheets: rows of person images with captions."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pyg_skeleton.datasets.images import open_image
from pyg_skeleton.files import PathLike

# Sizes in pixels.
_MAX_IMAGE_HEIGHT = 128
_MAX_IMAGE_WIDTH = 192
_MIN_TILE_WIDTH = 150
_BORDER = 3
_LINE_HEIGHT = 14
_GAP = 6
# The border color and caption suffix by `Tile.right`. Blue and orange are colorblind-safe.
_STYLES = {None: ("#999999", ""), True: ("#0072b2", " same"), False: ("#d55e00", " other")}


class Tile(NamedTuple):
    """One image of a :func:`contact_sheet`.

    Args:
        path: The image file.
        caption: The text under the image, of one or more lines.
        right: Whether the image shows the query's person, if that is known. (default: ``None``)
    """

    path: PathLike
    caption: str
    right: bool | None = None


def contact_sheet(rows: Sequence[Sequence[Tile]], out: PathLike) -> None:
    """Draw rows of captioned images, each in its own aspect ratio.

    Args:
        rows: One row per query: the query's tile, which a gap separates from its matches' tiles.
        out: The image file to write.
    """
    font = ImageFont.truetype(findfont("DejaVu Sans"), 11)  # Pillow's own font has only ASCII.
    images = [[_create_thumbnail(tile.path) for tile in tiles] for tiles in rows]
    image_width = max(image.width for row in images for image in row)
    image_height = max(image.height for row in images for image in row)
    tile_width = max(image_width + 2 * _BORDER, _MIN_TILE_WIDTH)
    tile_height = image_height + 2 * _BORDER
    line_count = 1 + max(tile.caption.count("\n") for tiles in rows for tile in tiles)
    column_stride = tile_width + _GAP
    row_stride = tile_height + line_count * _LINE_HEIGHT + 2 * _GAP
    size = max(map(len, rows)) * column_stride + 4 * _GAP, len(rows) * row_stride + _GAP
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for row, tiles in enumerate(rows):
        bottom = _GAP + row * row_stride + tile_height
        for column, tile in enumerate(tiles):
            center = _GAP + column * column_stride + (3 * _GAP if column else 0) + tile_width // 2
            color, suffix = _STYLES[tile.right]
            image = ImageOps.expand(images[row][column], _BORDER, color)
            sheet.paste(image, (center - image.width // 2, bottom - image.height))
            lines = tile.caption.split("\n")
            lines[0] += suffix
            for index, line in enumerate(lines):
                position = center, bottom + 2 + index * _LINE_HEIGHT
                draw.text(position, _shorten_text(line, font, tile_width), "black", font, "ma")
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    sheet.save(out)


def _create_thumbnail(path: PathLike) -> Image.Image:
    image = open_image(path)
    scale = min(_MAX_IMAGE_WIDTH / image.width, _MAX_IMAGE_HEIGHT / image.height)
    return image.resize((ceil(image.width * scale), ceil(image.height * scale)))


def _shorten_text(text: str, font: ImageFont.FreeTypeFont, width: int) -> str:
    """Replace the middle of ``text`` by an ellipsis: file names differ at either end."""
    shortened = text
    end_length = min(len(text) // 2, width // 4)
    while end_length and font.getlength(shortened) > width:
        shortened = f"{text[:end_length]}…{text[-end_length:]}"
        end_length -= 1
    return shortened
