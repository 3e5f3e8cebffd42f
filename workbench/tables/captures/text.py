"""Columns of numbers in delimited text, as programs print them and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import FLOAT64, Array, FloatFormat, Format, store
from workbench.formats.patterns import read_pattern
from workbench.formats.printed import nearest_floats

_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 100
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# A typeset minus sign, and the infinity of JavaScript's toLocaleString.
_SYMBOLS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf", ",": "."})
_MICROSOFT_NAN = re.compile(r"nan\(\w*\)", re.IGNORECASE)
_NUMBER = re.compile(r"\s*\W?([.,]?\d[\w.,+-]*|inf\w*|nan\S*)\s*", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A")


class Cells(NamedTuple):
    """The text of each column, by its heading in lower case, in the file's order."""

    columns: dict[str, list[str]]
    lines: list[int]

    def take(self, rows: Sequence[int]) -> "Cells":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return Cells(columns, [self.lines[row] for row in rows])


class _Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]


def read_cells(path: Path, needed: Sequence[str], optional: Sequence[str]) -> Cells:
    """The last of `needed` is the result's heading."""
    # Only a title or a note can have letters outside ASCII, so a wrong one does no harm.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        top = list(islice(file, _MOST_TITLE_LINES))
        header = _find_header(top, needed)
        headings = header.headings
        wanted = {name: n for n, name in enumerate(headings) if name in (*needed, *optional)}
        if repeated := [name for name in wanted if headings.count(name) > 1]:
            raise BadInput(f"there are two columns named {repeated[0]}")
        pick, result = itemgetter(*wanted.values()), wanted[needed[-1]]
        picked: list[str] = []
        lines = []
        for line, row in _rows(chain(top[header.line :], file), header):
            cell = row[result].strip()
            if cell.lower() != needed[-1] if cell else "".join(row).strip():  # no header, nor blank
                lines.append(line)
                picked += pick(row)
    columns = (list(map(str.strip, picked[n :: len(wanted)])) for n in range(len(wanted)))
    return Cells(dict(zip(wanted, columns, strict=True)), lines)


def _rows(lines: Iterator[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Each row that is no comment, with its line and a cell for each heading."""
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line, width = header.line, len(header.headings)
    try:
        for row in reader:
            line = header.line + reader.line_num
            if row and not (row[0].startswith(("#", "```")) and _is_comment(row, width)):
                yield line, row if len(row) == width else _fitted(row, width, line)
    except csv.Error as error:
        raise BadInput(f"line {line + 1} has a stray quotation mark: {error}") from None


def _is_comment(row: list[str], width: int) -> bool:
    """A label such as #1, or a spreadsheet's #NUM!, begins a row too."""
    has_numbers = len(row) == width and any(map(_NUMBER.fullmatch, row[1:]))
    return not (has_numbers or _SPREADSHEET_ERROR.fullmatch(row[0]))


def _fitted(row: list[str], width: int, line: int) -> list[str]:
    if "".join(row[width:]).strip():
        raise BadInput(
            f"line {line} has {len(row)} cells under {width} headings; with decimal commas, "
            "separate the cells by semicolons"
        )
    return row + [""] * (width - len(row))


def _find_header(lines: Sequence[str], needed: Sequence[str]) -> _Header:
    def split(line: str, delimiter: str) -> list[str]:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [each.strip().lower() for each in row]

    def heads_numbers(header: _Header) -> bool:  # for a title may have the same words
        below = split(next(filter(str.strip, lines[header.line :]), ""), header.delimiter)
        return bool(_NUMBER.fullmatch("".join(below[header.headings.index(needed[-1]) :][:1])))

    candidates = [
        _Header(number, delimiter, headings)
        for number, line in enumerate(lines, start=1)
        for delimiter in _DELIMITERS
        if set(needed) <= set(headings := split(line.lstrip("# "), delimiter))
    ]
    if not candidates:
        raise BadInput(
            f"no line of UTF-8 text near its top names the columns {', '.join(needed)}; "
            "give other names with columns= (--columns)"
        )
    # Only headers that follow one another compete, so that no row is passed over.
    last = next((n for n, x in enumerate(lines, 1) if n > candidates[0].line and _is_row(x)), 0)
    return max((x for x in candidates if not last or x.line < last), key=heads_numbers)


def _is_row(line: str) -> bool:
    are_numbers = [bool(_NUMBER.fullmatch(each)) for each in re.split(r'[,;|"\s]', line)]
    return are_numbers[0] or sum(are_numbers) > 1


def check_numbers(cells: Cells, names: Sequence[str]) -> None:
    for name in names:
        if "" in (column := cells.columns[name]):
            raise BadInput(f"line {cells.lines[column.index('')]} has no {name}")
    everything = "".join("".join(cells.columns[name]) for name in names)
    if "," not in everything:
        return
    with_commas = [
        (line, cell)
        for name in names
        for line, cell in zip(cells.lines, cells.columns[name], strict=True)
        if "," in cell
    ]
    if "." in everything or all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in with_commas):
        line, cell = with_commas[0]
        raise BadInput(
            f"the comma in {cell} on line {line} may be a decimal mark or may mark thousands; "
            "save the numbers with decimal points and no grouping"
        )


def plain(column: list[str]) -> list[str]:
    """The numbers as Python spells them."""
    if (everything := "".join(column)).isascii() and not any(x in everything for x in ",("):
        return column
    return [_MICROSOFT_NAN.sub("nan", cell.translate(_SYMBOLS)) for cell in column]


def patterns(cells: Cells, name: str, target: Format) -> Array:
    """A column of bit patterns in hex."""
    stored = np.empty(len(cells.lines), target.unsigned)
    for row, cell in enumerate(cells.columns[name]):
        try:
            stored[row] = read_pattern(cell, target)
        except BadInput as error:
            raise BadInput(f"line {cells.lines[row]}, {name}: {error}") from None
    return stored.view(target.dtype)


def numbers(cells: Cells, name: str, target: Format) -> Array:
    """A column, rounded once to `target`."""
    column = plain(cells.columns[name])
    stored, unsure = np.empty(len(column), target.dtype), np.ones(len(column), bool)
    if isinstance(target, FloatFormat):
        wide = nearest_floats(column)
        stored[:], unsure = store(wide, target), np.isnan(wide)
        unsure[unsure] = [column[row].lower() != "nan" for row in np.flatnonzero(unsure)]
        if target != FLOAT64:  # rounding twice goes wrong only by way of a midpoint
            with np.errstate(over="ignore"):
                below, above = (store(np.nextafter(wide, x), target) for x in (-np.inf, np.inf))
            unsure |= (below != above) & ~np.isnan(wide)
    for row in np.flatnonzero(unsure):
        try:
            if isinstance(target, FloatFormat) and re.fullmatch(r"0[xX][\da-fA-F]+", column[row]):
                raise BadInput(
                    f"{column[row]} may be a bit pattern; if so, pass bits=True (--bits), "
                    "or else write floats as in 0x1.8p+1"
                )
            stored[row] = store(column[row], target)
        except BadInput as error:
            raise BadInput(f"line {cells.lines[row]}, {name}: {error}") from None
    return stored
