"""PyTorch's collectives in Lockstep's terms.

Each function checks its tensors at once, and returns the step that a queue is to run. Tensors that are not
contiguous, and lists of tensors, go through a copy.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .. import _types
from .._native import Call
from ..errors import InvalidArgumentError
from .tensors import Copy, buffer_of, turned

Tensors = Sequence[Tensor]

_TYPES = {getattr(torch, name): type for name, type in _types.FROM_NUMPY.items() if hasattr(torch, name)}
_OPS = {
    ReduceOp.SUM.value: "sum",
    ReduceOp.AVG.value: "avg",
    ReduceOp.PRODUCT.value: "prod",
    ReduceOp.MIN.value: "min",
    ReduceOp.MAX.value: "max",
    ReduceOp.BAND.value: "and",
    ReduceOp.BOR.value: "or",
    ReduceOp.BXOR.value: "xor",
    ReduceOp.PREMUL_SUM.value: "premul_sum",
}


@dataclass(slots=True)
class Exchange:
    """A message to and from each rank, since a rank of an all-to-all knows only its own sizes."""

    type: str
    sent: list[tuple[int, int]]  # The address, and the count.
    received: list[tuple[int, int]]


@dataclass(slots=True)
class Step:
    call: Call | Exchange
    text: str  # The same on every rank.
    input: Tensor | None = None
    output: Tensor | None = None
    scalar: Tensor | None = None
    before: Sequence[Copy] = ()
    after: Sequence[Copy] = ()

    def addresses(self) -> tuple[int, int, int]:
        input, output, scalar = self.input, self.output, self.scalar
        return (
            0 if input is None else input.data_ptr(),
            0 if output is None else output.data_ptr(),
            0 if scalar is None else scalar.data_ptr(),
        )

    def tensors_on_gpu(self) -> list[Tensor]:
        """A premultiplied sum's factor may be on the CPU, whatever the others are on."""
        copied = [it for copy in (*self.before, *self.after) for it in copy]
        scalar = [self.scalar] if self.scalar is not None and self.scalar.is_cuda else []
        return [it for it in (self.input, self.output, *copied, *scalar) if it is not None]


BARRIER = Step(Call("barrier"), "barrier")


def text_of_all(steps: Sequence[Step]) -> str:
    if len(steps) == 1:
        return steps[0].text
    return f"{len(steps)} coalesced calls: " + ", ".join(it.text for it in steps[:4])


def wire_type(dtype: torch.dtype, op: str | None = None) -> tuple[str, int]:
    """The type that stands for `dtype`, and how many of it make one element. No `op` means only moving it."""
    if dtype in _TYPES:
        return _TYPES[dtype], 1
    if dtype.is_complex and op in (None, "sum", "avg", "premul_sum"):
        return _TYPES[dtype.to_real()], 2
    if op is None:
        return "u8", dtype.itemsize
    raise InvalidArgumentError(f"the tensor has the type {dtype}, which has no {op}")


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.lru_cache(maxsize=1024)
def _call(
    collective: str, dtype: torch.dtype, op: str | None, sizes: int | tuple[int, ...], root: int | None = None
) -> tuple[Call, str]:
    type, unit = wire_type(dtype, op)
    details = [f"{sizes} {name_of(dtype)}", op, None if root is None else f"root {root}"]
    text = f"{collective}({', '.join(filter(None, details))})"
    if isinstance(sizes, int):
        return Call(collective, type, op or "sum", sizes * unit, root=root or 0), text
    return Call(collective + "_v", type, op or "sum", counts=[size * unit for size in sizes]), text


def _block_sizes(tensors: Tensors) -> int | tuple[int, ...]:
    sizes = tuple(tensor.numel() for tensor in tensors)
    return sizes[0] if len(set(sizes)) == 1 else sizes


def operator_name(op: Any) -> str:
    return _OPS[op.op.value]


def _operator(op: Any, like: Tensor) -> tuple[str, Tensor | None]:
    """Its name, and the scalar of a premul_sum."""
    name = operator_name(op)
    if name != "premul_sum":
        return name, None
    scalar = torch.as_tensor(op.__getstate__()[1]).detach().to(like.dtype.to_real(), copy=True)
    if scalar.numel() != 1:
        raise InvalidArgumentError(
            f"the factor of a PREMUL_SUM has {scalar.numel()} elements; it must have one"
        )
    return name, scalar


def _require(what: str, tensors: Tensors, like: Tensor, *, length: int = 1, size: int | None = None) -> None:
    if len(tensors) != length:
        raise InvalidArgumentError(
            f"{what} has {len(tensors)} tensors; it needs one for each of {length} ranks"
        )
    for tensor in tensors:
        if tensor.dtype != like.dtype:
            raise InvalidArgumentError(f"{what} has the type {tensor.dtype}; it must be {like.dtype}")
        if size is not None and tensor.numel() != size:
            raise InvalidArgumentError(f"{what} has {tensor.numel()} elements; this call needs {size}")


def _in_place(
    call: tuple[Call, str], tensor: Tensor, scalar: Tensor | None = None, *, changes: bool = True
) -> Step:
    data, copies = buffer_of((tensor,))
    return Step(*call, data, data, scalar, copies, turned(copies) if copies and changes else ())


def _clashes(block: Tensor, whole: Tensor, me: int) -> bool:
    """Whether they overlap, other than as in place."""
    offset: int = block.data_ptr() - whole.data_ptr()
    return bool(-block.nbytes < offset < whole.nbytes and offset != me * block.nbytes)


