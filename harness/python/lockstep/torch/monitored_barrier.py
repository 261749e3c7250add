"""A barrier at which rank 0 names the ranks that do not come."""

import time
from datetime import timedelta

import torch

from ..errors import Error, TimedOutError
from .call_log import call_site, text_of
from .messages import Messages

_ARRIVED, _RELEASED = 2**40, 2**40 + 1  # PyTorch's tags have 32 bits.


def monitored_barrier(messages: Messages, rank: int, size: int, timeout: float, waits_for_all: bool) -> None:
    nothing, where = torch.empty(0), f"monitored_barrier at {text_of(call_site())}"
    if rank != 0:
        messages.post(nothing, 0, _ARRIVED, sends=True)
        release = messages.post(nothing, 0, _RELEASED, sends=False)
        try:
            release.transfer.wait()
        except Error as error:
            raise type(error)(
                f"rank {rank} reached {where}, and rank 0 did not release it: {error}"
            ) from None
        return

    deadline, absent = time.monotonic() + timeout, []
    arrivals = {peer: messages.post(nothing, peer, _ARRIVED, sends=False) for peer in range(1, size)}
    for peer, arrival in arrivals.items():
        try:
            arrival.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        except Error:
            absent.append(peer)
            if not waits_for_all:
                break
    if absent:
        for arrival in arrivals.values():
            arrival.transfer.cancel()
        names = f"Rank{'s' * (len(absent) > 1)} {', '.join(map(str, absent))}"
        raise TimedOutError(f"{names} did not reach {where} within {timeout:g} s")
    for release in [messages.post(nothing, peer, _RELEASED, sends=True) for peer in arrivals]:
        release.wait()
