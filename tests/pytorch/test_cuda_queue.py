"""The path of CUDA tensors, with the emulator's streams and memory standing in for torch.cuda's.

The emulator's streams are really asynchronous, so a missing wait gives stale data or a reported race.
"""

import contextlib
import ctypes
import threading

import numpy as np
import pytest
import torch
import torch.distributed as dist

import lockstep
from lockstep import _native
from lockstep.torch import steps
from lockstep.torch.channels import Channels
from lockstep.torch.cuda_queue import CudaQueue
from lockstep.torch.setup import Membership, Options

SIZE = 256


class Cuda(threading.local):
    def __init__(self):
        self.device = lockstep.Device(0, "emu")
        self.current = self.Stream()

    def synchronize(self, device):
        pass

    def Stream(self, device=None, priority=0):
        return Stream(self.device)

    def current_stream(self, device=None):
        return self.current

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before


class Stream:
    def __init__(self, device):
        self.device, self.own = device, lockstep.Stream(device)
        self.cuda_stream = self.own.cuda_stream

    def record_event(self):
        event = _native.Event(self.device)
        event.record(self.cuda_stream)
        return event

    def wait_event(self, event):
        event.hold(self.cuda_stream)


def tensor_over(array):
    address = array.__cuda_array_interface__["data"][0]
    return torch.frombuffer((ctypes.c_float * len(array)).from_address(address), dtype=torch.float32)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_comes_after_earlier_work_and_before_later_work(monkeypatch, is_async):
    cuda, recorded = Cuda(), []
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: recorded.append(stream))
    (ours,), (users,) = (lockstep.Communicator.create([cuda.device]) for _ in range(2))
    queue = CudaQueue(ours._native, dist.HashStore(), cuda.device, 200)
    source = lockstep.Array.of(cuda.device, np.arange(SIZE, dtype=np.float32))
    middle, target = lockstep.Array(cuda.device, SIZE), lockstep.Array(cuda.device, SIZE)
    tensor = tensor_over(middle)

    users.all_reduce(source, middle, stream=cuda.current)
    step = steps.all_reduce(tensor, torch.distributed._make_nccl_premul_sum(3.0))
    queue.run([step], [tensor], is_async, None).wait()
    users.all_reduce(middle, target, stream=cuda.current)

    assert target.read(cuda.current).tolist() == list(range(0, 3 * SIZE, 3))
    assert {stream is cuda.current for stream in recorded} == ({False} if is_async else set())


@pytest.mark.parametrize("tags", [(0, 0), (0, 7), (7, 8)])
def test_messages_stay_on_the_gpu_and_follow_its_stream(monkeypatch, me, gloo, tags):
    cuda = Cuda()
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: pytest.fail("a message went through the host"))
    store = dist.PrefixStore("channels", dist.group.WORLD.get_group_store())
    channels = Channels(Membership(store, me, 4, 200, Options()), cuda.device, cuda.device)
    (user,) = lockstep.Communicator.create([cuda.device])
    sent, received, results = ([lockstep.Array(cuda.device, SIZE) for _ in tags] for _ in range(3))
    after, before = (me + 1) % 4, (me - 1) % 4

    # Freeing an array waits for the GPU, so none is freed while a receive is on it.
    turns = [
        [lockstep.Array.of(cuda.device, np.full(SIZE, 100 * turn + 10 * me + n, "f4")) for n in (0, 1)]
        for turn in (0, 1)
    ]

    for turn, sources in enumerate(turns):  # The first makes the channels. Every rank receives, then sends.
        order = [0, 1] if tags[0] == tags[1] else [1, 0]
        works = [channels.post(tensor_over(received[n]), before, tags[n], sends=False) for n in order]
        for source, array, tag in zip(sources, sent, tags, strict=True):
            user.all_reduce(source, array, stream=cuda.current)
            works.append(channels.post(tensor_over(array), after, tag, sends=True))
        for work in works:
            work.wait()
        for n in order:
            user.all_reduce(received[n], results[n], stream=cuda.current)
            assert set(results[n].read(cuda.current)) == {100 * turn + 10 * before + n}

    with pytest.raises(lockstep.InvalidArgumentError, match="name the source"):
        channels.post(tensor_over(received[0]), -1, 0, sends=False)
    dist.barrier(gloo)
    channels.close()
