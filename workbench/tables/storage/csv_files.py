"""CSV that pandas and spreadsheets open as it is, and that still keeps every bit."""

import csv
import json
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from workbench.exceptions import BadInput
from workbench.tables.storage.columns import value_type

# The last column. Its first cell describes the file; with no rows, its heading does.
ABOUT = "saved_with"
# Text cannot show a NaN's sign or payload, so a column with such NaNs gets a companion.
_NAN_BITS = "{}:nan_bits"
_PLAIN_NAN = np.float64(np.nan).view(np.uint64)
# A spreadsheet would run text that begins with one of these. An apostrophe keeps it text.
_FORMULA_START = r"^(\s*[=+\-@]|['\t\r])"
_TEXTS = pa.string(), pa.large_string(), pa.null()
_LABELS = pa.dictionary(pa.int32(), pa.string())  # text, which mostly repeats
_BLOCK_BYTES, _BLOCKS_JOINED, _STREAMED_BYTES = 2**21, 64, 2**30
_ROWS_AT_ONCE, _BATCHES_AT_ONCE = 2**15, 16


def write(file: BinaryIO, table: pa.Table, about: Mapping[str, Any]) -> None:
    if ABOUT in table.column_names:
        raise BadInput(f"The column name {ABOUT} is reserved; rename that column.")
    types = {field.name: str(value_type(field.type)) for field in table.schema}
    description = json.dumps({**about, "types": types, "rows": len(table)})
    table = _with_nan_bits(table)
    headings = [*table.column_names, ABOUT if len(table) else f"{ABOUT} {description}"]
    file.write(",".join(_text_cells(pa.array(headings)).to_pylist()).encode() + b"\n")
    batches = [each for each in table.to_batches(_ROWS_AT_ONCE) if len(each)]
    last_cells = [_text_cells(pa.array([description]))[0].as_py(), *[""] * len(batches)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for start in range(0, len(batches), _BATCHES_AT_ONCE):
            some = slice(start, start + _BATCHES_AT_ONCE)
            file.writelines(pool.map(_lines, batches[some], last_cells[some]))


def _lines(batch: pa.RecordBatch, last_cell: str) -> pa.Buffer:
    """`last_cell` ends the first line, and an empty one each of the others."""
    endings = pa.concat_arrays([pa.array([last_cell + "\n"]), pa.repeat("\n", len(batch) - 1)])
    cells = list[pa.Array | pa.Scalar]()
    for is_constant, columns in groupby(batch.columns, _is_one_label):
        if is_constant:  # as most labels are, so they are written once
            cells.append(pa.scalar(",".join(_label_cell(x[0].as_py()) for x in columns)))
        else:
            cells += map(_cells, columns)
    lines = pc.binary_join_element_wise(*cells, endings, ",", null_handling="replace")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _is_one_label(column: pa.Array) -> bool:
    is_label = pa.types.is_dictionary(column.type) and not column.null_count
    return is_label and np.ptp(column.indices.to_numpy()) == 0


@lru_cache(maxsize=256, typed=True)
def _label_cell(label: Any) -> str:
    return _cells(pa.array([label]))[0].as_py()


def _with_nan_bits(table: pa.Table) -> pa.Table:
    for name in [field.name for field in table.schema if field.type == pa.float64()]:
        values = table[name].fill_null(0.0).to_numpy()
        bits = values.view(np.uint64)
        if (is_odd := np.isnan(values) & (bits != _PLAIN_NAN)).any():
            codes = np.zeros(len(bits), np.int32)
            distinct, codes[is_odd] = np.unique(bits[is_odd], return_inverse=True)
            text = pa.DictionaryArray.from_arrays(codes, list(map(hex, distinct)), mask=~is_odd)
            table = table.append_column(_NAN_BITS.format(name), text)
    return table


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        if len(column.dictionary) > len(column):
            return _cells(column.dictionary_decode())
        return _cells(column.dictionary).take(column.indices)
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_floating(column.type):
        return _float_cells(column.cast(pa.float64()))
    text = column.cast(pa.string())
    return text if pa.types.is_integer(column.type) else _text_cells(text)


def _float_cells(column: pa.Array) -> pa.Array:
    """JSON's numbers are the shortest that read back, and 1.0 does not look like an integer."""
    values = column.to_numpy(zero_copy_only=False)
    listed = pa.array([orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]], pa.string())
    text = pc.split_pattern(listed, ",").values
    if (is_finite := np.isfinite(values)).all():
        return text
    others = pa.array(~is_finite)
    return pc.replace_with_mask(text, others, column.filter(others).cast(pa.string()))


