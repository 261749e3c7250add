"""What a process group does, for plain tensors. The methods have the arguments of a backend in C++."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch._C._autograd import _profiler_enabled
from torch._C._profiler import _RecordFunctionFast

from .._native import Device
from ..array import HOST
from ..errors import InvalidArgumentError
from . import sparse, steps
from .channels import Channels
from .cuda_queue import CudaQueue
from .host_queue import HostQueue
from .messages import ANY_SOURCE, Messages
from .monitored_barrier import monitored_barrier
from .setup import Membership
from .steps import Step
from .tensors import device_of
from .work import Work, limit_of

Tensors = list[Tensor]


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise InvalidArgumentError(f"the call has {len(items)} tensors or lists for this rank; it takes one")
    return items[0]


def _is_async(opts: Any) -> bool:
    return getattr(opts, "asyncOp", True)  # Older releases always wait afterwards.


def _pairs(outputs: Sequence[Any], inputs: Tensors) -> list[tuple[Any, Tensor]]:
    if len(outputs) != len(inputs):
        raise InvalidArgumentError(f"the call has {len(outputs)} outputs for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


class Backend:
    """CPU tensors use the host backend. CUDA tensors get a communicator at their first collective."""

    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        self.name = self.description = ""
        self.calls = 0
        self._me, self._ranks = membership.rank, membership.size
        membership.choose_interface()
        self._host = HostQueue(*membership.join(HOST), membership.timeout)
        self._messages = Messages(self._host.rank)
        self._device: torch.device | None = None
        self._cuda: CudaQueue | None = None
        self._channels: Channels | None = None

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        tensor = _only(tensors)
        if tensor.is_sparse:
            return self._sparse_allreduce(tensor, opts)
        device = device_of(tensors)
        return self._run(device, [steps.all_reduce(tensor, opts.reduceOp)], tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        device = device_of(tensors)
        return self._run(device, [steps.all_reduce(it, opts.reduceOp) for it in tensors], tensors, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        device = device_of(tensors)
        step = steps.reduce(_only(tensors), opts.reduceOp, opts.rootRank, self._me)
        return self._run(device, [step], tensors, opts)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        device = device_of(tensors)
        return self._run(device, [steps.broadcast(_only(tensors), opts.rootRank, self._me)], tensors, opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        blocks = _only(outputs)
        device = device_of([*blocks, *inputs])
        return self._run(
            device, [steps.all_gather(blocks, _only(inputs), self._me, self._ranks)], blocks, opts
        )

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        results = [it for of_rank in outputs for it, _ in _pairs(of_rank, inputs)]
        device = device_of([*results, *inputs])
        each = [
            steps.all_gather([of_rank[index] for of_rank in outputs], it, self._me, self._ranks)
            for index, it in enumerate(inputs)
        ]
        return self._run(device, each, results, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        device = device_of([*outputs, *inputs])
        each = [steps.all_gather_single(*pair, self._me, self._ranks) for pair in _pairs(outputs, inputs)]
        return self._run(device, each, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        blocks = _only(inputs)
        device = device_of([*outputs, *blocks])
        step = steps.reduce_scatter(_only(outputs), blocks, opts.reduceOp, self._me, self._ranks)
        return self._run(device, [step], outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        device = device_of([*outputs, *inputs])
        each = [
            steps.reduce_scatter_single(*it, opts.reduceOp, self._me, self._ranks)
            for it in _pairs(outputs, inputs)
        ]
        return self._run(device, each, outputs, opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        blocks = _only(outputs) if outputs else []
        device = device_of([*blocks, *inputs])
        step = steps.gather(blocks, _only(inputs), opts.rootRank, self._me, self._ranks)
        return self._run(device, [step], blocks, opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        blocks = _only(inputs) if inputs else []
        device = device_of([*outputs, *blocks])
        step = steps.scatter(_only(outputs), blocks, opts.rootRank, self._me, self._ranks)
        return self._run(device, [step], outputs, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        device = device_of([*outputs, *inputs])
        return self._run(device, [steps.all_to_all(outputs, inputs, self._ranks)], outputs, opts)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_splits: list[int], input_splits: list[int], opts: Any
    ) -> Work:
        device = device_of([output, input])
        step = steps.all_to_all_single(output, input, output_splits, input_splits, self._ranks)
        return self._run(device, [step], [output], opts)

    def barrier(self, opts: Any) -> Work:
        """Each rank also waits for what it has given to its GPU."""
        if (cuda := self._cuda) is not None:
            marks = cuda.marks()

            def wait_for_gpu() -> None:
                for mark in marks:
                    mark.synchronize()
                cuda.check()

            self._host.run_python(wait_for_gpu, [], _is_async(opts))
        return self._run(None, [steps.BARRIER], [], opts)

    def monitored_barrier(self, timeout: float, waits_for_all: bool) -> None:
        limit = self.membership.timeout if timeout < 0 else timeout
        monitored_barrier(self._messages, self._me, self._ranks, limit, waits_for_all)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._post(_only(tensors), peer, tag, sends=True)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._post(_only(tensors), peer, tag, sends=False)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, ANY_SOURCE, tag)

    def set_timeout(self, seconds: float) -> None:
        self.membership.timeout = seconds
        self._host.native.set_timeout(seconds)
        if self._cuda:
            self._cuda.timeout = seconds

    @property
    def is_idle(self) -> bool:
        return self._host.native.is_idle

    def abort(self) -> None:
        self._host.native.abort()
        if self._cuda:
            self._cuda.rank.abort()
        if self._channels:
            self._channels.abort()

    def close(self) -> None:
        self._messages.close()
        for part in (self._host, self._cuda, self._channels):
            if part:
                part.close()

    def _sparse_allreduce(self, tensor: Tensor, opts: Any) -> Work:
        if (name := steps.operator_name(opts.reduceOp)) != "sum":
            raise InvalidArgumentError(f"the tensor is sparse, so it has a sum but no {name}")
        each = c10d.AllgatherOptions()
        each.asyncOp, each.timeout = False, opts.timeout

        def reduce() -> None:
            sparse.all_reduce(tensor, self._ranks, lambda blocks, own: self.allgather([blocks], [own], each))

        if tensor.is_cpu:
            return self._host.run_python(reduce, [tensor], _is_async(opts))
        reduce()
        return Work([tensor])

    def _gpu(self, device: torch.device) -> Device:
        self._device = self._device or device
        if device != self._device:
            raise InvalidArgumentError(
                f"wrong device: the tensors are on {device}; this group uses {self._device}"
            )
        return Device(device.index, "cuda")

    def _post(self, tensor: Tensor, peer: int, tag: int, *, sends: bool) -> Work:
        device = device_of([tensor])
        route: Messages | Channels = self._messages
        if device is not None:
            gpu = self._gpu(device)
            route = self._channels = self._channels or Channels(self.membership, gpu, device)
        if not _profiler_enabled():
            return route.post(tensor, peer, tag, sends=sends)
        with self._profiled("send" if sends else "recv", [tensor], [tensor]):
            return route.post(tensor, peer, tag, sends=sends)

    def _run(self, device: torch.device | None, each: list[Step], results: Tensors, opts: Any) -> Work:
        queue: HostQueue | CudaQueue = self._host
        if device is not None:
            gpu = self._gpu(device)
            if self._cuda is None:
                self._cuda = CudaQueue(*self.membership.join(gpu), device, self.membership.timeout)
            queue = self._cuda
        self.calls += 1
        if not each or not _profiler_enabled():
            return queue.run(each, list(results), _is_async(opts), limit_of(opts.timeout))
        inputs = [it.input for it in each if it.input is not None]
        with self._profiled(each[0].text.partition("(")[0], inputs, results):
            return queue.run(each, list(results), _is_async(opts), limit_of(opts.timeout))

    def _profiled(self, name: str, inputs: Tensors, outputs: Tensors) -> Any:
        """With the keys that NCCL's events have."""
        details = {
            "Collective name": name,
            "Process Group Name": self.name,
            "Process Group Description": self.description,
            "Group size": self._ranks,
            "In msg nelems": sum(it.numel() for it in inputs),
            "Out msg nelems": sum(it.numel() for it in outputs),
            "dtype": next((steps.name_of(it.dtype) for it in (*inputs, *outputs)), ""),
        }
        return _RecordFunctionFast(f"lockstep:{name}", inputs, details)
