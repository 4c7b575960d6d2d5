"""Samples in CSV and TSV files: a row for each sample, or a recording that is cut into windows."""

import math
import sys
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats.samples.classes import folded_label, listed, most_classes
from tinykiln.formats.samples.columns import Columns, choose_columns, column_words
from tinykiln.formats.samples.numbers import any_number, decimal_marks, read_number
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.sample_set import SampleFile
from tinykiln.formats.samples.shapes import Arrange, channel_axis, channels_at, without_units
from tinykiln.formats.samples.table import Row, TableFile, find_table
from tinykiln.graph import Array, Graph, Output
from tinykiln.metrics import target_sizes


@dataclass(frozen=True)
class _Window:
    """The rows of one sample."""

    rows: int
    arrange: Arrange


class TableReader:
    """Opens the tables of one set. Columns are matched by name to the first table's, or the options'."""

    def __init__(self, graph: Graph, options: SampleOptions) -> None:
        self._graph, self._options = graph, options
        self.column_order = options.column_order
        self.shortfall = ""
        """Why the last table that gave no samples gave none."""

    def open(self, path: Path) -> SampleFile:
        tensor, options = self._graph.inputs[0], self._options
        table, first_rows = find_table(path)
        windows = _windows(tensor, options)
        columns = choose_columns(table, first_rows, windows.__contains__, most_classes(self._graph), options)
        columns = self._in_common_order(table, columns)
        window = windows.get(len(columns.values))
        if window is None and options.hop and columns.values:
            window = _flat_window(tensor, len(columns.values))
        if window is None:
            raise _misfit(table, columns, tensor, list(windows))
        hop = (options.hop or window.rows) if window.rows > 1 else 1
        mark = _decimal_mark(table, columns, first_rows)
        has_targets = columns.label is not None and self._are_targets([x[columns.label] for x in first_rows])
        grouping = replace(columns, label=None) if has_targets else columns
        firsts, lasts, labels = array("q"), array("q"), list[str]()
        lines, longest, label_lines = deque[int](maxlen=window.rows), 0, dict[str, int]()
        for run, (line, cells) in _runs(table, grouping):
            lines.append(line)
            longest = max(longest, run)
            if columns.label is not None:
                label_lines.setdefault(cells[columns.label], line)
            if _ends_window(run, window.rows, hop):
                firsts.append(lines[0])
                lasts.append(line)
                if columns.label is not None:
                    labels.append(sys.intern(cells[columns.label]))
        if not firsts:
            self.shortfall = (
                f"a window takes {window.rows:,} rows, but {path.name} has at most {longest:,} in a run "
                "with one label"
            )

        def read() -> Iterator[list[Array]]:
            recent = deque[list[float]](maxlen=window.rows)
            for run, row in _runs(table, grouping):
                recent.append(_values(table, columns, row, mark))
                if _ends_window(run, window.rows, hop):
                    yield [window.arrange(np.array(recent))]

        def place(index: int) -> str:
            return f"lines {firsts[index]} to {lasts[index]}" if window.rows > 1 else f"line {lasts[index]}"

        def read_labels() -> list[str]:
            if "" in label_lines:
                raise InputError(
                    f"line {label_lines['']}: the label is missing",
                    "Fill it in, or pass --labels none to ignore all labels.",
                )
            return labels

        def read_targets() -> Array:
            """A window's is that of its last row. An empty cell is a missing value."""
            own = decimal_marks(labels)
            decimal = own.pop() if len(own) == 1 else mark
            return np.array([[_target(*each, decimal)] for each in zip(lasts, labels, strict=True)])

        if has_targets:
            return SampleFile(path, len(firsts), read, place, targets=read_targets)
        labelled, unsampled = any(label_lines), tuple(label_lines.keys() - labels)
        return SampleFile(path, len(firsts), read, place, read_labels if labelled else None, unsampled)

    def _are_targets(self, labels: Sequence[str]) -> bool:
        """A regression's real values, and not the numbers of classes."""
        options = self._options
        if options.labels is not None or options.task is not None:
            return options.task == "regress" and options.labels != ()
        numbers = [
            number for number in map(any_number, labels) if number is not None and math.isfinite(number)
        ]
        has_fractions = not all(number.is_integer() for number in numbers)
        return has_fractions and 2 * len(numbers) > len(labels) and 1 in target_sizes(self._graph)

    def _in_common_order(self, table: TableFile, columns: Columns) -> Columns:
        names = list(map(column_words, table.header or ()))
        if (
            self.column_order
            and not self._options.columns
            and all(names.count(x) == 1 for x in self.column_order)
        ):
            values = tuple(map(names.index, self.column_order))
            return replace(columns, values=values, label=None if columns.label in values else columns.label)
        named = {names[i]: i for i in columns.values} if names else {}
        if len(named) != len(columns.values):
            return columns
        if self.column_order is None or self._options.columns:
            if sorted(named) == ["x", "y", "z"] != list(named) and not self._options.columns:
                raise InputError(
                    f"its axes are in the order {','.join(named)}, which may not be the model's",
                    f"Pass --columns x,y,z or --columns {','.join(named)}.",
                )
            self.column_order = tuple(named)
            return columns
        order = self.column_order
        if len(named) == len(order) and any(a != b and a in order for a, b in zip(named, order, strict=True)):
            raise InputError(
                f"its columns are {listed(list(named))}, but the model's other samples have {listed(order)}",
                "Name the columns alike, or list these in the model's order with --columns.",
            )
        return columns


