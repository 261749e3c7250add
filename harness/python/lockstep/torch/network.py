"""Finds the network that joins a group's machines, from what the job has set for Gloo or NCCL."""

import os
import socket
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

import torch.distributed as dist

from .. import _native
from ..errors import InvalidArgumentError, NetworkError


def _machine() -> str:
    """Processes for which it is the same share a loopback."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text()} {os.readlink('/proc/self/ns/net')}"


def _master(store: dist.Store) -> str:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if isinstance(store, dist.TCPStore):
        return str(store.host)
    return os.environ.get("MASTER_ADDR") or socket.gethostname()


def _address_towards(host: str) -> str:
    """This machine's, on the route there. Empty if there is none, or it is the loopback. Nothing is sent."""
    try:
        family, kind, _, _, address = min(socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM))  # IPv4 first.
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            own: str = probe.getsockname()[0]
    except OSError:
        return ""
    return "" if ip_address(own).is_loopback else own


def _use_first_of(names: str, /) -> None:
    _native.set_default_interface(names.split(",")[0])


def _use_named_interface() -> bool:
    for variable, use in [
        ("GLOO_SOCKET_IFNAME", _use_first_of),
        ("NCCL_SOCKET_IFNAME", _native.set_default_interface_from_list),
    ]:
        if names := os.environ.get(variable):
            try:
                use(names)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{variable}: {error}") from None
            return True
    return False


def choose_interface(store: dist.Store, all_gather: Callable[[str], list[str]]) -> None:
    """Every rank calls it. A group on one machine opens no port to others."""
    if len(set(all_gather(_machine()))) == 1:
        return
    master = _master(store)
    own = _address_towards(master)
    others = filter(None, all_gather(own))
    if os.environ.get("LOCKSTEP_INTERFACE") or _use_named_interface():
        return
    # The master's machine may know its own name as the loopback.
    address = own or next(filter(None, map(_address_towards, others)), "")
    if not address:
        raise NetworkError(
            f"the group is on several machines, and no network of this one leads to {master!r} or to another "
            "rank; set GLOO_SOCKET_IFNAME to the interface that joins them"
        )
    _native.set_default_interface(address)
