"""Point-to-point messages, by source and tag, through a communicator's mailbox."""

import threading
from collections.abc import Callable
from datetime import timedelta

from torch import Tensor

from .. import _native
from ..errors import Error, InvalidArgumentError
from .call_log import EXPLAINED_ERRORS, Site, call_site, text_of
from .tensors import Copy, buffer_of, copy_all, turned
from .work import Work, limit_of

ANY_SOURCE = -1


class MessageWork(Work):
    def __init__(
        self, transfer: _native.Transfer, tensor: Tensor, deliver: Callable[[], None] | None, site: Site
    ) -> None:
        super().__init__([tensor])
        self.transfer = transfer
        self._deliver, self._site = deliver, site
        self._delivering = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self.transfer.wait(limit_of(timeout))
        except EXPLAINED_ERRORS as error:
            raise type(error)(f"{error}\nThis rank's call is at {text_of(self._site)}") from None
        with self._delivering:
            if self._deliver is not None:
                self._deliver()
                self._deliver = None
        return True

    def is_completed(self) -> bool:
        try:
            return self.transfer.test() and self.wait()
        except Error:
            return True

    def source_rank(self) -> int:
        return self.transfer.wait().source

    _source_rank = source_rank


class Messages:
    def __init__(self, rank: _native.Rank) -> None:
        self._mailbox: _native.Mailbox | None = _native.Mailbox(rank)
        # Callers may drop a work without waiting for it, which must not cancel it.
        self._under_way: set[MessageWork] = set()
        self._sweep_at = 0

    def post(
        self,
        tensor: Tensor,
        peer: int,
        tag: int,
        *,
        sends: bool,
        stream: int = 0,
        site: Site = None,
        deliver: Callable[[list[Copy]], None] = copy_all,
    ) -> MessageWork:
        if self._mailbox is None:
            raise InvalidArgumentError("the process group was destroyed")
        if len(self._under_way) >= self._sweep_at:
            self._under_way -= {work for work in self._under_way.copy() if work.is_completed()}
            self._sweep_at = 2 * len(self._under_way)
        data, copies = buffer_of((tensor,))
        assert data is not None
        if copies:
            copy_all(copies)  # A receive's too, since the message may be shorter.
        transfer = self._mailbox.post(sends, data, data.data_ptr(), data.nbytes, peer, tag % 2**64, stream)
        delivery = (lambda: deliver(turned(copies))) if copies and not sends else None
        work = MessageWork(transfer, tensor, delivery, site or call_site())
        self._under_way.add(work)
        return work

    def close(self) -> None:
        self._mailbox = None
        while self._under_way:
            self._under_way.pop().transfer.cancel()
