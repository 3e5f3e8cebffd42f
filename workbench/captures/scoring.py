"""`score_file`."""

import csv
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from workbench.captures import arrays, text
from workbench.captures.digits import short_inputs, short_results
from workbench.exceptions import BadInput
from workbench.formats import FloatFormat
from workbench.measurement import score
from workbench.ops import INPUT_NAMES, find_op, make_call, merge_attrs

# A table that wb.save wrote says what it is in these columns.
_LABELS = ("dtype", "out_dtype", "attrs")
LARGEST_FILE = 2 * 2**30


def score_file(op: str, path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """`score` the columns `x`, `y` and `result` of a CSV, TSV, .npy, .npz or Parquet file.

    Text is taken as float32 unless `dtype` says otherwise. If it has too few digits to tell floats
    apart, there is a warning, and the column `too_few_digits` marks the errors that may be its.
    """
    source, needed = Path(path).expanduser(), [*INPUT_NAMES[: find_op(op).arity], "result"]
    if not source.is_file():
        raise BadInput(f"There is no file {path}.")
    if source.stat().st_size > LARGEST_FILE:
        raise BadInput(f"{path} is over the limit of 2 GiB; split it, or pass arrays to score.")
    options = {name: value for name, value in options.items() if value is not None}
    try:
        if source.suffix.lower() not in arrays.SUFFIXES:
            return _score_text(op, text.read_cells(source, needed, _LABELS), needed, options)
        columns = arrays.read_arrays(source, needed)
        *inputs, result = (columns[name] for name in needed)
        return score(op, *inputs, result=result, **_with_labels(options, columns))
    except (ValueError, KeyError, OSError, csv.Error, ArrowException) as error:
        raise BadInput(f"Cannot score {path}: {str(error).rstrip('.')}.") from error


def _with_labels(options: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """The options, and the file's own labels for those that were left out."""
    own: dict[str, str] = {}
    for name in _LABELS:
        if name in columns and not options.get(name) and not _is_overruled(name, options, columns):
            if len(values := sorted(set(map(str, columns[name])))) > 1:
                raise BadInput(f"it mixes {name} {values[0]} and {values[1]}")
            own |= {name: values[0]} if values else {}
    return {**options, **own}


def _is_overruled(name: str, options: Mapping[str, Any], columns: Mapping[str, Any]) -> bool:
    """An out_dtype that only repeats the file's dtype gives way to the user's."""
    is_repeat = name == "out_dtype" and np.array_equal(columns[name], columns.get("dtype", ()))
    return is_repeat and "dtype" in options


def _score_text(
    op: str, cells: text.Cells, needed: Sequence[str], options: Mapping[str, Any]
) -> pd.DataFrame:
    if not cells.lines:
        raise BadInput("it has no rows")
    options = {"dtype": "float32", **_with_labels(options, cells.columns)}
    attrs = merge_attrs(options.get("attrs"), {})
    call = make_call(find_op(op), options["dtype"], options.get("out_dtype"), attrs)
    formats = (*call.formats, call.out_format)
    *inputs, result = (text.numbers(cells, *pair) for pair in zip(needed, formats, strict=True))
    table = score(op, *inputs, result=result, **options)
    if not isinstance(call.out_format, FloatFormat):
        return table
    short = {"result": short_results(table, cells.columns["result"], call.out_format)}
    for position, name in enumerate(needed[:-1] if call.op.kind.is_plain else ()):
        short[name] = short_inputs(table, cells.columns[name], position, call, inputs)
    if not (names := [name for name in short if short[name].any()]):
        return table
    is_short, row = np.any(list(short.values()), axis=0), int(short[names[0]].argmax())
    warnings.warn(
        f"In {is_short.sum()} row(s), numbers such as the {names[0]} "
        f"{cells.columns[names[0]][row]} on line {cells.lines[row]} have too few digits to "
        f"identify a {formats[needed.index(names[0])]}, so their errors may not be the kernel's. "
        "Capture them again with all their digits, or as hex floats.",
        stacklevel=3,
    )
    return table.assign(too_few_digits=is_short)
