"""Meeting through a store that has served an earlier attempt of the job."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist

import lockstep
from lockstep.torch.rendezvous import all_gather

RANKS = range(3)


class Killed(Exception):
    pass


class DyingStore:
    """Of a process that is killed just before one of its writes."""

    def __init__(self, store, writes):
        self.store, self.writes = store, writes

    def __getattr__(self, name):
        return getattr(self.store, name)

    def set(self, key, value):
        self.writes -= 1
        if self.writes < 0:
            raise Killed
        self.store.set(key, value)


def gather_thrice(store, rank, attempt, timeout):
    return [all_gather(store, rank, 3, bytes([attempt, turn, rank]), timeout) for turn in range(3)]


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("writes", range(4))
def test_a_restart_meets_whenever_a_rank_died(victim, writes):
    store = dist.HashStore()

    def first_attempt(rank):
        with contextlib.suppress(Killed, lockstep.TimedOutError):
            gather_thrice(DyingStore(store, writes) if rank == victim else store, rank, 0, 0.1)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(first_attempt, RANKS))
        results = list(pool.map(lambda rank: gather_thrice(store, rank, 1, 100), RANKS))
    assert results == [[[bytes([1, turn, rank]) for rank in RANKS] for turn in range(3)]] * 3


def test_rank_0_names_those_that_do_not_come():
    with pytest.raises(lockstep.TimedOutError, match=r"not joined the group within 0.01 s: \[1, 2\]"):
        all_gather(dist.HashStore(), 0, 3, b"", 0.01)
