"""A sweep's findings so far, on disk, so that it can go on after a kill."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from workbench.exceptions import BadInput
from workbench.files import check_writable, read_numpy, replacing
from workbench.formulas import Formula
from workbench.sampling import Sampled, batch_at
from workbench.sweeps.surveying import Findings, Surveyor

_FORMAT_VERSION = 1
_SECONDS_BETWEEN_SAVES = 1.0


def behaviour(surveyor: Surveyor) -> str:
    """A digest of the kernels' sources and some results: a kernel can change and keep its name."""
    sample = Sampled(surveyor.spans, 1024, 1024, 0, surveyor.call.op)
    results = surveyor.run(batch_at(sample.spans, sample.draw(0, sample.count)).inputs)
    sources = repr(_text_of([surveyor.backend, surveyor.kernels()])).encode()
    return hashlib.sha256(b"".join([sources, *(each.tobytes() for each in results)])).hexdigest()


def _text_of(thing: Any) -> Any:
    """What a kernel or a callable says, without where it says it."""
    if isinstance(thing, list | tuple):
        return list(map(_text_of, thing))
    if isinstance(thing, FunctionType):
        return _text_of([thing.__code__, thing.__defaults__])
    if isinstance(thing, CodeType):
        return _text_of([thing.co_code, thing.co_names, thing.co_consts])
    if isinstance(thing, Formula):
        return _text_of(thing.function)
    return thing if isinstance(thing, str | bytes | int | float) else getattr(thing, "source", None)


class _OtherSweep(BadInput):
    pass


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], identity: Mapping[str, Any]) -> None:
        self.path = check_writable(path)
        self.identity = json.loads(json.dumps({"format_version": _FORMAT_VERSION, **identity}))
        self._saved_at = time.monotonic()

    def restore(self, found: Sequence[Findings]) -> int:
        """Fill in `found`, and return how many batches it holds."""
        if not self.path.exists():
            return 0
        try:
            stored = read_numpy(self.path)
            identity, done = json.loads(stored["identity"].item()), int(stored["done"])
            self._check(identity)
            for key, record, name in _fields(found):
                setattr(record, name, stored[key][()])
            return done
        except _OtherSweep:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise BadInput(
                f"{self.path} is not a sweep's checkpoint; name another file."
            ) from error

    def _check(self, identity: Mapping[str, Any]) -> None:
        for name, value in self.identity.items():
            if identity.get(name) != value:
                raise _OtherSweep(
                    f"The checkpoint {self.path} is of another sweep: {name} was "
                    f"{identity.get(name)}, and is now {value}. Delete it, or name another file."
                )

    def save_if_due(self, found: Sequence[Findings], done: int, *, is_last: bool) -> None:
        if is_last or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            arrays = {key: getattr(record, name) for key, record, name in _fields(found)}
            with replacing(self.path) as file:
                np.savez(file, identity=json.dumps(self.identity), done=done, **arrays)
            self._saved_at = time.monotonic()


def _fields(found: Sequence[Findings]) -> Iterator[tuple[str, Any, str]]:
    for n, (tally, edges) in enumerate(found):
        for part, record in {"tally": tally, **edges}.items():
            yield from ((f"{n}.{part}.{name}", record, name) for name in vars(record))
