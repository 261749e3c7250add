"""Runs the calls on CPU tensors in the order in which they were made. The queue itself is native code."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import _native
from .._native import QueueEntry, Rank
from ..errors import TimedOutError
from .call_log import EXPLAINED_ERRORS, CallLog, Site, call_site, text_of
from .callbacks import Callbacks
from .futures import QueuedFuture
from .steps import Exchange, Step, text_of_all
from .tensors import Copy, copy_all, has_lazy_sign
from .work import Work, limit_of


class _PythonJob(threading.local):
    site: Site = None  # Of the call that this thread is doing.


_python_job = _PythonJob()


def _add_copies(entry: QueueEntry, copies: Sequence[Copy]) -> None:
    for to, source in copies:
        entry.copy(
            to.data_ptr(), to.stride(), source.data_ptr(), source.stride(), to.shape, to.element_size()
        )


class HostQueue:
    def __init__(self, rank: Rank, store: dist.Store, timeout: float) -> None:
        self.rank = rank
        self.native = _native.HostQueue(rank, timeout)
        self.callbacks = Callbacks(self.native)
        self.log = CallLog(rank, store)
        # Callers may drop a work, and its tensors, without waiting for it.
        self._under_way: dict[QueueEntry, Sequence[Step]] = {}
        self._sweep_at = 1

    def run(
        self,
        steps: Sequence[Step],
        results: list[Tensor],
        is_async: bool,
        timeout: float | None,
    ) -> Work:
        site = _python_job.site or call_site(own_frames=4)
        entry = QueueEntry(timeout)
        for step in steps:
            if step.before or step.after:
                if any(has_lazy_sign(it) for copy in (*step.before, *step.after) for it in copy):
                    return self.run_python(lambda: self._copy_in_python(steps, timeout), results, is_async)
                _add_copies(entry, step.before)
            if isinstance(call := step.call, Exchange):
                entry.exchange(call.type, call.sent, call.received)
            else:
                entry.submit(call, *step.addresses())
            _add_copies(entry, step.after)
        self.log.begin(entry, text_of_all(steps), site)
        self._keep(entry, steps)
        self.native.add(entry, self.callbacks.own_reservation(), not is_async)
        return self._work(QueuedWork(results, self, entry, site), is_async)

    def run_python(self, job: Callable[[], None], results: list[Tensor], is_async: bool) -> Work:
        """For what native code can't do. The job starts after all earlier calls, and may make its own."""
        turn, reservation = QueueEntry(), self.callbacks.reserve()
        site = call_site()
        work = QueuedWork(results, self, reservation, site)

        def run() -> None:
            _python_job.site = site
            try:
                job()
            except Exception as error:
                work.failure = error
            _python_job.site = None

        self.native.add(turn, reservation, False)
        self.callbacks.after(turn, lambda: self.callbacks.run_in(reservation, {}, run))
        return self._work(work, is_async)

    def wait(self, entry: QueueEntry, timeout: float | None) -> bool:
        if not entry.is_done:
            self.callbacks.make_way_for(entry)
            if not self.native.wait(entry, timeout):
                return False
        self._forget(entry)
        try:
            entry.check()
        except EXPLAINED_ERRORS as error:
            raise self.log.explained(error) from None
        return True

    def close(self) -> None:
        """After the work that is under way."""
        self.native.close()
        self._under_way.clear()
        self.rank.close()

    @staticmethod
    def _work(work: Work, is_async: bool) -> Work:
        if not is_async:
            work.wait()
        return work

    def _keep(self, entry: QueueEntry, steps: Sequence[Step]) -> None:
        if len(self._under_way) >= self._sweep_at:
            for earlier in list(self._under_way):
                if earlier.is_done:
                    self._forget(earlier)
            self._sweep_at = 2 * len(self._under_way) + 1
        self._under_way[entry] = steps

    def _forget(self, entry: QueueEntry) -> None:
        self._under_way.pop(entry, None)
        self.log.end(entry)

    def _copy_in_python(self, steps: Sequence[Step], timeout: float | None) -> None:
        for step in steps:
            copy_all(step.before)
            self.run([dataclasses.replace(step, before=(), after=())], [], False, timeout)
            copy_all(step.after)


class QueuedWork(Work):
    failure: Exception | None = None
    _future: QueuedFuture | None = None

    def __init__(self, results: list[Tensor], queue: HostQueue, entry: QueueEntry, site: Site) -> None:
        super().__init__(results)
        self._queue, self._entry, self._site = queue, entry, site

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._queue.wait(self._entry, limit_of(timeout)):
            raise TimedOutError(
                f"the call at {text_of(self._site)} was not done within {timeout}; it goes on"
            )
        if self.failure is not None:
            raise self.failure
        return True

    def is_completed(self) -> bool:
        return self._entry.is_done

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is None:
            future = self._future = QueuedFuture(self._queue.callbacks, self._entry)
            if self._entry.is_done:
                future.finish_with(self.result)
            else:
                self._queue.callbacks.after(self._entry, lambda: future.finish_with(self.result))
        return self._future