def _between(
    call: tuple[Call, str],
    inputs: Tensors,
    outputs: Tensors,
    scalar: Tensor | None = None,
    *,
    apart: bool = False,
) -> Step:
    """Each list is the blocks of one buffer."""
    (input, before), (output, after) = buffer_of(inputs, apart=apart), buffer_of(outputs)
    return Step(*call, input, output, scalar, before, turned(after))


def all_reduce(tensor: Tensor, op: ReduceOp) -> Step:
    name, scalar = _operator(op, tensor)
    return _in_place(_call("all_reduce", tensor.dtype, name, tensor.numel()), tensor, scalar)


def reduce(tensor: Tensor, op: ReduceOp, root: int, me: int) -> Step:
    name, scalar = _operator(op, tensor)
    return _in_place(
        _call("reduce", tensor.dtype, name, tensor.numel(), root), tensor, scalar, changes=me == root
    )


def broadcast(tensor: Tensor, root: int, me: int) -> Step:
    return _in_place(_call("broadcast", tensor.dtype, None, tensor.numel(), root), tensor, changes=me != root)


def all_gather(outputs: Tensors, input: Tensor, me: int, ranks: int) -> Step:
    _require("the output list", outputs, input, length=ranks)
    _require("this rank's output", [outputs[me]], input, size=input.numel())
    return _between(_call("all_gather", input.dtype, None, _block_sizes(outputs)), [input], outputs)


def all_gather_single(output: Tensor, input: Tensor, me: int, ranks: int) -> Step:
    _require("the output", [output], input, size=ranks * input.numel())
    call = _call("all_gather", input.dtype, None, input.numel())
    return _between(call, [input], [output], apart=_clashes(input, output, me))


def reduce_scatter(output: Tensor, inputs: Tensors, op: ReduceOp, me: int, ranks: int) -> Step:
    _require("the input list", inputs, output, length=ranks)
    _require("this rank's input", [inputs[me]], output, size=output.numel())
    name, scalar = _operator(op, output)
    return _between(
        _call("reduce_scatter", output.dtype, name, _block_sizes(inputs)), inputs, [output], scalar
    )


def reduce_scatter_single(output: Tensor, input: Tensor, op: ReduceOp, me: int, ranks: int) -> Step:
    _require("the input", [input], output, size=ranks * output.numel())
    name, scalar = _operator(op, output)
    call = _call("reduce_scatter", output.dtype, name, output.numel())
    return _between(call, [input], [output], scalar, apart=_clashes(output, input, me))


def gather(outputs: Tensors, input: Tensor, root: int, me: int, ranks: int) -> Step:
    _require("the output list", outputs, input, length=ranks if me == root else 0, size=input.numel())
    return _between(_call("gather", input.dtype, None, input.numel(), root), [input], outputs)


def scatter(output: Tensor, inputs: Tensors, root: int, me: int, ranks: int) -> Step:
    _require("the input list", inputs, output, length=ranks if me == root else 0, size=output.numel())
    return _between(_call("scatter", output.dtype, None, output.numel(), root), inputs, [output])


def all_to_all(outputs: Tensors, inputs: Tensors, ranks: int) -> Step:
    like = inputs[0] if inputs else torch.empty(0)
    _require("the input list", inputs, like, length=ranks)
    _require("the output list", outputs, like, length=ranks)
    return _exchange(outputs, inputs, [it.numel() for it in outputs], [it.numel() for it in inputs])


def _exchange(outputs: Tensors, inputs: Tensors, received: Sequence[int], sent: Sequence[int]) -> Step:
    """Each list of tensors is one buffer, in which the blocks have those sizes."""
    dtype = inputs[0].dtype
    type, unit = wire_type(dtype)
    output, after = buffer_of(outputs)
    assert output is not None
    overlaps = output.untyped_storage().data_ptr() == inputs[0].untyped_storage().data_ptr()
    input, before = buffer_of(inputs, apart=overlaps)
    assert input is not None

    def blocks(buffer: Tensor, sizes: Sequence[int]) -> list[tuple[int, int]]:
        starts = itertools.accumulate((size * dtype.itemsize for size in sizes), initial=buffer.data_ptr())
        return [(start, size * unit) for start, size in zip(starts, sizes, strict=False)]

    exchange = Exchange(type, blocks(input, sent), blocks(output, received))
    return Step(exchange, f"all_to_all({name_of(dtype)})", input, output, None, before, turned(after))


def _split(what: str, tensor: Tensor, splits: Sequence[int], ranks: int) -> list[int]:
    """From rows to elements."""
    rows = tensor.shape[0] if tensor.dim() > 0 else 0
    sizes = list(splits) or [rows // ranks] * ranks
    if tensor.dim() == 0 or len(sizes) != ranks or sum(sizes) != rows or min(sizes) < 0:
        raise InvalidArgumentError(
            f"{what} has {rows} rows, which don't split into {sizes} for {ranks} ranks"
        )
    return [size * math.prod(tensor.shape[1:]) for size in sizes]


def all_to_all_single(
    output: Tensor, input: Tensor, output_splits: Sequence[int], input_splits: Sequence[int], ranks: int
) -> Step:
    _require("the output", [output], input)
    sent = _split("the input", input, input_splits, ranks)
    return _exchange([output], [input], _split("the output", output, output_splits, ranks), sent)
