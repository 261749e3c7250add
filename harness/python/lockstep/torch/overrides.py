"""The functions of PyTorch that work only with its own backends. For other groups they stay as they are."""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.nn.parallel import DistributedDataParallel

from .dispatch import DispatchedGroup


def _own(group: Any) -> Any:
    group = dist.group.WORLD if group is None else group
    return group if isinstance(group, DispatchedGroup) else None


def _override_monitored_barrier() -> None:
    """It refuses any backend that is not named Gloo."""
    original = dist.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
        if (own := _own(group)) is None:
            return original(group, timeout, wait_all_ranks)
        return own.monitored_barrier(
            timedelta(milliseconds=-1) if timeout is None else timeout, wait_all_ranks
        )

    dist.monitored_barrier = distributed_c10d.monitored_barrier = monitored_barrier


def _override_set_timeout() -> None:
    """It only warns."""
    original = distributed_c10d._set_pg_timeout

    @functools.wraps(original)
    def set_timeout(timeout: timedelta, group: Any = None) -> Any:
        return original(timeout, group) if (own := _own(group)) is None else own.set_timeout(timeout)

    distributed_c10d._set_pg_timeout = set_timeout


def _override_builtin_hook() -> None:
    """The one for float16 can't read a future that Python has finished. PyTorch has its like in Python."""
    original = DistributedDataParallel._register_builtin_comm_hook

    @functools.wraps(original)
    def register(model: Any, comm_hook_type: Any) -> None:
        if comm_hook_type != dist.BuiltinCommHookType.FP16_COMPRESS or _own(model.process_group) is None:
            original(model, comm_hook_type)
            return
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

        model.logger._set_comm_hook_name(str(comm_hook_type))
        dist._register_comm_hook(model.reducer, model.process_group, fp16_compress_hook)

    DistributedDataParallel._register_builtin_comm_hook = register  # type: ignore[method-assign, unused-ignore]


@functools.cache
def override_pytorch() -> None:
    if torch.cuda.device_count() == 0:  # Or PyTorch would stage a ShardedTensor's calls on one.
        dist.Backend.backend_capability["lockstep"] = ["cpu"]
    _override_monitored_barrier()
    _override_set_timeout()
    _override_builtin_hook()
