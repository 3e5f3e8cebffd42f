"""Measuring views as they are asked for: a quick picture at once, and a finer one behind it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from workbench.explorer.pictures import Picture, take_picture
from workbench.explorer.views import Effort, View

_PAUSE = 0.15  # seconds before refining, so that a run of zooms does not compete with it


class Refiner:
    """`on_picture(picture, is_final)` and `on_failure` are only ever called for the newest view."""

    def __init__(
        self, on_picture: Callable[[Picture, bool], None], on_failure: Callable[[Exception], None]
    ) -> None:
        self.picture: Picture | None = None
        self._on_picture, self._on_failure = on_picture, on_failure
        self._lock = threading.RLock()
        self._superseded = threading.Event()
        self._refiner = ThreadPoolExecutor(1, thread_name_prefix="explorer")
        self._refining: Future[None] | None = None

    def show(self, view: View) -> None:
        """Raises whatever stops the first picture."""
        with self._lock:
            self._superseded.set()
            self._superseded = superseded = threading.Event()
        efforts, old = view.efforts, self.picture
        is_redrawn = old and old.view.over == view.over and view.has_kernels_of(old.view)
        if old and is_redrawn and old.effort == efforts[-1]:
            self._publish(replace(old, view=view), superseded)
            return
        self._publish(take_picture(view, efforts[0], old), superseded)
        if len(efforts) > 1:
            self._refining = self._refiner.submit(self._refine, view, efforts[1], superseded)

    def wait(self) -> None:
        if self._refining is not None:
            self._refining.result()

    def close(self) -> None:
        self._superseded.set()
        self._refiner.shutdown(wait=False)

    def _refine(self, view: View, effort: Effort, superseded: threading.Event) -> None:
        try:
            if not superseded.wait(_PAUSE):
                self._publish(take_picture(view, effort, self.picture), superseded)
        except Exception as error:  # a user's kernel may raise anything
            with self._lock:
                if not superseded.is_set():
                    self._on_failure(error)

    def _publish(self, picture: Picture, superseded: threading.Event) -> None:
        if superseded.is_set():
            return
        _ = picture.drawing  # outside the lock, which a zoom waits for
        with self._lock:
            if not superseded.is_set():
                self.picture = picture
                self._on_picture(picture, picture.effort == picture.view.efforts[-1])
