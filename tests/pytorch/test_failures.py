"""Mismatches and time-outs, and the lines that they name."""

import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import lockstep
from lockstep.torch.call_log import RankStatus, report_of

SHORT = timedelta(seconds=0.3)


def line(offset=0):
    return f"{__file__}:{sys._getframe(1).f_lineno + offset}"


@pytest.fixture
def group(gloo):
    made = dist.new_group()
    dist.barrier(made)
    yield made
    dist.barrier(gloo)
    dist.destroy_process_group(made)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_mismatch_gives_every_ranks_call_and_line(me, group, is_async):
    if me == 1:  # A call that is refused does not count.
        with pytest.raises(lockstep.InvalidArgumentError):
            dist.all_reduce(torch.ones(1), dist.ReduceOp.BXOR, group)
    summing, gathering = line(3), line(5)
    with pytest.raises(lockstep.MismatchError) as caught:
        if me != 2:
            work = dist.all_reduce(torch.ones(3), group=group, async_op=is_async)
        else:
            work = dist.all_gather_into_tensor(torch.ones(8), torch.ones(2), group, is_async)
        work.wait()
    assert str(caught.value).splitlines()[-3:] == [
        "Call 2 of the group, by rank:",
        f"  ranks 0-1, 3: all_reduce(3 float32, sum) at {summing}",
        f"  rank 2: all_gather(2 float32) at {gathering}",
    ]


def test_sparse_and_compiled_calls_name_the_users_line(me, group):
    from torch.distributed._functional_collectives import all_reduce

    compiled = torch.compile(lambda it: all_reduce(it, "sum", group) + 1, backend="aot_eager")
    with pytest.raises(RuntimeError) as caught:
        if me == 0:
            dist.all_reduce(torch.ones(3).to_sparse(), group=group)
        else:
            compiled(torch.ones(3))
    assert str(caught.value).count(f") at {__file__}:") == 2


@pytest.mark.parametrize("way", ["options", "group", "c10d"])
def test_a_time_out_gives_the_line_of_a_rank_that_is_elsewhere(me, gloo, group, way):
    options = dist.AllreduceOptions()
    if way == "options":
        options.timeout = SHORT
    elif way == "group":
        group.set_timeout(SHORT)
    else:
        dist.distributed_c10d._set_pg_timeout(SHORT, group)
    dist.barrier(gloo)
    waiting, elsewhere = line(3), line(4)
    if me != 1:
        with pytest.raises(lockstep.TimedOutError) as caught:
            group.allreduce([torch.ones(1)], options).wait()
    dist.barrier(gloo)
    if me == 1:
        with pytest.raises(lockstep.TimedOutError) as caught:
            dist.barrier(group)
    *_, others, late = str(caught.value).splitlines()
    assert others == f"  ranks 0, 2-3: all_reduce(1 float32, sum) at {waiting}"
    assert late.startswith(f"  rank 1: not made; now at {elsewhere}, after barrier at {__file__}:")


def test_a_calls_time_out_is_for_that_call_alone(me, group):
    options = dist.BroadcastOptions()
    options.timeout = timedelta(seconds=0.05 if me == 0 else 100)  # The root does not wait.
    group.broadcast([torch.ones(1)], options).wait()
    time.sleep(0.3 * (me != 0))
    tensor = torch.ones(1)
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == 4


def test_a_message_that_does_not_come_names_its_line(me, group):
    work, where = dist.irecv(torch.ones(1), me ^ 1, group), line()
    with pytest.raises(lockstep.TimedOutError, match=where):
        work.wait(timedelta(milliseconds=5))


def test_a_monitored_barrier_names_those_that_do_not_come_to_all(me, gloo, group):
    dist.monitored_barrier(group)
    if me in (1, 3):
        dist.barrier(gloo)
    with pytest.raises(lockstep.TimedOutError, match=f"Ranks 1, 3 did not reach .* at {line(1)}"):
        dist.monitored_barrier(group, timedelta(seconds=2), wait_all_ranks=True)
    if me in (0, 2):
        dist.barrier(gloo)
    dist.monitored_barrier(group)


def test_a_report_goes_back_to_where_ranks_first_differ():
    ahead = RankStatus([(7, "broadcast", "a.py:1"), (8, "broadcast", "a.py:2")], True, "a.py:2")
    stuck = RankStatus([(6, "barrier", "a.py:9"), (7, "all_reduce", "b.py:5")], False, "b.py:6")
    far = RankStatus([(90, "broadcast", "a.py:1")], False, "a.py:3")
    assert report_of([ahead, stuck, stuck, None, far]).splitlines() == [
        "Call 7 of the group, by rank:",
        "  rank 0: broadcast at a.py:1",
        "  ranks 1-2: all_reduce at b.py:5",
        "  rank 3: no answer within 2 s",
        "  rank 4: long past it, and now at a.py:3",
    ]
