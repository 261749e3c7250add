"""Where a call's tensors are, and the contiguous buffers that stand in for those that are not."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _dispatch_keys

from ..errors import InvalidArgumentError

Copy = tuple[Tensor, Tensor]  # To the first from the second, of one shape.
_LAZY_SIGNS = (DispatchKeySet(DispatchKey.Conjugate) | DispatchKeySet(DispatchKey.Negative)).raw_repr()


def _require_memory(tensor: Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        layout = "a nested layout" if tensor.is_nested else f"the layout {tensor.layout}"
        raise InvalidArgumentError(f"a tensor has {layout}; it must be dense, or sparse_coo in all_reduce")
    extent = tensor.numel()
    if extent == 0:
        return
    if not tensor.is_contiguous():
        extent = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    try:
        storage = tensor.untyped_storage()
        held = storage.nbytes() if storage.data_ptr() else 0
    except RuntimeError as error:
        raise InvalidArgumentError(f"a tensor's memory can't be reached: {error}") from None
    needed = (tensor.storage_offset() + extent) * tensor.element_size()
    if needed > held:
        raise InvalidArgumentError(
            f"a tensor's memory can't be reached: it needs {needed} bytes of its storage, which holds {held}"
        )


def device_of(tensors: Sequence[Tensor]) -> torch.device | None:
    """None for the CPU. Refuses what a call could not read and write."""
    device = None if not tensors or tensors[0].is_cpu else tensors[0].device
    for tensor in tensors:
        if not (tensor.is_cpu if device is None else tensor.is_cuda and tensor.device == device):
            places = ", ".join(sorted({str(it.device) for it in tensors}))
            raise InvalidArgumentError(
                f"wrong device: the tensors are on {places}; use the CPU or one CUDA device"
            )
        _require_memory(tensor)
    return device


def has_lazy_sign(tensor: Tensor) -> bool:
    """Its memory holds the conjugates or the negatives of its values."""
    return bool(_dispatch_keys(tensor).raw_repr() & _LAZY_SIGNS)  # is_conj would give up the GIL.


def buffer_of(blocks: Sequence[Tensor], *, apart: bool = False) -> tuple[Tensor | None, list[Copy]]:
    """One buffer for the blocks in a row, and the copies that would fill it. If `apart`, always a new one."""
    if not blocks:
        return None, []
    if len(blocks) == 1 and not apart and blocks[0].is_contiguous() and not has_lazy_sign(blocks[0]):
        return blocks[0], []
    sizes = [it.numel() for it in blocks]
    whole = torch.empty(sum(sizes), dtype=blocks[0].dtype, device=blocks[0].device)
    return whole, [(part.view(it.shape), it) for part, it in zip(whole.split(sizes), blocks, strict=True)]


def turned(copies: Sequence[Copy]) -> list[Copy]:
    return [(source, target) for target, source in copies]


def copy_all(copies: Sequence[Copy]) -> None:
    """Unseen by autograd, as the library's own writes are."""
    with torch.inference_mode():  # The one mode in which any tensor may be written.
        for target, source in copies:
            target.data.copy_(source)
