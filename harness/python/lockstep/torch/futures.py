"""Futures whose callbacks keep their place in a host queue."""

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from torch.futures import Future

from .._native import QueueEntry
from .callbacks import Callbacks, held_reservations


class _FutureError(RuntimeError):
    """C++ callers get a future's exception as its value. DDP pickles that to find the tensors in it."""

    def __reduce__(self) -> NoReturn:
        raise self


def finish(future: Future[Any], job: Callable[[], object], before: Callable[[], None] = lambda: None) -> None:
    """With what `job` returns or raises. `before` comes between the two."""
    try:
        value = job()
    except BaseException as error:  # As PyTorch does, lest a callback end the thread.
        failure = _FutureError(f"{type(error).__name__}: {error}")
        failure.__cause__ = error
        before()
        future.set_exception(failure)
    else:
        before()
        future.set_result(value)


class QueuedFuture(Future[Any]):  # type: ignore[misc, unused-ignore]
    def __init__(self, callbacks: Callbacks, entry: QueueEntry) -> None:
        super().__init__()
        self._callbacks, self._entry = callbacks, entry
        self._guard = threading.Lock()
        self._waiting: list[Callable[[], None]] | None = []  # None once it is about to be finished.

    def finish_with(self, job: Callable[[], object]) -> None:
        finish(self, job, self._release_callbacks)

    def wait(self) -> Any:
        self._callbacks.make_way_for(self._entry)
        return super().wait()

    def then(self, callback: Callable[[Future[Any]], Any]) -> Future[Any]:
        if self.done():
            return super().then(callback)
        reservation, inherited = self._callbacks.reserve(behind=self._entry), held_reservations()
        after = QueuedFuture(self._callbacks, reservation)

        def run() -> None:
            with contextlib.suppress(RuntimeError):
                Future.wait(self)
            after.finish_with(lambda: self._callbacks.run_in(reservation, inherited, lambda: callback(self)))

        with self._guard:
            if self._waiting is None:
                self._callbacks.after(None, run)
            else:
                self._waiting.append(run)
        return after

    def add_done_callback(self, callback: Callable[[Future[Any]], None]) -> None:
        def logged(future: Future[Any]) -> None:
            try:
                callback(future)
            except Exception:
                logging.getLogger("lockstep").exception("a future's callback failed")

        self.then(logged)

    # Before the value is set, since that runs PyTorch's own callbacks, whose calls may be behind these.
    def _release_callbacks(self) -> None:
        with self._guard:
            for run in self._waiting or ():
                self._callbacks.after(None, run)
            self._waiting = None
