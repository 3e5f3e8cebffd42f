"""`score_file`."""

import csv
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import ArrowException

from workbench.captures import arrays, text
from workbench.captures.digits import lost_digits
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
    except (ValueError, OSError, csv.Error, ArrowException) as error:
        raise BadInput(f"Cannot score {path}: {str(error).rstrip('.')}.") from error


def _with_labels(options: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """The options, and the file's own labels for those that were left out."""
    own: dict[str, str] = {}
    for name in _LABELS if "dtype" not in options else ("attrs",):
        if name in columns and not options.get(name):
            if len(values := sorted(set(map(str, columns[name])))) > 1:
                raise BadInput(f"it mixes {name} {values[0]} and {values[1]}")
            own |= {name: values[0]} if values else {}
    return {**options, **own}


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
    if isinstance(call.out_format, FloatFormat):
        is_short = lost_digits(table, cells.columns["result"], call.out_format)
        if is_short.any():
            row = int(is_short.argmax())
            warnings.warn(
                f"{is_short.sum()} result(s), such as {cells.columns['result'][row]} on line "
                f"{cells.lines[row]}, have too few digits to identify a {call.out_format}, so "
                "their errors may not be the kernel's. Capture them again with all their digits, "
                "or as hex floats.",
                stacklevel=3,
            )
            return table.assign(too_few_digits=is_short)
    return table
