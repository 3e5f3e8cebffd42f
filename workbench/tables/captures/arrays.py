"""Named arrays in .npy, .npz and Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet

from workbench.exceptions import BadInput
from workbench.files import read_numpy
from workbench.formats import FORMATS, Array, Format

SUFFIXES = (".npy", ".npz", ".parquet")


def read_arrays(path: Path, layouts: Sequence[Sequence[str]]) -> dict[str, Array]:
    """By name in lower case. The columns of a plain matrix are named by the layout of its width."""
    needed = max(layouts, key=len)
    if path.suffix.lower() == ".parquet":
        table = pyarrow.parquet.ParquetFile(path).read()
        # pandas saves a NumPy float's NaN as a missing value. Any other is just missing.
        described = (table.schema.pandas_metadata or {}).get("columns", [])
        floats = [each["name"] for each in described if each["numpy_type"].startswith("float")]
        for name in table.column_names:
            if name.strip().lower() in needed and table[name].null_count and name not in floats:
                raise BadInput(f"row {table[name].is_null().index(True).as_py()} has no {name}")
        named = {name: table[name].to_numpy() for name in table.column_names}
    elif isinstance(stored := read_numpy(path), dict):
        named = stored
    elif stored.dtype.names:
        named = {name: stored[name] for name in stored.dtype.names}
    elif fitting := [each for each in layouts if stored.shape[1:] == (len(each),)]:
        named = dict(zip(fitting[0], stored.T, strict=True))
    else:
        raise BadInput(f"its shape is {stored.shape}, not a column for each of {', '.join(needed)}")

    arrays: dict[str, Array] = {}
    for heading, values in named.items():
        if (name := heading.strip().lower()) in arrays and name in needed:
            raise BadInput(f"there are two columns named {name}")
        arrays[name] = np.asarray(values)
    return arrays


def typed(values: Array, name: str, stated: Format | None) -> Array:
    """NumPy saves the formats of ml_dtypes as raw bytes. Only bfloat16 has two of them."""
    if values.dtype.type is not np.void:
        return values
    if values.itemsize == 2:
        return values.view(FORMATS["bfloat16"].dtype)
    if stated and stated.dtype.itemsize == values.itemsize:
        return values.view(stated.dtype)
    raise BadInput(
        f"{name} holds raw values of {8 * values.itemsize} bits; name their format with "
        "dtype= or out_dtype= (--dtype or --out-dtype)"
    )
