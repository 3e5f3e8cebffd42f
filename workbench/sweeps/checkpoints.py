"""A sweep's findings so far, on disk, so that it can go on after a kill.

Old findings must not stand for changed code. A user's kernel may call anything, even another
program, so it is run again on the finished batches, and must return the same bits.
"""

import hashlib
import json
import os
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from workbench.backends.catalogue import as_list
from workbench.exceptions import BadInput
from workbench.files import check_writable, read_numpy, replacing
from workbench.formats import Array
from workbench.references import find_reference
from workbench.sweeps.batches import Measurer
from workbench.sweeps.code_digests import OWN_CODE, code_digest
from workbench.sweeps.findings import Findings
from workbench.sweeps.sampling import Batch, Blocks, Plan, Sampled, batch_at
from workbench.sweeps.workers import Workers

_FORMAT_VERSION = 2
_SECONDS_BETWEEN_SAVES = 1.0
_this_thread = threading.local()


def behaviour(measurer: Measurer) -> dict[str, str]:
    """Digests of the code that finds the truth, and of some references and results."""
    call, sample = measurer.call, Sampled(measurer.spans, 1024, 1024, 0, measurer.call.op)
    definition = code_digest(call.op) if call.op.scope is not None else OWN_CODE
    inputs = batch_at(sample.spans, sample.draw(0, sample.count)).inputs
    return {
        "the workbench's digest": OWN_CODE,
        "the op's digest": definition,
        "the references' digest": _digest([find_reference(call, inputs)]).hex(),
        "the kernels' digest": _digest(measurer.run(inputs)).hex(),
    }


def _runs_users_code(measurer: Measurer) -> bool:
    given = [*as_list(measurer.backend), *as_list(measurer.kernel)]
    return measurer.call.op.scope is not None or not all(isinstance(x, str | None) for x in given)


def _digest(results: Sequence[Array]) -> bytes:
    total = hashlib.sha256()
    for each in results:
        total.update(np.ascontiguousarray(each).view(np.uint8).data)
    return total.digest()[:16]


class _Witnessed(list[Findings]):
    digest: bytes  # of every result that the findings rest on


@dataclass(frozen=True)
class _Witness(Measurer):
    is_replay: bool  # which runs the kernels, and scores nothing

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = super().run(inputs)
        _this_thread.digests.append(_digest(results))
        return results

    def survey(self, batch: Batch | Blocks) -> _Witnessed:
        _this_thread.digests = []
        found = _Witnessed(self._replay(batch) if self.is_replay else super().survey(batch))
        found.digest = _digest([np.frombuffer(each, np.uint8) for each in _this_thread.digests])
        return found

    def _replay(self, batch: Batch | Blocks) -> list[Findings]:
        if isinstance(batch, Blocks):
            for strip in self.strips(batch):
                self.run([batch.inputs_in(strip)])
        elif len(batch.bins):
            self.run(batch.inputs)
        self.following(batch)
        return []


def _witnessed(team: Workers, *, is_replay: bool) -> Workers:
    given = {each.name: getattr(team.measurer, each.name) for each in fields(Measurer)}
    return replace(team, measurer=_Witness(**given, is_replay=is_replay))


class _OtherSweep(BadInput):
    pass


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], identity: Mapping[str, Any]) -> None:
        self.path = check_writable(path)
        self.identity = json.loads(json.dumps({"format_version": _FORMAT_VERSION, **identity}))
        self.restored = 0  # how many batches the file held
        self._digests = list[bytes]()
        self._saved_at = time.monotonic()

    def survey(
        self, team: Workers, plan: Plan, found: Sequence[Findings]
    ) -> Generator[list[Findings], None, None]:
        """Fill in `found` from the file, and give each batch's findings to be merged into it.

        Those of a batch that the file held are an empty list.
        """
        self._restore(found)
        finished = range(self.restored)
        if _runs_users_code(team.measurer):
            with closing(_witnessed(team, is_replay=True).survey(plan.batch, finished)) as replays:
                for n, replay in enumerate(replays):
                    if [getattr(replay, "digest", None)] != self._digests[n : n + 1]:
                        raise self._refusal("a kernel's results have changed")
                    yield replay
            team = _witnessed(team, is_replay=False)
        else:
            yield from ([] for _ in finished)
        with closing(team.survey(plan.batch, range(self.restored, len(plan)))) as batches:
            for done, later in enumerate(batches, self.restored + 1):
                yield later
                self._digests += [later.digest] if isinstance(later, _Witnessed) else []
                if done == len(plan) or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                    self._save(found, done)

    def _restore(self, found: Sequence[Findings]) -> None:
        if not self.path.exists():
            return
        try:
            stored = read_numpy(self.path)
            self._check(json.loads(stored["identity"].item()))
            for key, record, name in _fields(found):
                setattr(record, name, stored[key][()])
            self.restored, self._digests = int(stored["done"]), list(map(bytes, stored["digests"]))
        except _OtherSweep:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise BadInput(
                f"{self.path} is not a sweep's checkpoint; name another file."
            ) from error

    def _check(self, identity: Mapping[str, Any]) -> None:
        for name, value in self.identity.items():
            if identity.get(name) != value:
                raise self._refusal(f"{name} was {identity.get(name)}, and is now {value}")

    def _refusal(self, cause: str) -> _OtherSweep:
        return _OtherSweep(
            f"The checkpoint {self.path} is of another sweep: {cause}. "
            "Delete it, or name another file."
        )

    def _save(self, found: Sequence[Findings], done: int) -> None:
        arrays = {key: getattr(record, name) for key, record, name in _fields(found)}
        arrays["digests"] = np.array(self._digests, "V16")
        with replacing(self.path) as file:
            np.savez(file, identity=json.dumps(self.identity), done=done, **arrays)
        self._saved_at = time.monotonic()


def _fields(found: Sequence[Findings]) -> Iterator[tuple[str, Any, str]]:
    for n, (tally, edges) in enumerate(found):
        for part, record in {"tally": tally, **edges}.items():
            yield from ((f"{n}.{part}.{name}", record, name) for name in vars(record))
