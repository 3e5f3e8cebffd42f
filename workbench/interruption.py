"""Ctrl-C reaches only the main thread, so long work in the others looks here now and then."""

import threading
from concurrent.futures import CancelledError

_this_thread = threading.local()


def heed(stop: threading.Event) -> None:
    _this_thread.stop = stop


def stop_if_asked() -> None:
    if (stop := getattr(_this_thread, "stop", None)) and stop.is_set():
        raise CancelledError
