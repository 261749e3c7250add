"""What PyTorch gets back from a call."""

import concurrent.futures
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._threads import in_background
from ..errors import TimedOutError
from .futures import finish
from .setup import seconds_of


def limit_of(timeout: timedelta | None) -> float | None:
    """PyTorch says "none" with 0 in a wait, and with -1 ms in a call's options."""
    return seconds_of(timeout) if timeout and timeout.days >= 0 else None


class Work(dist.Work):
    """By itself, a call that was over when it returned."""

    def __init__(self, results: list[Tensor]) -> None:
        super().__init__()
        self._results = results

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        try:
            if self.is_completed():
                self.wait()
        except RuntimeError as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future()
        if self.is_completed():
            finish(future, self.result)
        else:
            in_background("future", lambda: finish(future, self.result))
        return future


class StreamWork(Work):
    """A call that is on a GPU's stream. As with NCCL, waiting holds back the current stream, not the host."""

    def __init__(self, results: list[Tensor], stream: Any, check: Callable[[], None]) -> None:
        super().__init__(results)
        self._stream, self._check = stream, check
        self._event = stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        torch.cuda.current_stream(self._stream.device).wait_event(self._event)
        self._check()
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def get_future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):  # The future records its events on the current stream.
            future.set_result(self._results)
        return future


class DeferredWork(Work):
    """A call that another thread has yet to start."""

    def __init__(self, results: list[Tensor], started: concurrent.futures.Future[Work]) -> None:
        super().__init__(results)
        self._started = started

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not concurrent.futures.wait([self._started], limit_of(timeout)).done:
            raise TimedOutError(f"the work was not done within {timeout}")
        return self._started.result().wait(timeout)

    def is_completed(self) -> bool:
        started = self._started
        return started.done() and (started.exception() is not None or started.result().is_completed())

    def get_future(self) -> Future[list[Tensor]]:
        return self._started.result().get_future()