def _text_cells(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, _FORMULA_START, r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'^$|[",;\t\r\n]'), quoted, text)


def read(path: Path) -> tuple[pa.Table, dict[str, Any] | None]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        headings = next(csv.reader(file), [])
    found = [each for each in headings if each.partition(" ")[0] == ABOUT]
    if not found:
        return pa.table({}), None
    with pyarrow.csv.open_csv(path, **_options({found[0]: pa.string()})) as batches:
        cells = (each.as_py() for batch in batches for each in batch[0].drop_null())
        if not (description := next(filter(None, cells), found[0][len(ABOUT) :])):
            return pa.table({}), None
    spellings = {each.removeprefix("'"): each for each in headings}
    types = {x: pa.type_for_alias(y) for x, y in read_description(description)["types"].items()}
    wanted = {spellings[x]: _LABELS if each in _TEXTS else each for x, each in types.items()}
    wanted |= {x: pa.uint64() for x in map(_NAN_BITS.format, wanted) if x in headings}
    cells = _read_cells(path, wanted or {found[0]: pa.string()})
    about = read_description(description, len(cells))
    return pa.table({name: _values(cells, spellings[name]) for name in types}), about


def _read_cells(path: Path, types: Mapping[str, pa.DataType]) -> pa.Table:
    """Arrow reads a whole file in threads, but needs a third more memory than for a stream."""
    if path.stat().st_size < _STREAMED_BYTES:
        return pyarrow.csv.read_csv(path, **_options(types))
    with pyarrow.csv.open_csv(path, **_options(types)) as batches:
        # Columns in a few large pieces can each be given back to the system once converted.
        groups = iter(lambda: list(islice(batches, _BLOCKS_JOINED)), [])
        parts = (pa.Table.from_batches(each).combine_chunks() for each in groups)
        return pa.concat_tables([batches.schema.empty_table(), *parts])


def _options(types: Mapping[str, pa.DataType]) -> dict[str, Any]:
    return {
        "read_options": pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES),
        "parse_options": pyarrow.csv.ParseOptions(newlines_in_values=True),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    }


def read_description(text: str, rows: float = math.inf) -> Any:
    """That of a file with this many rows. CSV that ends after any line would look whole."""
    try:
        about = json.loads(text)
    except ValueError:
        raise BadInput(f"its description in the column {ABOUT} is damaged") from None
    match about:
        case {"rows": int(saved)} if rows < saved:
            raise BadInput(f"it is cut short, with {rows:,} of the {saved:,} rows that were saved")
    return about


def _values(cells: pa.Table, name: str) -> Any:
    if (values := cells[name]).type == _LABELS:
        return pa.chunked_array(map(_unguarded, values.chunks), _LABELS)
    if _NAN_BITS.format(name) in cells.column_names:
        nans = cells[_NAN_BITS.format(name)].combine_chunks().view(pa.float64())
        values = pc.if_else(pc.and_(nans.is_valid(), pc.is_nan(values)), nans, values)
    return values


def _unguarded(labels: pa.DictionaryArray) -> pa.DictionaryArray:
    if not pc.starts_with(labels.dictionary, "'").true_count:
        return labels
    texts = pc.replace_substring_regex(labels.dictionary, "^'", "").dictionary_encode()
    if len(texts.dictionary) < len(texts):  # a spreadsheet dropped some of the apostrophes
        return texts.take(labels.indices)
    return pa.DictionaryArray.from_arrays(labels.indices, texts.dictionary, safe=False)
