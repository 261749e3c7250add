"""What PyTorch builds on a process group."""

import copy
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

import lockstep


def model_and_expected_gradient(me):
    """The model, this rank's input, and the mean of all ranks' gradients."""
    torch.manual_seed(0)
    model, inputs = nn.Linear(3, 8), torch.randn(4, 2, 3)
    alone = copy.deepcopy(model)
    (alone(inputs).square().sum() / 4).backward()
    return model, inputs[me], alone.weight.grad


def test_fsdp_gives_the_mean_gradient(me):
    from torch.distributed.fsdp import fully_shard

    model, input, expected = model_and_expected_gradient(me)
    fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (4,)))
    model(input).square().sum().backward()
    torch.testing.assert_close(model.weight.grad.full_tensor(), expected)


def test_ddp_takes_a_hook_and_looks_for_unused_parameters(me):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    model, input, expected = model_and_expected_gradient(me)
    model.unused = nn.Parameter(torch.ones(1))
    wrapped = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    wrapped.register_comm_hook(None, allreduce_hook)
    wrapped(input).square().sum().backward()
    torch.testing.assert_close(model.weight.grad, expected)
    assert model.unused.grad is None


@pytest.mark.parametrize("hook", ["ALLREDUCE", "FP16_COMPRESS"])
def test_ddp_takes_a_builtin_hook(me, hook):
    model, input, expected = model_and_expected_gradient(me)
    wrapped = nn.parallel.DistributedDataParallel(model)
    wrapped._register_builtin_comm_hook(getattr(dist.BuiltinCommHookType, hook))
    wrapped(input).square().sum().backward()
    torch.testing.assert_close(model.weight.grad, expected, rtol=0.01, atol=0.01)
    assert torch.equal(model.weight.grad, model.weight.grad.half().float()) == (hook == "FP16_COMPRESS")


def test_ddp_averages_sparse_gradients(me):
    model = nn.Embedding(6, 2, sparse=True)
    wrapped = nn.parallel.DistributedDataParallel(model)
    wrapped(torch.tensor([0, me + 1])).sum().backward()
    assert model.weight.grad.to_dense()[:, 0].tolist() == [1, 0.25, 0.25, 0.25, 0.25, 0]


def test_a_ddp_model_is_compiled(me):
    model, input, expected = model_and_expected_gradient(me)
    compiled = torch.compile(nn.parallel.DistributedDataParallel(model), backend="aot_eager")
    for _ in range(3):  # The second rebuilds the buckets, with a broadcast.
        model.zero_grad()
        compiled(input).square().sum().backward()
        torch.testing.assert_close(model.weight.grad, expected)


@pytest.mark.parametrize("has_hook", [False, True])
def test_ddp_raises_the_error_of_a_failed_all_reduce(me, gloo, has_hook):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    group = dist.new_group()
    wrapped = nn.parallel.DistributedDataParallel(nn.Linear(3, 8), process_group=group)
    if has_hook:
        wrapped.register_comm_hook(group, allreduce_hook)
    dist.barrier(gloo)
    with pytest.raises(RuntimeError, match="count"):
        if me == 0:
            time.sleep(0.2)  # So that the others hold unfinished futures.
            dist.all_reduce(torch.ones(1), group=group)
        else:
            wrapped(torch.ones(3)).sum().backward()
    dist.barrier(gloo)
    dist.destroy_process_group(group)


@pytest.fixture(scope="module")
def parallel_output():
    """Makes a tensor-parallel layer's output, whose own all-reduce nothing has waited for."""
    from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module

    torch.manual_seed(0)
    layer = parallelize_module(nn.Linear(4, 4), dist.init_device_mesh("cpu", (4,)), RowwiseParallel())
    return torch.no_grad()(lambda: layer(torch.arange(3.0)[:, None] + dist.get_rank()))


@pytest.mark.parametrize("part", [..., 1, (slice(1, 3), slice(1, 3))], ids=["whole", "row", "strided"])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_output_of_a_parallel_layer_is_reduced_gathered_and_sent(me, parallel_output, part, is_async):
    values = parallel_output().clone()
    output, expected = parallel_output(), values.clone()
    assert type(output[part]) is not torch.Tensor
    gathered = [torch.zeros(values[part].shape) for _ in range(4)]
    works = [
        dist.all_gather(gathered, parallel_output()[part], async_op=is_async),
        dist.all_reduce(output[part], async_op=is_async),
    ]
    for work in filter(None, works):
        work.wait()
    expected[part] *= 4
    assert output.tolist() == expected.tolist()
    assert [it.tolist() for it in gathered] == [values[part].tolist()] * 4

    sent = dist.isend(output[part], me ^ 1)
    received = parallel_output()
    dist.recv(received[part], me ^ 1)
    sent.wait()
    assert received.tolist() == expected.tolist()


def test_a_communicator_takes_the_output_of_a_parallel_layer(parallel_output):
    (alone,) = lockstep.Communicator.create([lockstep.Device(0, "host")])
    copied = torch.zeros(4)
    alone.all_reduce(parallel_output()[1], copied)
    assert copied.tolist() == parallel_output()[1].tolist()


def test_a_tensor_with_no_memory_of_its_own_is_refused():
    from torch.distributed.tensor import DTensor

    whole = DTensor.from_local(torch.ones(2, 2), dist.init_device_mesh("cpu", (4,)))
    with pytest.raises(lockstep.InvalidArgumentError, match="DTensor, which has no memory"):
        lockstep.Communicator.create([lockstep.Device(0, "host")])[0].all_reduce(whole[1], torch.ones(2))
    with pytest.raises((RuntimeError, AssertionError), match=r"c10d.allreduce_|DeviceMesh"):  # DTensor's own.
        dist.all_reduce(whole[1])


def test_a_checkpoint_is_saved_in_the_background(me, tmp_path):
    from torch.distributed import checkpoint

    folder = [tmp_path]
    dist.broadcast_object_list(folder)
    checkpoint.async_save({f"rank {me}": torch.tensor([me])}, checkpoint_id=folder[0]).result()
    loaded = {f"rank {3 - me}": torch.tensor([-1])}
    checkpoint.load(loaded, checkpoint_id=folder[0])
    assert loaded[f"rank {3 - me}"].item() == 3 - me
