"""Runs a communicator's steps in the order in which they were asked for."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from .._native import Rank
from .steps import Step
from .work import DoneWork, QueuedWork, StreamWork
from .worker import Worker


class HostQueue:
    """A call on the host does its work before it returns, so asynchronous ones get a thread."""

    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self._in_call = threading.Lock()
        self._worker = Worker()
        self._queued: set[QueuedWork] = set()

    def run(self, step: Step, results: list[Tensor], is_async: bool) -> DoneWork:
        if self._worker.is_current:  # A callback, which may wait for this call.
            self._worker.catch_up()
        elif is_async or self._worker.unfinished:
            return self._enqueue(step, results)
        self._run_now(step)
        return DoneWork(results)

    @property
    def is_busy(self) -> bool:
        return not all(work.is_completed() for work in self._queued.copy())

    def close(self) -> None:
        """After the work that is under way."""
        self._worker.stop()
        self.rank.close()

    def _run_now(self, step: Step) -> None:
        with self._in_call:
            step(self.rank, 0)

    def _enqueue(self, step: Step, results: list[Tensor]) -> DoneWork:
        if not self._worker.thread.is_alive():
            self.rank.check()  # Says that it is closed.
        work = QueuedWork(results, self.rank.abort, self._worker)

        def job() -> None:
            work.finish_with(lambda: self._run_now(step))
            self._queued.remove(work)

        self._queued.add(work)
        work.task = self._worker.add(job)
        return work


class CudaQueue:
    """Asynchronous calls go on a stream of the group's own, and others on the caller's."""

    def __init__(self, rank: Rank, device: torch.device) -> None:
        self.rank, self.device = rank, device
        self._in_call = threading.Lock()
        self._stream = torch.cuda.Stream(device, priority=-1)

    def run(self, step: Step, tensors: Sequence[Tensor], results: list[Tensor], is_async: bool) -> DoneWork:
        stream = torch.cuda.current_stream(self.device)
        with self._in_call:
            if is_async:
                self._stream.wait_stream(stream)
                stream = self._stream
                for tensor in tensors:
                    tensor.record_stream(stream)  # Or the allocator could hand it out again too soon.
            with torch.cuda.stream(stream):  # The step's copies, and their memory, belong to that stream too.
                step(self.rank, stream.cuda_stream)
            return StreamWork(results, stream, self.rank.check)

    def marks(self) -> list[torch.cuda.Event]:
        """Events that follow all that has been asked for so far."""
        return [stream.record_event() for stream in (self._stream, torch.cuda.current_stream(self.device))]

    def close(self) -> None:
        torch.cuda.synchronize(self.device)
        self.rank.close()
