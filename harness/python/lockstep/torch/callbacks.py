"""The Python side of a host queue: the thread that finishes its futures and runs their callbacks.

A callback that is added to a finished future runs at once, so its collectives come where it was added. Which
futures have finished differs from rank to rank. So a callback that has to wait reserves that same place in
the queue, and its collectives go there.
"""

import itertools
import threading
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeVar

from .. import _native
from .._native import QueueEntry

T = TypeVar("T")
Reservations = Mapping["Callbacks", QueueEntry]


class _ThisThread(threading.local):
    serves: "Callbacks | None" = None
    reservations: Reservations = MappingProxyType({})


_this_thread = _ThisThread()


def held_reservations() -> Reservations:
    """A callback that another has added works in that one's places too, since that one may wait for it."""
    return _this_thread.reservations


class Callbacks:
    def __init__(self, queue: _native.HostQueue) -> None:
        self._queue = queue
        self._jobs: dict[int, Callable[[], object]] = {}
        self._notices = itertools.count()

    def after(self, entry: QueueEntry | None, job: Callable[[], object]) -> None:
        """`job` must not raise."""
        notice = next(self._notices)
        self._jobs[notice] = job
        self._queue.notify(entry, notice)
        if notice == 0:
            self._start_thread()

    def reserve(self, behind: QueueEntry | None = None) -> QueueEntry:
        reservation = QueueEntry(is_reservation=True)
        self._queue.add(reservation, self.own_reservation(), True)
        if behind is not None:
            self._queue.keep_behind(reservation, behind)
        return reservation

    def run_in(self, reservation: QueueEntry, inherited: Reservations, job: Callable[[], T]) -> T:
        _this_thread.reservations = {**inherited, self: reservation}
        try:
            return job()
        finally:
            _this_thread.reservations = {}
            self._queue.release(reservation)

    def own_reservation(self) -> QueueEntry | None:
        """Where this thread's calls go. A callback that asks may well wait, so another thread takes over."""
        if (served := _this_thread.serves) is not None:
            _this_thread.serves = None
            served._start_thread()
        return _this_thread.reservations.get(self)

    def make_way_for(self, entry: QueueEntry) -> None:
        """Before a wait."""
        if (reservation := self.own_reservation()) is not None:
            self._queue.keep_behind(reservation, entry)

    def _start_thread(self) -> None:
        threading.Thread(target=self._serve, name="lockstep callbacks", daemon=True).start()

    def _serve(self) -> None:
        _this_thread.serves = self
        while _this_thread.serves and (notice := self._queue.next_notice()) is not None:
            self._jobs.pop(notice)()
