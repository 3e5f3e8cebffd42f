"""Reading NumPy's files, and writing so that a crash or a full disk leaves the old file whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from workbench.exceptions import BadInput


def read_numpy(path: Path) -> Any:
    """The array of a .npy file, or the named ones of a .npz file. No code is run."""
    try:
        with path.open("rb") as file:
            stored = np.load(file)
            return stored if isinstance(stored, np.ndarray) else dict(stored)
    except Exception as error:  # damage shows as a fault of zip, zlib or Python's own parser
        raise BadInput(f"NumPy cannot read {path.name}: {error}") from error


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that writing to `path` would replace, links followed."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise BadInput(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise BadInput(f"Cannot write {path}: it is not a regular file.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once the block has ended without error."""
    target = check_writable(path)
    draft = target.with_name(f".workbench-{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
