"""Messages of CUDA tensors.

A communicator needs all its ranks to make it, and a message involves only two. So each sender and receiver
have a channel: a communicator and a stream of their own. One way never holds up the other, and a channel is
made in the background, so the order in which a rank posts its sends and receives does not matter.
"""

import concurrent.futures
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._native import Device
from .._threads import in_background
from ..errors import InvalidArgumentError
from .call_log import Site, call_site
from .cuda_queue import CudaQueue
from .messages import ANY_SOURCE, Messages
from .setup import Membership
from .tensors import Copy, buffer_of, copy_all, turned
from .work import DeferredWork, Work


class _Channel:
    """One end of it. Rank 0 of its communicator sends, and the last rank receives."""

    def __init__(self, membership: Membership, gpu: Device, device: torch.device) -> None:
        rank, store = membership.join(gpu)
        self.queue = CudaQueue(rank, store, device, membership.timeout)
        self.tagged = Messages(rank)
        self._tagged_stream = torch.cuda.Stream(device)
        self._last = membership.size - 1

    def post(self, tensor: Tensor, tag: int, sends: bool, ready: Any, site: Site) -> Work:
        peer = self._last if sends else 0
        if tag != 0 or self._last == 0:  # The host matches these, so they can pass each other.
            stream = self._tagged_stream
            stream.wait_event(ready)
            with torch.cuda.stream(stream):
                return self.tagged.post(
                    tensor,
                    peer,
                    tag,
                    sends=sends,
                    stream=stream.cuda_stream,
                    site=site,
                    deliver=self._deliver,
                )

        def launch(stream: int) -> None:
            data, copies = buffer_of((tensor,))
            assert data is not None
            if sends:
                copy_all(copies)
                self.queue.rank.send(data.data_ptr(), data.nbytes, "u8", peer, stream)
            else:
                self.queue.rank.receive(data.data_ptr(), data.nbytes, "u8", peer, stream)
                copy_all(turned(copies))

        return self.queue.launch(launch, f"message of {tensor.nbytes} bytes", site, [tensor], [tensor], ready)

    @staticmethod
    def _deliver(copies: list[Copy]) -> None:
        copy_all(copies)
        for _, buffer in copies:
            buffer.record_stream(torch.cuda.current_stream(buffer.device))


class Channels:
    def __init__(self, membership: Membership, gpu: Device, device: torch.device) -> None:
        self._membership, self._gpu, self._device = membership, gpu, device
        self._channels: dict[tuple[int, int], concurrent.futures.Future[_Channel]] = {}
        self._latest: dict[tuple[int, int], concurrent.futures.Future[Any]] = {}  # That was put off.

    def post(self, tensor: Tensor, peer: int, tag: int, *, sends: bool) -> Work:
        group = self._membership
        if peer == ANY_SOURCE:
            raise InvalidArgumentError("a CUDA tensor can't be received from any source; name the source")
        if not 0 <= peer < group.size:
            raise InvalidArgumentError(f"the peer is {peer}; the group has {group.size} ranks")
        ends = (group.rank, peer) if sends else (peer, group.rank)
        if ends not in self._channels:
            self._latest[ends] = self._channels[ends] = in_background("channel", self._maker(*ends))
        channel, earlier = self._channels[ends], self._latest[ends]
        ready, site = torch.cuda.current_stream(self._device).record_event(), call_site()

        def start() -> Work:
            concurrent.futures.wait([earlier])
            return channel.result().post(tensor, tag, sends, ready, site)

        if earlier.done():
            return start()
        self._latest[ends] = in_background("message", start)
        return DeferredWork([tensor], self._latest[ends])

    def abort(self) -> None:
        for channel in self._made():
            channel.queue.rank.abort()

    def close(self) -> None:
        for channel in self._made():
            channel.tagged.close()
            channel.queue.close()

    def _made(self) -> list[_Channel]:
        return [it.result() for it in list(self._channels.values()) if it.done() and it.exception() is None]

    def _maker(self, source: int, destination: int) -> Callable[[], _Channel]:
        group, ranks = self._membership, list(dict.fromkeys((source, destination)))
        store = dist.PrefixStore(f"{source} to {destination}", group.store)
        pair = dataclasses.replace(group, store=store, rank=ranks.index(group.rank), size=len(ranks))
        return lambda: _Channel(pair, self._gpu, self._device)
