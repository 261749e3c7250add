"""Puts the calls on CUDA tensors on streams, in the order in which they were made."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _native
from .call_log import EXPLAINED_ERRORS, CallLog, Site, call_site
from .steps import Exchange, Step, text_of_all
from .tensors import copy_all
from .work import StreamWork, Work


@dataclass(frozen=True)
class _Launched:
    number: int
    has_failed = False  # A kernel's failure comes later, and names no call.


class CudaQueue:
    """Asynchronous calls go on a stream of the queue's own, and others on the caller's."""

    def __init__(self, rank: _native.Rank, store: dist.Store, device: torch.device, timeout: float) -> None:
        self.rank, self.device, self.timeout = rank, device, timeout
        self._log = CallLog(rank, store)
        self._launched = 0
        self._in_call = threading.Lock()
        self._stream = torch.cuda.Stream(device, priority=-1)

    def run(
        self, steps: Sequence[Step], results: list[Tensor], is_async: bool, timeout: float | None
    ) -> Work:
        def launch(stream: int) -> None:
            for step in steps:
                copy_all(step.before)
                input, output, scalar = step.addresses()
                if isinstance(call := step.call, Exchange):
                    _native.exchange(self.rank, call.type, call.sent, call.received, stream)
                else:
                    is_on_device = step.scalar is not None and step.scalar.is_cuda
                    self.rank.submit(call, input, output, stream, scalar, is_on_device)
                copy_all(step.after)

        ready = torch.cuda.current_stream(self.device).record_event() if is_async else None
        tensors = [it for step in steps for it in step.tensors_on_gpu()]
        return self.launch(launch, text_of_all(steps), call_site(), tensors, results, ready, timeout)

    def launch(
        self,
        launch: Callable[[int], None],
        text: str,
        site: Site,
        tensors: Sequence[Tensor],
        results: list[Tensor],
        ready: Any,
        timeout: float | None = None,
    ) -> Work:
        """On the queue's stream after the event `ready`, or with none on the current stream."""
        stream = torch.cuda.current_stream(self.device) if ready is None else self._stream
        with self._in_call, self._explaining():
            if ready is not None:
                stream.wait_event(ready)
                for tensor in tensors:
                    tensor.record_stream(stream)  # Or the allocator could hand it out again too soon.
            self._launched += 1
            self._log.begin(call := _Launched(self._launched), text, site)
            self._log.end(call)
            self.rank.set_timeout(timeout or self.timeout)
            with torch.cuda.stream(stream):
                launch(stream.cuda_stream)
            return StreamWork(results, stream, self.check)

    def check(self) -> None:
        with self._explaining():
            self.rank.check()

    def marks(self) -> list[torch.cuda.Event]:
        """Events that follow all that has been asked for so far."""
        return [stream.record_event() for stream in (self._stream, torch.cuda.current_stream(self.device))]

    def close(self) -> None:
        torch.cuda.synchronize(self.device)
        self.rank.close()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except EXPLAINED_ERRORS as error:
            raise self._log.explained(error) from None
