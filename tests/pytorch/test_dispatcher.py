"""What acts on a call in PyTorch's dispatcher, and the ways to a call that lead through it."""

import gc
import json
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor.debug import CommDebugMode

functional = torch.ops._c10d_functional


def every_call(me, group):
    """Makes each of c10d's operations, and gives all their results."""

    def own(size=4):
        return torch.arange(float(size)) + 10 * me

    def blocks():
        return list(own().split(1))

    results = []

    def call(function, output, *arguments, **options):
        work = function(output, *arguments, group=group, async_op=True, **options)
        work.wait()
        if group is None:  # Some of Gloo's never say so.
            assert work.done() if isinstance(work, torch.Future) else work.is_completed()
        results.append(output)

    call(dist.all_reduce, own(), dist.ReduceOp.MAX)
    call(dist.all_reduce_coalesced, [own(), own(2)])
    call(dist.broadcast, own(), 2)
    call(dist.all_gather, blocks(), own(1))
    call(dist.all_gather_coalesced, [[it] for it in blocks()], [own(1)])
    call(dist.all_gather_into_tensor, own(), own(1))
    call(dist.reduce_scatter_tensor, own(1), own())
    call(dist.reduce_scatter, own(1), blocks(), dist.ReduceOp.MIN)
    call(dist.all_to_all_single, own(), own(), [1] * 4, [1] * 4)
    call(dist.scatter, own(1), blocks() if me == 1 else None, 1)
    gathered, reduced, received = blocks(), own(), own()
    dist.gather(own(1), gathered if me == 3 else None, 3, group=group)
    dist.reduce(reduced, 1, group=group)
    sent = dist.isend(own(), me ^ 1, group, tag=5)
    source = dist.recv(received, group=group, tag=5)
    sent.wait()
    dist.barrier(group)
    return [*results, gathered, reduced * (me == 1), received, source]


@pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")
def test_a_mode_sees_every_call_and_changes_no_result(me, gloo):
    with CommDebugMode() as ours:
        results = every_call(me, None)
    with CommDebugMode() as theirs:
        expected = every_call(me, gloo)
    torch.testing.assert_close(results, expected)
    assert ours.get_comm_counts() == theirs.get_comm_counts()
    assert ours.get_total_counts() >= 12


def test_a_premultiplied_sum_keeps_its_factor_under_a_mode():
    tensor = torch.ones(1)
    with CommDebugMode():
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(3.0))
    assert tensor.item() == 12


def test_the_profiler_has_sizes_and_groups(tmp_path):
    group = dist.new_group(group_desc="profiled")
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_gather_into_tensor(torch.zeros(8, 3), torch.ones(2, 3), group)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = {
        it["name"]: it.get("args") for it in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert "c10d::_allgather_base_" in events
    expected = {
        "Input Dims": [[2, 3]],
        "In msg nelems": 6,
        "Out msg nelems": 24,
        "Group size": 4,
        "Process Group Name": group.group_name,
        "Process Group Description": "profiled",
    }
    assert {key: events["lockstep:all_gather"][key] for key in expected} == expected
    dist.destroy_process_group(group)


def test_fake_and_meta_tensors_make_no_call(me):
    from torch.distributed._tools import fake_collectives  # noqa: F401  Older releases have their kernels there.

    before = dist.group.WORLD._get_sequence_number_for_group()
    if me == 0:
        dist.all_reduce(torch.ones(2, device="meta"))
        with FakeTensorMode():
            dist.all_reduce(torch.ones(2))
    dist.barrier()
    assert dist.group.WORLD._get_sequence_number_for_group() == before + 1


def test_a_groups_short_forms(me):
    world, tensor, blocks = dist.group.WORLD, torch.tensor([me + 1.0]), [torch.zeros(1) for _ in range(4)]
    work = world.allgather(blocks, tensor)
    work.wait()
    assert work.is_completed()
    world.allreduce(tensor, dist.ReduceOp.PRODUCT).wait()
    world.reduce(tensor, 2).wait()
    world.broadcast(tensor, root=2).wait()
    world.barrier().wait()
    assert [it.item() for it in (*blocks, tensor)] == [1, 2, 3, 4, 96]


def test_a_work_that_only_cpp_holds_can_be_waited_for(me):
    output = torch.zeros(4)
    functional.all_gather_into_tensor_out(
        torch.tensor([float(me)]), 4, dist.group.WORLD.group_name, out=output
    )
    gc.collect()
    assert functional.wait_tensor(output).tolist() == [0, 1, 2, 3]


def test_the_other_functional_collectives(me):
    name, own = dist.group.WORLD.group_name, torch.arange(4.0) + me
    outputs = [
        functional.broadcast(own, 1, name),
        *functional.all_reduce_coalesced([own], "max", name),
        *functional.all_gather_into_tensor_coalesced([own[:1]], 4, name),
        *functional.reduce_scatter_tensor_coalesced([own], "avg", 4, name),
    ]
    expected = [[1, 2, 3, 4], [3, 4, 5, 6], [0, 1, 2, 3], [me + 1.5]]
    assert [functional.wait_tensor(it).tolist() for it in outputs] == expected


@pytest.mark.skipif(
    not hasattr(functional, "batch_p2p_ops"), reason="this PyTorch has no functional messages"
)
@pytest.mark.parametrize("backend", ["lockstep", "gloo"])
def test_a_functional_batch_of_messages(me, gloo, backend):
    name, tensors = (
        (gloo if backend == "gloo" else dist.group.WORLD).group_name,
        [torch.zeros(1), torch.ones(1) * me],
    )
    outputs = functional.batch_p2p_ops(["irecv", "isend"], [me ^ 1] * 2, [3, 3], tensors, name)
    received, _ = map(functional.wait_tensor, outputs)
    assert received.tolist() == [me ^ 1]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_sharded_tensor_is_gathered(me):
    from torch.distributed._shard import sharded_tensor, sharding_spec

    whole, places = torch.zeros(4, 2), [f"rank:{rank}/cpu" for rank in range(4)]
    sharded_tensor.ones(sharding_spec.ChunkShardingSpec(0, places), 4, 2).gather(0, None if me else whole)
    assert whole.sum() == (0 if me else 8)


JOB_ON_GLOO = """
import sys, torch.distributed as dist
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
world = dist.group.WORLD
print(dist.Backend.LOCKSTEP, world.name(), world._get_sequence_number_for_group(), "lockstep" in sys.modules)
"""


def test_a_job_that_does_not_name_lockstep_is_as_it_would_be_without_it(me):
    if me == 0:
        printed = subprocess.check_output([sys.executable, "-c", JOB_ON_GLOO], text=True)
        assert printed.splitlines()[-1] == "lockstep gloo 1 False"
    dist.barrier()
