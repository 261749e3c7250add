"""Each rank's recent calls with their Python lines, and the report of them that a failure gets.

A mismatch or a time-out ends the communicator on all ranks. Each then posts its calls in the store, from a
thread of its own if it is busy elsewhere. The first rank to raise the error makes one report of them for all.
"""

import collections
import contextlib
import itertools
import json
import math
import os
import sys
import tempfile
import threading
import time
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from types import CodeType, FrameType
from typing import Protocol

import torch
import torch.distributed as dist
import typing_extensions

from .. import _native
from ..errors import Error, MismatchError, TimedOutError
from .rendezvous import polls, read

# PyTorch and Lockstep, the decorators that PyTorch uses, and the code that torch.compile writes.
_LIBRARIES = (
    *(os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__))),
    *(str(module.__file__) for module in (contextlib, typing_extensions, warnings)),
    "<eval_with_key>",
    os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(tempfile.gettempdir(), "torchinductor_"),
)
_KEPT_CALLS = 64
_WATCH_SECONDS = 0.25
_ANSWER_SECONDS = 2

Site = tuple[CodeType, int] | None  # With the offset of the instruction, whose line takes longer to find.
EXPLAINED_ERRORS = (MismatchError, TimedOutError)


def call_site(own_frames: int = 1) -> Site:
    """The innermost line that is neither PyTorch's nor Lockstep's. Frames known to be ours cost less."""
    return _native.call_site(sys._getframe(own_frames), _LIBRARIES)  # type: ignore[return-value]


def text_of(site: Site) -> str:
    if site is None:
        return "no Python line"
    code, offset = site
    return f"{code.co_filename}:{next(line for _, end, line in code.co_lines() if offset < end)}"


def _is_in_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in sys.stdlib_module_names or frame.f_code.co_filename.startswith(_LIBRARIES)


def _main_threads_line() -> str:
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_back and _is_in_library(frame):
        frame = frame.f_back
    return text_of(frame and (frame.f_code, frame.f_lasti))


class LoggedCall(Protocol):
    @property
    def number(self) -> int:
        """In the communicator's order, from 1. It is 0 until the call has started."""

    @property
    def has_failed(self) -> bool: ...


@dataclass
class RankStatus:
    calls: list[tuple[int, str, str]]  # The number, what it was and where, up to the first that failed.
    has_failed: bool
    line: str

    @property
    def last(self) -> int:
        return self.calls[-1][0] if self.calls else 0

    def describe(self, number: int) -> str:
        for it, what, where in self.calls:
            if it == number:
                return f"{what} at {where}"
        if self.last > number:
            return f"long past it, and now at {self.line}"
        before = ", after {1} at {2}".format(*self.calls[-1]) if self.calls else ""
        return f"not made; now at {self.line}{before}"


def _culprit(statuses: Sequence[RankStatus]) -> int:
    """The first call on which ranks differ, or else that one has failed in or has not made."""
    kinds = collections.defaultdict(set)
    for status in statuses:
        for number, what, _ in status.calls:
            kinds[number].add(what)
    if differing := [number for number, seen in kinds.items() if len(seen) > 1]:
        return min(differing)
    return min(max(kinds, default=1), *(it.last if it.has_failed else it.last + 1 for it in statuses))


def _ranks_text(ranks: Sequence[int]) -> str:
    runs = [
        [rank for _, rank in run] for _, run in itertools.groupby(enumerate(ranks), lambda it: it[1] - it[0])
    ]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(parts)}"


def report_of(statuses: Sequence[RankStatus | None]) -> str:
    number = _culprit([it for it in statuses if it])
    groups = collections.defaultdict(list)
    for rank, status in enumerate(statuses):
        groups[status.describe(number) if status else f"no answer within {_ANSWER_SECONDS} s"].append(rank)
    lines = [f"  {_ranks_text(ranks)}: {did}" for did, ranks in groups.items()]
    return "\n".join([f"Call {number} of the group, by rank:", *lines])


class CallLog:
    def __init__(self, rank: _native.Rank, store: dist.Store) -> None:
        # Those that have ended are plain values, since native objects that last would fragment the heap.
        self._open: dict[LoggedCall, tuple[str, Site]] = {}
        self._ended: collections.deque[tuple[int, str, Site]] = collections.deque(maxlen=_KEPT_CALLS)
        self._rank, self._store = rank, store
        self._me, self._size = rank.rank, rank.size
        self._posting, self._reporting = threading.Lock(), threading.Lock()
        self._has_posted = False
        self._report = ""
        _Watcher.add(self)

    def begin(self, call: LoggedCall, text: str, site: Site) -> None:
        self._open[call] = text, site

    def end(self, call: LoggedCall) -> None:
        """One that has ended the communicator stays open."""
        if call.has_failed and call.number:
            return
        if (logged := self._open.pop(call, None)) is not None and call.number:
            self._ended.append((call.number, *logged))

    def explained(self, error: Error) -> Error:
        with self._reporting:
            self._report = self._report or self._get_report()
        return type(error)(f"{error}\n{self._report}")

    def post_if_failed(self) -> None:
        with contextlib.suppress(RuntimeError):  # Of a closed communicator, or a store that is gone.
            try:
                self._rank.check()
            except EXPLAINED_ERRORS:
                self._post()

    def _status(self) -> RankStatus:
        started = [(call.number, *logged) for call, logged in self._open.copy().items() if call.number]
        first_failed = min(
            (it.number for it in self._open.copy() if it.has_failed and it.number), default=math.inf
        )
        by_number = {it[0]: it for it in (*started, *self._ended.copy()) if it[0] <= first_failed}
        calls = [(number, what, text_of(site)) for _, (number, what, site) in sorted(by_number.items())]
        return RankStatus(calls[-_KEPT_CALLS:], first_failed < math.inf, _main_threads_line())

    def _post(self) -> None:
        with self._posting:
            if not self._has_posted:
                self._has_posted = True
                self._store.set(f"status/{self._me}", json.dumps(asdict(self._status())))

    def _get_report(self) -> str:
        try:
            self._post()
            if self._store.add("reporters", 1) == 1:
                self._store.set("report", report_of(self._gather()))
            for _ in polls(2 * _ANSWER_SECONDS):
                if report := read(self._store, "report"):
                    return report
            why = "the rank that gathers them has stopped"
        except RuntimeError as error:
            why = f"the store failed: {str(error).splitlines()[0]}"
        status = self._status()
        return f"This rank: {status.describe(status.last)}. The other ranks' calls are unknown, since {why}"

    def _gather(self) -> list[RankStatus | None]:
        keys = [f"status/{rank}" for rank in range(self._size)]
        for _ in polls(_ANSWER_SECONDS):
            if self._store.check(keys):
                break
        return [RankStatus(**json.loads(text)) if (text := read(self._store, key)) else None for key in keys]


class _Watcher:
    """One thread for all the process's logs."""

    _logs: list[weakref.ref[CallLog]] = []  # noqa: RUF012
    _process = 0

    @classmethod
    def add(cls, log: CallLog) -> None:
        cls._logs.append(weakref.ref(log, cls._logs.remove))
        if cls._process != os.getpid():
            cls._process = os.getpid()
            threading.Thread(target=cls._watch, name="lockstep watcher", daemon=True).start()

    @classmethod
    def _watch(cls) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            for reference in cls._logs.copy():
                if log := reference():
                    log.post_if_failed()
                del log
