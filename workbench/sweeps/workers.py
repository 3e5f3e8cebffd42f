"""Spreading batches over threads or a Dask cluster. Their findings come back in order."""

import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from workbench.exceptions import BadInput, DeviceError
from workbench.interruption import heed
from workbench.sweeps.batches import Measurer
from workbench.sweeps.findings import Findings
from workbench.sweeps.sampling import Batch, Blocks

if TYPE_CHECKING:
    from distributed import Client

WorkersLike: TypeAlias = "int | Client | None"  # a number of threads, or a cluster
T = TypeVar("T")
_IDLE: dict[tuple[int, int], tuple[Executor, threading.Event]] = {}


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int
    measurer: Measurer
    machine: Mapping[str, Any]  # of the workers, which need not be this process's

    def survey(
        self, make: Callable[[T], Batch | Blocks], keys: Iterable[T]
    ) -> Generator[list[Findings], None, None]:
        """The findings of `make(key)` for each key. Only a few batches are under way at once."""
        pending: deque[Future[Any]] = deque()
        try:
            for key in keys:
                pending.append(self.executor.submit(_survey, self.measurer, make, key))
                if len(pending) > 8 * self.count:
                    yield self._checked(*pending.popleft().result())
            while pending:
                yield self._checked(*pending.popleft().result())
        finally:
            for future in pending:
                future.cancel()

    def _checked(self, host: str, machine: Mapping[str, Any], found: T) -> T:
        if machine != self.machine:
            raise DeviceError(
                f"A worker on {host} has {describe(machine)}, but another has "
                f"{describe(self.machine)}. One sweep needs workers that are all alike."
            )
        return found


def _survey(measurer: Measurer, make: Callable[[T], Batch | Blocks], key: T) -> tuple[Any, ...]:
    return socket.gethostname(), measurer.machine(), measurer.survey(make(key))


def describe(machine: Mapping[str, Any]) -> str:
    devices = (f"{each['backend']} on {each['device']}" for each in machine["labels"])
    return f"the processor {machine['processor']} and {', '.join(dict.fromkeys(devices))}"


@contextmanager
def hired(workers: Any, measurer: Measurer) -> Iterator[Workers]:
    """`workers` is a number of threads, None for one per core, or a Dask Client."""
    if hasattr(workers, "get_executor"):
        count = max(sum(workers.nthreads().values()), 1)
        with workers.get_executor(pure=False) as executor:
            yield Workers(executor, count, measurer, executor.submit(measurer.machine).result())
        return
    count = _cores() if workers is None else workers
    if not isinstance(count, Integral) or count < 1:
        raise BadInput(f"workers must be a positive number or a Dask Client, not {workers!r}.")
    machine = measurer.machine()
    # One more thread waits for the device while the others score.
    with _threads(int(count) + measurer.waits_for_a_device) as executor:
        yield Workers(executor, int(count), measurer, machine)


@contextmanager
def _threads(count: int) -> Iterator[Executor]:
    """Those of an earlier sweep, if they are idle: glibc keeps a heap for each new thread."""
    # It also keeps twice the largest block that it has freed, up to this size. Otherwise each
    # batch's arrays go back to the system, and their page faults cost a fifth of the time.
    np.empty(2**25 - 2**13, np.uint8)
    key = (os.getpid(), count)  # a fork has none of its parent's threads
    idle, stop = _IDLE.pop(key, None), threading.Event()
    pool, stop = idle or (ThreadPoolExecutor(count, "sweep", heed, (stop,)), stop)
    _IDLE.clear()  # those threads end, and leave their heaps to these
    try:
        yield pool
    except BaseException:
        stop.set()
        pool.shutdown()
        raise
    _IDLE[key] = pool, stop


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
