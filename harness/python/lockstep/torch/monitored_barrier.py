"""A barrier that names the ranks which do not come. Each tells rank 0, which tells each who was absent."""

import time

import torch

from ..errors import Error, TimedOutError
from .call_log import call_site, text_of
from .messages import Messages

_ARRIVED, _ABSENT = 2**40, 2**40 + 1  # PyTorch's tags have 32 bits.


def _lead(messages: Messages, absent: torch.Tensor, timeout: float, waits_for_all: bool) -> None:
    deadline, peers = time.monotonic() + timeout, range(1, len(absent))
    arrivals = [messages.post(absent[:0], peer, _ARRIVED, sends=False) for peer in peers]
    came = []
    for peer, arrival in zip(peers, arrivals, strict=True):
        try:
            arrival.transfer.wait(max(deadline - time.monotonic(), 0.001))
            came.append(peer)
        except Error:
            absent[peer] = waits_for_all or not absent.any()
    # Those that come later learn it too.
    answers = {peer: messages.post(absent, peer, _ABSENT, sends=True) for peer in peers}
    for peer in came:
        answers[peer].wait()


def monitored_barrier(messages: Messages, rank: int, size: int, timeout: float, waits_for_all: bool) -> None:
    absent = torch.zeros(size, dtype=torch.bool, device="cpu")
    if rank == 0:
        _lead(messages, absent, timeout, waits_for_all)
    else:
        answer = messages.post(absent, 0, _ABSENT, sends=False)
        messages.post(absent[:0], 0, _ARRIVED, sends=True)
        answer.wait()
    if ranks := absent.nonzero().flatten().tolist():
        raise TimedOutError(
            f"Rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))} did not reach monitored_barrier "
            f"within {timeout:g} s. This rank's call is at {text_of(call_site())}"
        )
