"""Reading the rows of an ``.xlsx`` workbook."""

import datetime
import zipfile
from pathlib import Path
from typing import Any

from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import READER_ERRORS, convert_parse_errors
from pyg_skeleton.io.rows import Row
from pyg_skeleton.limits import check_limit


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_sheets(path: Path) -> dict[str, list[Row]]:
    """The non-empty rows of each sheet, by name. A formula gives its saved value."""
    calamine = import_extra("python_calamine", "xlsx")
    with convert_parse_errors("workbook", (*READER_ERRORS, calamine.CalamineError)):
        with zipfile.ZipFile(path) as archive:
            check_limit("bytes", sum(member.file_size for member in archive.infolist()))
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            return {
                name: _convert_sheet(workbook.get_sheet_by_name(name, load_merged_cells=True))
                for name in workbook.sheet_names
            }


def _convert_sheet(sheet: Any) -> list[Row]:
    check_limit("values", (sheet.total_height + 1) * (sheet.total_width + 1))
    table = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A cell that is merged over several rows, such as a subject, has its value only in the first.
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
        for cells in table[first_row + 1 : last_row + 1]:
            cells[column] = table[first_row][column]
    return [Row(line, cells) for line, cells in enumerate(table, start=1) if any(cells)]


def _format_cell(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()}s"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()
