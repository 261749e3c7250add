"""Tells PyTorch the backend's name as it starts, and loads nothing of Lockstep until a group is made."""

from typing import Any


def _create(common: Any, options: Any) -> Any:
    from lockstep.torch import ProcessGroup

    return ProcessGroup(common.store, common.group_rank, common.group_size, common.timeout, options)


class _Plugins(dict[str, Any]):
    """Lockstep can be looked up, but is not listed.

    If PyTorch lists any plug-in, it gives a group such as "cpu:gloo" no default backend, and so no name and
    no sequence numbers.
    """

    def keys(self) -> Any:
        return [name for name in self if name != "LOCKSTEP"]


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "LOCKSTEP"):
        dist.Backend.register_backend("lockstep", _create, extended_api=True, devices=["cpu", "cuda"])
        dist.Backend._plugins = _Plugins(dist.Backend._plugins)
