"""The process group that PyTorch and its users hold."""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _len_torch_dispatch_stack
from torch._C._autograd import _profiler_enabled
from torch._C._distributed_c10d import _allow_inflight_collective_as_graph_input

from ..errors import InvalidArgumentError
from .backend import Backend
from .dispatch import DispatchedGroup, never_compiled, register_kernels, through_dispatcher
from .operations import OPERATIONS, OTHER, TENSOR, Operation
from .overrides import override_pytorch
from .setup import Membership, Options, seconds_of
from .tensors import has_lazy_sign

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _inherited_options() -> Options:
    default = dist.group.WORLD
    return default._backend.membership.options if isinstance(default, ProcessGroup) else Options()


class ProcessGroup(DispatchedGroup):
    """Its collectives are added below, one for each of OPERATIONS."""

    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: timedelta, options: Options | None
    ) -> None:
        if not isinstance(options, Options | None):
            raise InvalidArgumentError(
                f"pg_options is a {type(options).__name__}; give a lockstep.torch.Options"
            )
        register_kernels()
        override_pytorch()
        membership = Membership(store, rank, size, seconds_of(timeout), options or _inherited_options())
        super().__init__(Backend(membership))
        self._dispatched = DispatchedGroup(self._backend)
        self._process = os.getpid()
        atexit.register(self._leave)

    def set_timeout(self, timeout: timedelta) -> None:
        self._backend.set_timeout(seconds_of(timeout))

    def abort(self) -> None:
        self._backend.abort()

    def shutdown(self) -> None:
        atexit.unregister(self._leave)
        self._backend.close()

    # The base class keeps these in its C++ backends, and this group has none.
    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(it) for it in dist.Backend.backend_capability["lockstep"]]

    supports_splitting = supports_coalescing = False

    def _get_backend(self, device: torch.device) -> Self:
        return self

    def _get_sequence_number_for_group(self) -> int:
        return self._backend.calls

    def _set_sequence_number_for_group(self) -> None:
        """It starts at 0 on every rank."""

    def get_group_store(self) -> dist.Store:
        return self._backend.membership.store

    def _leave(self) -> None:
        """At exit, nobody is left to wait for unfinished work."""
        if os.getpid() != self._process:  # A forked child.
            return
        if not self._backend.is_idle:
            self.abort()
        self.shutdown()


def _is_plain(argument: Any, kind: int) -> bool:
    if kind == TENSOR:
        return type(argument) in _PLAIN_TYPES and not argument.is_meta
    if kind == OTHER:
        return type(argument) is int or (type(argument) is list and all(type(it) is int for it in argument))
    if type(argument) is not list:
        return False
    for it in argument:  # noqa: SIM110  A generator would take as long as the rest of the check.
        if not _is_plain(it, kind - 1):
            return False
    return True


def _has_lazy_sign(arguments: Sequence[Any]) -> bool:
    """The dispatcher would give the call a copy of such a tensor, and so lose the result."""
    return any(
        _has_lazy_sign(it) if type(it) is list else type(it) in _PLAIN_TYPES and has_lazy_sign(it)
        for it in arguments
    )


def _method(operation: Operation, name: str) -> Callable[..., Any]:
    """If nothing in the dispatcher would act on a call, it goes straight to where that would send it.

    That saves most of a small call's time, and the turns that a busy thread would get at the GIL.
    """
    kinds, options, run = operation.arguments, operation.options, getattr(Backend, operation.name)
    count = len(kinds) + (options is not None)

    def method(self: ProcessGroup, *arguments: Any, **named: Any) -> Any:
        if len(named) == 1 and "opts" in named:
            arguments += (named.pop("opts"),)
        if (
            len(arguments) == count
            and not named
            and (options is None or type(arguments[-1]) is options)
            and all(map(_is_plain, arguments, kinds))
            and (
                not (
                    _len_torch_dispatch_stack()
                    or _profiler_enabled()
                    or _allow_inflight_collective_as_graph_input()
                )
                or _has_lazy_sign(arguments)
            )
        ):
            return run(self._backend, *arguments)
        return through_dispatcher(getattr(self._dispatched, name), arguments, named)

    method.__name__ = name
    return never_compiled(method)


for _operation in OPERATIONS:
    for _name in (_operation.name, _operation.older_name):
        if hasattr(dist.ProcessGroup, _name):
            setattr(ProcessGroup, _name, _method(_operation, _name))
