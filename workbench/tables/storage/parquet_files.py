"""Parquet, with the file's description in its metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

_KEY = b"workbench"


def write(file: BinaryIO, table: pa.Table, about: Mapping[str, Any]) -> None:
    # A dictionary of floats would merge NaNs that differ in their bits.
    not_floats = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    described = table.replace_schema_metadata({_KEY: json.dumps(about)})
    pyarrow.parquet.write_table(
        described, file, use_dictionary=not_floats, compression="zstd", write_page_checksum=True
    )


def read(path: Path) -> tuple[pa.Table, dict[str, Any] | None]:
    table = pyarrow.parquet.ParquetFile(path, page_checksum_verification=True).read()
    return table, json.loads((table.schema.metadata or {}).get(_KEY, b"null"))
