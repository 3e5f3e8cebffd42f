"""Reading NumPy's files, and writing so that a crash or a full disk leaves the old file whole."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from workbench.exceptions import BadInput

_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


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
    # The bits count too, since root has access to a file that was marked read-only.
    if target.exists() and not (target.stat().st_mode & _WRITE_BITS and os.access(target, os.W_OK)):
        raise BadInput(f"Cannot write {path}: it is read-only.")
    if not os.access(target.parent, os.W_OK):
        raise BadInput(f"Cannot write {path}: the folder {target.parent} is read-only.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once the block has ended without error."""
    target = check_writable(path)
    with _draft_beside(target) as draft:
        with _filling(draft, target) as file:
            yield file
        draft.replace(target)


def replace_all(contents: Mapping[Path, bytes]) -> None:
    """Replace all of these files, or none. No file is touched until every new one is on disk."""
    targets = {check_writable(path): content for path, content in contents.items()}
    with ExitStack() as drafts, ExitStack() as undo:

        def drafted(target: Path, content: bytes) -> Path:
            draft = drafts.enter_context(_draft_beside(target))
            with _filling(draft, target) as file:
                file.write(content)
            return draft

        swaps = [(x, drafted(x, new), drafted(x, x.read_bytes())) for x, new in targets.items()]
        for target, new, old in swaps:
            new.replace(target)
            undo.callback(old.replace, target)
        undo.pop_all()


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".workbench-{secrets.token_hex(4)}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _filling(draft: Path, target: Path) -> Iterator[BinaryIO]:
    with draft.open("xb") as file:
        if target.exists():
            _keep_owner(draft, target)
            shutil.copymode(target, draft)
        yield file
        file.flush()
        os.fsync(file.fileno())


def _keep_owner(draft: Path, target: Path) -> None:
    new, old = ((each.st_uid, each.st_gid) for each in (draft.stat(), target.stat()))
    try:
        if new != old:  # never on Windows, which has no chown
            os.chown(draft, *old)
    except PermissionError:
        raise BadInput(
            f"Cannot write {target}: replacing it would change its owner or group."
        ) from None
