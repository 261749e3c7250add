"""How a group's communicators are made: their options, and the meeting through PyTorch's store."""

import os
from dataclasses import dataclass, field
from datetime import timedelta

import torch.distributed as dist

from .._native import AlgorithmCollection, Device, Job, Rank, Settings
from ..communicator import Communicator
from ..errors import InvalidArgumentError
from . import network, rendezvous

_LONGEST_TIMEOUT = timedelta(days=365)


def _reproducible_by_default() -> bool:
    setting = os.environ.get("LOCKSTEP_REPRODUCIBLE", "")
    if setting not in ("", "0", "1"):
        raise InvalidArgumentError(f"LOCKSTEP_REPRODUCIBLE is {setting!r}; it must be 0 or 1")
    return setting == "1"


@dataclass(frozen=True)
class Options:
    """For `pg_options`. A subgroup that is given none gets the default group's."""

    reproducible: bool = field(default_factory=_reproducible_by_default)
    compare_results: bool = False
    scratch_bytes: int = 0
    transport: str = ""
    algorithms: AlgorithmCollection | None = None
    wide_partials: bool = False


def seconds_of(timeout: timedelta) -> float:
    """Within what the library takes."""
    return max(min(timeout, _LONGEST_TIMEOUT).total_seconds(), 0.001)


@dataclass
class Membership:
    """One process's place in a group."""

    store: dist.Store
    rank: int
    size: int
    timeout: float  # In seconds.
    options: Options

    def choose_interface(self) -> None:
        store = dist.PrefixStore("lockstep/network", self.store)

        def all_gather(mine: str) -> list[str]:
            entries = rendezvous.all_gather(store, self.rank, self.size, mine.encode(), self.timeout)
            return [it.decode() for it in entries]

        network.choose_interface(self.store, all_gather)

    def join(self, device: Device) -> tuple[Rank, dist.Store]:
        """The communicator, and a part of the store that is its alone."""
        store = dist.PrefixStore(f"lockstep/{device.backend}", self.store)
        entries: list[bytes] = []

        def exchange(mine: bytes, timeout: float) -> list[bytes]:
            entries[:] = rendezvous.all_gather(store, self.rank, self.size, mine, timeout)
            return entries

        settings = Settings(timeout=self.timeout, **vars(self.options))
        rank = Communicator.join(Job.from_exchange(exchange), device, settings)._native
        return rank, dist.PrefixStore(rendezvous.digest_of(entries[0].hex()), store)