def _windows(tensor: Output, options: SampleOptions) -> dict[int, _Window]:
    """The numbers of columns that the input can take, and what a sample is then."""
    shape, sizes = tensor.shape, without_units(tensor.shape)
    windows = {}
    if len(sizes) == 1:
        windows[1] = _Window(sizes[0], lambda rows: rows.reshape(shape))
    if len(sizes) == 2:
        axis = channel_axis(tensor)
        declared_first = shape[axis] > 1 and math.prod(shape[:axis]) == 1
        if declared_first or sizes[0] < sizes[1]:
            windows[sizes[0]] = _Window(sizes[1], lambda rows: rows.T.reshape(shape))
        if not declared_first:
            windows[sizes[1]] = _Window(sizes[0], lambda rows: rows.reshape(shape))
    return windows | {math.prod(shape): _Window(1, channels_at(tensor, options.channels)[1])}


def _flat_window(tensor: Output, columns: int) -> _Window | None:
    """A flat input does not show a window's length, so only --hop makes a table a recording for it."""
    rows, rest = divmod(math.prod(tensor.shape), columns)
    flat = len(without_units(tensor.shape)) == 1
    return _Window(rows, lambda window: window.reshape(tensor.shape)) if flat and not rest else None


def _misfit(table: TableFile, columns: Columns, tensor: Output, counts: Sequence[int]) -> InputError:
    titles = ", ".join(map(table.title, columns.values[:8])) + (", ..." if len(columns.values) > 8 else "")
    recording = " or ".join(map(str, counts[:-1]))
    flat = columns.values and _flat_window(tensor, len(columns.values))
    return InputError(
        f"it has {len(columns.values)} columns of values ({titles or 'none'}), but input {tensor.name!r} is "
        f"{tensor.type}, which takes {counts[-1]} for a sample in each row"
        + (f", or {recording} for a recording" if recording else ""),
        "Choose the values with --columns, and the label with --label-column."
        + (f" If this is a recording, --hop {flat.rows} cuts it into windows." if flat else ""),
    )


def _decimal_mark(table: TableFile, columns: Columns, rows: Sequence[Sequence[str]]) -> str | None:
    marks = decimal_marks(cells[i] for cells in rows for i in columns.values)
    marks = marks or decimal_marks(cell for cells in rows for cell in cells)
    if not marks and table.separator == ";":
        # Semicolons are there to leave the comma to the decimals.
        marks = {"," for cells in rows for i in columns.values if "," in cells[i]}
    return marks.pop() if len(marks) == 1 else None


def _runs(table: TableFile, columns: Columns) -> Iterator[tuple[int, Row]]:
    """Each row, with its count from 1 among the neighbours that share its label and source."""
    keys = columns.sources if columns.label is None else (columns.label, *columns.sources)
    run, previous = 0, None
    for line, cells in table.rows():
        key = [folded_label(cells[i]) for i in keys] if cells else None
        run, previous = run + 1 if key == previous else 1, key
        if cells:
            yield run, (line, cells)


def _ends_window(run: int, rows: int, hop: int) -> bool:
    return run >= rows and (run - rows) % hop == 0


def _target(line: int, cell: str, mark: str | None) -> float:
    try:
        return read_number(cell, mark) if cell else math.nan
    except InputError as error:
        raise InputError(f"line {line}, the label: {error.message}", "Correct or remove that row.") from None


def _values(table: TableFile, columns: Columns, row: Row, mark: str | None) -> list[float]:
    line, cells = row
    values = []
    for column in columns.values:
        try:
            values.append(read_number(cells[column], mark))
            if not math.isfinite(values[-1]):
                raise InputError("the value is NaN or infinity", "Correct or remove that row.")
        except InputError as error:
            where = f"line {line}, column {table.title(column)}"
            raise InputError(f"{where}: {error.message}", error.remedy) from None
    return values
