"""Named arrays in .npy, .npz and Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet

from workbench.exceptions import BadInput
from workbench.files import read_numpy
from workbench.formats import Array

SUFFIXES = (".npy", ".npz", ".parquet")


def read_arrays(path: Path, needed: Sequence[str]) -> dict[str, Array]:
    """By name in lower case. The columns of a plain matrix are `needed`, in that order."""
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
    elif stored.ndim == 2 and stored.shape[1] == len(needed):
        named = dict(zip(needed, stored.T, strict=True))
    else:
        raise BadInput(f"its shape is {stored.shape}, not a column for each of {', '.join(needed)}")

    arrays = {name.strip().lower(): values for name, values in named.items()}
    if missing := [name for name in needed if name not in arrays]:
        raise BadInput(f"it has no {missing[0]}, only {', '.join(named)}")
    return arrays
