"""Lockstep as the end of c10d's operators in PyTorch's dispatcher.

Tensor subclasses, modes, tracing and the profiler all act in the dispatcher. Its kernels for c10d call a
backend that is written in C++, which would tie a wheel to one build of PyTorch. So kernels in Python stand
just before those, at the key BackendSelect. They take the calls of Lockstep's groups, and pass on all others.
"""

import functools
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch._C import DispatchKey, DispatchKeySet
from torch._C import _distributed_c10d as c10d
from torch._C._dynamo import eval_frame

from ..errors import InvalidArgumentError
from .backend import Backend
from .operations import OPERATIONS, Operation
from .work import Work

F = TypeVar("F", bound=Callable[..., Any])
_LATER_KEYS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)


def never_compiled(function: F) -> F:
    """Nor is what it calls. Unlike torch.compiler.disable, this imports nothing and costs a call nothing."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class DispatchedGroup(dist.ProcessGroup):
    """A group whose collectives are PyTorch's own methods, which call the operators."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.membership.rank, backend.membership.size)
        self._backend = backend

    # The base class keeps these in its C++ backends, and this group has none.
    def getBackendName(self) -> str:
        return "lockstep"

    def getGroupName(self) -> str:
        return self._backend.name

    def setGroupName(self, name: str) -> None:
        self._backend.name = name

    def getGroupDesc(self) -> str:
        return self._backend.description

    def setGroupDesc(self, description: str) -> None:
        self._backend.description = description


class _Call(threading.local):
    """What does not survive the way through the dispatcher."""

    operator: dist.ReduceOp | None = None
    work: Work | None = None  # C++ passes on only its `wait` and `get_future`.


_call = _Call()


def through_dispatcher(method: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Calls a method of a DispatchedGroup."""
    outer, operator = _call.operator, dist.ReduceOp(dist.ReduceOp.SUM)
    for it in (*arguments, *named.values()):
        if hasattr(type(it), "reduceOp"):
            operator = it.reduceOp
        elif type(it) is dist.ReduceOp:
            operator = it
        elif type(it) is dist.ReduceOp.RedOpType:
            operator = dist.ReduceOp(it)
    _call.operator, _call.work = operator, None
    try:
        work = method(*arguments, **named)
        return _call.work or work
    finally:
        _call.operator, _call.work = outer, None


class _Boxer(dist.ProcessGroup):
    """A work loses its Python methods once only C++ holds it, unless it has come from a group's method."""

    def __init__(self) -> None:
        super().__init__(0, 1)
        self._options = dist.BarrierOptions()

    def barrier(self, opts: Any = None) -> Work | None:
        return _call.work

    def box(self, work: Work) -> Any:
        _call.work = work
        return dist.ProcessGroup.barrier(self, self._options).boxed()


def _operator_of(boxed: Any) -> dist.ReduceOp:
    """The dispatcher's argument shows no PREMUL_SUM's factor, and in older releases nothing at all."""
    if hasattr(boxed, "op") and (kind := dist.ReduceOp.RedOpType(boxed.op())) != dist.ReduceOp.PREMUL_SUM:
        return dist.ReduceOp(kind)
    if _call.operator is None:
        raise InvalidArgumentError("torch.ops.c10d hides this call's ReduceOp; use torch.distributed")
    return _call.operator


def _options_of(operation: Operation, given: dict[str, Any]) -> list[Any]:
    if operation.options is None:
        return []
    options = operation.options()
    if hasattr(options, "asyncOp"):
        options.asyncOp = given.get("async_op", given.get("asyncOp", True))
    options.timeout = timedelta(milliseconds=given.get("timeout", -1))
    if "reduce_op" in given:
        options.reduceOp = _operator_of(given["reduce_op"])
    if "root_rank" in given:
        options.rootRank = given["root_rank"]
    return [options]


def _register(
    library: torch.library.Library, name: str, run: Callable[[Backend, dict[str, Any]], Any]
) -> None:
    operator = getattr(torch.ops.c10d, name).default
    names = [it.name for it in operator._schema.arguments]
    position = names.index("process_group")

    @never_compiled
    def kernel(keys: DispatchKeySet, *arguments: Any) -> Any:
        group = dist.ProcessGroup.unbox(arguments[position])
        if not isinstance(group, DispatchedGroup) or keys.has(DispatchKey.Meta):
            return operator.redispatch(keys & _LATER_KEYS, *arguments)
        result = run(group._backend, dict(zip(names, arguments, strict=False)))
        return (arguments[0], result) if len(operator._schema.returns) == 2 else result

    library.impl(name, kernel, "BackendSelect", with_keyset=True)


def _run(operation: Operation, boxer: _Boxer, backend: Backend, given: dict[str, Any]) -> Any:
    values = [value for name, value in given.items() if name != "process_group"]
    return boxer.box(
        getattr(backend, operation.name)(*values[: len(operation.arguments)], *_options_of(operation, given))
    )


def _run_monitored_barrier(backend: Backend, given: dict[str, Any]) -> None:
    backend.monitored_barrier(given["timeout"] / 1000, given["wait_all_ranks"])


@never_compiled
def _batch_p2p_ops(keys: DispatchKeySet, *arguments: Any) -> Any:
    """PyTorch's own kernel asks a backend in C++ whether it coalesces."""
    functional = torch.ops._c10d_functional
    kinds, peers, tags, tensors, name = arguments
    if keys.has(DispatchKey.Meta) or not isinstance(c10d._resolve_process_group(name), DispatchedGroup):
        return functional.batch_p2p_ops.default.redispatch(keys & _LATER_KEYS, *arguments)
    if not {"isend", "irecv"}.issuperset(kinds):
        raise InvalidArgumentError(f"the batch has {kinds}; each must be isend or irecv")
    batch = list(zip(kinds, peers, tags, tensors, strict=True))
    return [getattr(functional, kind)(tensor, peer, tag, name) for kind, peer, tag, tensor in batch]


@functools.cache
def register_kernels() -> list[torch.library.Library]:
    """They last as long as their libraries do, which the cache keeps."""
    library, functional = (torch.library.Library(name, "IMPL") for name in ("c10d", "_c10d_functional"))
    boxer = _Boxer()
    for operation in OPERATIONS:
        _register(library, operation.operator, functools.partial(_run, operation, boxer))
    _register(library, "monitored_barrier_", _run_monitored_barrier)
    if hasattr(torch.ops._c10d_functional, "batch_p2p_ops"):
        functional.impl("batch_p2p_ops", _batch_p2p_ops, "BackendSelect", with_keyset=True)
    return [library, functional]
