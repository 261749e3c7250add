"""Collectives and messages on arrays."""

from collections.abc import Callable, Sequence
from typing import Self, Unpack

from . import _calls, _groups, _in_flight, _native
from ._calls import Options, PremulSum
from ._native import Call, Decision, Device, Job, Settings
from ._threads import in_background
from ._views import StreamLike, stream_handle, view_of
from .errors import InvalidArgumentError

Counts = Sequence[int] | None


def _detached(make: Callable[[], list[_native.Rank]]) -> list[_native.Rank]:
    """Waits for other ranks on a thread that Ctrl-C can leave behind, as there is nothing to abort yet."""
    return in_background("set-up", make).result()


class Communicator:
    """One rank's handle, for one thread at a time. Calls release the GIL.

    On the host a call is done when it returns. On a GPU it is on its stream, and its arrays must live until
    the stream has got that far. An `output` of None means in place. An array that a rank does not use is
    ignored. `counts`, one for each rank, gives blocks of different sizes.
    """

    def __init__(self, native: _native.Rank) -> None:
        """Use `create` or `join`."""
        self._native = native
        self.rank = native.rank
        self.size = native.size
        self.device = native.device

    @classmethod
    def create(cls, devices: Sequence[Device], settings: Settings | None = None) -> list[Self]:
        """All ranks in this process: rank r is on devices[r]. A device may be named any number of times."""
        return [cls(rank) for rank in _native.create(devices, settings or Settings())]

    @classmethod
    def join(cls, job: Job, device: Device, settings: Settings | None = None) -> Self:
        """One rank of a job, once all have joined."""
        return cls.join_many(job, [device], settings)[0]

    @classmethod
    def join_many(cls, job: Job, devices: Sequence[Device], settings: Settings | None = None) -> list[Self]:
        """This participant's ranks, one for each device."""
        return [cls(rank) for rank in _detached(lambda: _native.join(job, devices, settings or Settings()))]

    def split(self, color: int, key: int = 0) -> Self | None:
        """Ranks of one color get a communicator, ordered by key and then by rank. Color -1 gets none."""
        return next(iter(self._derive(lambda: _native.split(self._native, color, key))), None)

    def shrink(self, left_out: Sequence[int] = ()) -> Self:
        """All ranks but those left out call it. After a failure it leaves out dead ranks too."""
        return self._derive(lambda: _native.shrink(self._native, left_out))[0]

    def grow(self, id: bytes, size: int) -> Self:
        """All ranks call it, with the id of a job of `size` ranks that the new ones join."""
        return self._derive(lambda: _native.grow(self._native, id, size))[0]

    def all_reduce(
        self, input: object, output: object = None, op: str | PremulSum = "sum", **options: Unpack[Options]
    ) -> None:
        _calls.submit(self, "all_reduce", input, input if output is None else output, dict(options, op=op))

    def reduce(
        self,
        input: object,
        output: object = None,
        op: str | PremulSum = "sum",
        root: int = 0,
        **options: Unpack[Options],
    ) -> None:
        output = None if root != self.rank else input if output is None else output
        _calls.submit(self, "reduce", input, output, dict(options, op=op, root=root))

    def broadcast(
        self, input: object, output: object = None, root: int = 0, **options: Unpack[Options]
    ) -> None:
        output = input if output is None else output
        _calls.submit(
            self, "broadcast", input if root == self.rank else None, output, dict(options, root=root)
        )

    def all_gather(
        self, input: object, output: object, counts: Counts = None, **options: Unpack[Options]
    ) -> None:
        _calls.submit(self, "all_gather", input, output, dict(options, counts=counts))

    def reduce_scatter(
        self,
        input: object,
        output: object,
        op: str | PremulSum = "sum",
        counts: Counts = None,
        **options: Unpack[Options],
    ) -> None:
        _calls.submit(self, "reduce_scatter", input, output, dict(options, op=op, counts=counts))

    def all_to_all(
        self,
        input: object,
        output: object,
        counts: Sequence[Sequence[int]] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Every rank gives the whole of `counts[sender][receiver]`."""
        _calls.submit(self, "all_to_all", input, output, dict(options, counts=counts))

    def gather(
        self,
        input: object,
        output: object = None,
        root: int = 0,
        counts: Counts = None,
        **options: Unpack[Options],
    ) -> None:
        _calls.submit(
            self,
            "gather",
            input,
            output if root == self.rank else None,
            dict(options, root=root, counts=counts),
        )

    def scatter(
        self, input: object, output: object, root: int = 0, counts: Counts = None, **options: Unpack[Options]
    ) -> None:
        _calls.submit(
            self,
            "scatter",
            input if root == self.rank else None,
            output,
            dict(options, root=root, counts=counts),
        )

    def send_recv(self, input: object, output: object, shift: int = 1, **options: Unpack[Options]) -> None:
        """Each rank sends to rank + shift, modulo the size."""
        _calls.submit(self, "send_recv", input, output, dict(options, shift=shift))

    def barrier(self, stream: StreamLike = None, algorithm: str = "") -> None:
        call, handle = Call("barrier", algorithm=algorithm), stream_handle(stream)
        _groups.start(self._native, lambda: self._native.submit(call, 0, 0, handle))

    def send(self, data: object, peer: int, stream: StreamLike = None) -> None:
        handle = stream_handle(stream)
        view = view_of(data, f"rank {self.rank}: data", self.device, handle)
        _in_flight.start(
            self._native,
            self.device,
            handle,
            lambda: self._native.send(view.address, view.size, view.type, peer, handle),
        )

    def receive(self, data: object, peer: int, stream: StreamLike = None) -> None:
        handle = stream_handle(stream)
        view = view_of(data, f"rank {self.rank}: data", self.device, handle, writable=True)
        _in_flight.start(
            self._native,
            self.device,
            handle,
            lambda: self._native.receive(view.address, view.size, view.type, peer, handle),
        )

    def decide(self, call: Call) -> Decision:
        """The algorithm that a call would get out of place, why, and what spoke against the others."""
        return self._native.decide(call)

    def synchronize(self, stream: StreamLike = None) -> None:
        """Waits for the stream, then checks."""
        if _groups.is_open():
            raise InvalidArgumentError(
                "synchronize was called inside a group, whose calls have not started yet"
            )
        self._native.synchronize(stream_handle(stream))
        _in_flight.release_finished()

    def check(self) -> None:
        """Raises if the communicator was aborted, or a kernel's time ran out."""
        self._native.check()

    def set_timeout(self, seconds: float) -> None:
        self._native.set_timeout(seconds)

    @property
    def transports(self) -> list[str]:
        """Those that join this process to the others."""
        return self._native.transports

    @property
    def lost_ranks(self) -> list[int]:
        """Those whose processes are known to have died."""
        return self._native.lost_ranks

    def abort(self) -> None:
        """Ends all waiting, on every rank, for good. Any thread may call it."""
        self._native.abort()

    def close(self) -> None:
        self._native.close()
        _in_flight.release_finished()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        """Closes it. After an exception it aborts first, so that no other rank waits for this one."""
        if exception_type is not None:
            self.abort()
        self.close()

    def _derive(self, make: Callable[[], list[_native.Rank]]) -> list[Self]:
        try:
            return [type(self)(rank) for rank in _detached(make)]
        except KeyboardInterrupt:
            self.abort()
            raise
