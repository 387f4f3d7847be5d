"""The cells of a confusion matrix, and the choice of their examples within a size limit."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from pyg_skeleton.viz.report.page import count_bytes, shorten_name

MAX_CELL_EXAMPLES = 240

_MAX_EXAMPLES = 4000
_MAX_MATRIX_SIZE = 120
# A cell of errors gets this many examples for each one of a cell of correct predictions.
_ERROR_PRIORITY = 4


class Example(NamedTuple):
    """A clip, or the frames ``[start, end)`` of a recording's ``timeline``.

    ``sequence`` is the index of the clip or the recording. Examples are shown by descending
    ``severity``.
    """

    severity: float
    sequence: int
    caption: str
    timeline: int | None = None
    start: int = 0
    end: int | None = None


@dataclass
class Cell:
    """``count`` clips or frames, with at most :data:`MAX_CELL_EXAMPLES` sorted ``candidates``."""

    row: int
    column: int
    count: int
    is_error: bool
    candidates: list[Example]
    examples: list[dict[str, Any]] = field(default_factory=list)

    def to_content(self) -> dict[str, Any]:
        return {"count": self.count, "isError": self.is_error, "examples": self.examples}


class Matrix:
    """The cells that are not empty, and one more cell for all errors.

    Args:
        cells: The cells.
        rows: The name of each row.
        columns: The name of each column, or ``None`` if they are those of the rows.
        **labels: The page's ``title``, ``rowTitle``, ``columnTitle``, ``unit`` and ``order``.
    """

    def __init__(
        self,
        cells: Sequence[Cell],
        rows: Sequence[str],
        columns: Sequence[str] | None,
        **labels: str,
    ) -> None:
        self.rows = rows
        self.columns = columns or rows
        self.labels = labels
        error_cells = [cell for cell in cells if cell.is_error]
        candidates = rank_examples([item for cell in error_cells for item in cell.candidates])
        self.errors = Cell(0, 0, sum(cell.count for cell in error_cells), True, candidates)

        error_counts = Counter(dict.fromkeys(range(len(rows)), 0))
        for cell in error_cells:
            error_counts[cell.row] += cell.count
            if columns is None:
                error_counts[cell.column] += cell.count
        shown_rows = sorted(row for row, _ in error_counts.most_common(_MAX_MATRIX_SIZE))
        shown_columns = range(len(columns)) if columns else shown_rows
        self.row_indices = {row: index for index, row in enumerate(shown_rows)}
        self.column_indices = {column: index for index, column in enumerate(shown_columns)}
        self.cells = [
            cell
            for cell in cells
            if cell.row in self.row_indices and cell.column in self.column_indices
        ]

    def select_examples(self, max_bytes: int, embed: Callable[[int, int], int | None]) -> None:
        """Fill the cells in turns, so that every cell has its first examples.

        Args:
            max_bytes: The size of the examples and their poses.
            embed: Takes a sequence's index and the remaining bytes. It returns the number of bytes
                that it added to the page, or ``None`` if the page lacks the sequence.
        """
        queue = [
            (rank * (1 if cell.is_error else _ERROR_PRIORITY), -cell.count, cell, example)
            for cell in self.cells
            for rank, example in enumerate(cell.candidates)
        ]
        queue.sort(key=lambda entry: entry[:2])
        selected = [(self.errors, example) for example in self.errors.candidates]
        selected += [entry[2:] for entry in queue[:_MAX_EXAMPLES]]
        for cell, example in selected:
            content = example._asdict()
            del content["severity"]
            size = count_bytes(content)
            if size > max_bytes:
                break
            sequence_size = embed(example.sequence, max_bytes - size)
            if sequence_size is not None:
                cell.examples.append(content)
                max_bytes -= size + sequence_size

    def to_content(self) -> dict[str, Any]:
        cells = [
            {"row": self.row_indices[cell.row], "column": self.column_indices[cell.column]}
            | cell.to_content()
            for cell in self.cells
        ]
        return self.labels | {
            "rows": [shorten_name(self.rows[row]) for row in self.row_indices],
            "columns": [shorten_name(self.columns[column]) for column in self.column_indices],
            "cells": cells,
            "errors": self.errors.to_content(),
        }

    def list_notes(self) -> Iterator[str]:
        shown_count = len(self.row_indices)
        if shown_count < len(self.rows):
            yield f"The matrix has the {shown_count} of {len(self.rows):,} rows with the most errors."
        if any(
            len(cell.examples) < len(cell.candidates) or len(cell.examples) == MAX_CELL_EXAMPLES
            for cell in (self.errors, *self.cells)
        ):
            yield f"Each cell has up to {MAX_CELL_EXAMPLES} examples, {self.labels['order']}."


def rank_examples(examples: Sequence[Example]) -> list[Example]:
    """Return the :data:`MAX_CELL_EXAMPLES` with the highest severity, in descending order."""
    return sorted(examples, key=attrgetter("severity"), reverse=True)[:MAX_CELL_EXAMPLES]
