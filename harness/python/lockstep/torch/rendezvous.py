"""An all-gather over PyTorch's store, which may still hold whatever an earlier attempt of the job left there.

Each rank posts its entry with a random number. Rank 0 proposes the entries that it sees, and each rank signs
a proposal that has its own. One that all have signed holds no stale entry, and rank 0 then declares it final.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Iterator

import torch.distributed as dist

from ..errors import TimedOutError


def polls(seconds: float) -> Iterator[None]:
    """Ever less often. The store's own wait would shut out this process's other threads."""
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < seconds:
        time.sleep(min(0.0005 + waited / 8, 0.1))
        yield


def read(store: dist.Store, key: str) -> str:
    """Empty if it is not there."""
    return str(store.get(key).decode()) if store.check([key]) else ""


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _read_all(store: dist.Store, kind: str, size: int) -> list[str]:
    """Of the ranks but 0. None, unless all are there."""
    keys = [f"{kind}/{rank}" for rank in range(1, size)]
    return [it.decode() for it in store.multi_get(keys)] if store.check(keys) else []


def _lead(store: dist.Store, size: int, entry: str, timeout: float) -> str:
    proposal = ""
    for _ in polls(timeout):
        digest = digest_of(proposal)
        if _read_all(store, "signed", size) == [digest] * (size - 1):
            store.set("final", digest)
            return proposal
        entries = _read_all(store, "entry", size)
        if entries and (seen := json.dumps([entry, *entries])) != proposal:
            store.set("proposal", proposal := seen)
    absent = [rank for rank in range(1, size) if not read(store, f"entry/{rank}")] or [
        rank for rank in range(1, size) if read(store, f"signed/{rank}") != digest_of(proposal)
    ]
    raise TimedOutError(f"these ranks have not joined the group within {timeout:g} s: {absent}")


def _follow(store: dist.Store, rank: int, entry: str, timeout: float) -> str:
    store.set(f"entry/{rank}", entry)
    signed: dict[str, str] = {}
    for _ in polls(timeout):
        proposal = read(store, "proposal")  # First, since the next exchange's comes after this one's end.
        if signed and (final := read(store, "final")) in signed:
            return signed[final]
        if entry in proposal and (digest := digest_of(proposal)) not in signed:
            signed[digest] = proposal
            store.set(f"signed/{rank}", digest)
    raise TimedOutError(
        f"the group's ranks have not all joined within {timeout:g} s; rank 0's error says which"
    )


def all_gather(store: dist.Store, rank: int, size: int, mine: bytes, timeout: float) -> list[bytes]:
    if size == 1:
        return [mine]
    entry = f"{secrets.token_hex(16)}:{mine.hex()}"
    final = _follow(store, rank, entry, timeout) if rank else _lead(store, size, entry, timeout)
    return [bytes.fromhex(it.partition(":")[2]) for it in json.loads(final)]
