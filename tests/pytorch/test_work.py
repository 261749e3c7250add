"""Asynchronous work, messages and subgroups."""

import contextlib
import gc
import queue
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import lockstep
from lockstep.torch import Options


def test_an_async_call_returns_before_the_others_have_made_it(me, gloo):
    tensor = torch.ones(3)
    if me == 0:
        work = dist.all_reduce(tensor, async_op=True)
        with pytest.raises(lockstep.TimedOutError):
            work.wait(timedelta(milliseconds=5))
        assert not work.is_completed()
    dist.barrier(gloo)
    if me != 0:
        work = dist.all_reduce(tensor, async_op=True)
    assert work.get_future().wait()[0].tolist() == [4, 4, 4]
    assert work.is_completed()


def test_calls_run_in_order_whether_async_or_not():
    tensor = torch.ones(1, dtype=torch.int64)
    for turn in range(30):
        dist.all_reduce(tensor, async_op=turn % 5 != 4)
    assert tensor.item() == 4**30


def test_a_callback_may_wait_for_a_collective_of_its_own():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    futures = [dist.all_reduce(torch.ones(n), async_op=True).get_future().then(again) for n in range(1, 20)]
    assert [future.wait().sum() for future in futures] == [16 * n for n in range(1, 20)]


def held_back(me, gloo, issue, add_callbacks):
    """Runs `issue`, then `add_callbacks`: on rank 0 before any call can finish, and elsewhere after all."""
    if me == 0:
        added = add_callbacks(*issue())
    dist.barrier(gloo)
    if me != 0:
        futures = issue()
        torch.futures.wait_all(futures)
        added = add_callbacks(*futures)
    return added


def start_sum(tensor):
    return dist.all_reduce(tensor, async_op=True).get_future()


def summing(tensor):
    return lambda _: dist.all_reduce(tensor)


# Each gets the futures of two queued sums, and adds the sums of two more tensors.
CALLBACKS = {
    "on the first": lambda a, b, c, d: [a.then(summing(c)).then(summing(d))],
    "on each": lambda a, b, c, d: [a.then(summing(c)), b.then(summing(d))],
    "on each, backwards": lambda a, b, c, d: [b.then(summing(c)), a.then(summing(d))],
    "before a call": lambda a, b, c, d: [a.then(summing(c)), start_sum(d)],
    "done callback": lambda a, b, c, d: [a.add_done_callback(summing(c)) or start_sum(d)],
    "chained after a call": lambda a, b, c, d: [after := a.then(id), start_sum(c), after.then(summing(d))],
    "nested": lambda a, b, c, d: [a.then(lambda _: b.then(summing(c)).wait()), start_sum(d)],
    "collected": lambda a, b, c, d: [torch.futures.collect_all([a]).then(summing(c)).then(summing(d))],
}


@pytest.mark.parametrize("form", CALLBACKS)
def test_a_callbacks_collective_comes_where_the_callback_was_added(me, gloo, form):
    a, b, c, d = (torch.tensor([10.0**n]) for n in range(4))
    added = held_back(
        me, gloo, lambda: [start_sum(a), start_sum(b)], lambda *futures: CALLBACKS[form](*futures, c, d)
    )
    torch.futures.wait_all(added)
    dist.barrier()
    assert [it.item() for it in (a, b, c, d)] == [4, 40, 400, 4000]


def test_a_callback_may_wait_for_a_queued_call(me, gloo):
    tensor, works = torch.ones(1), []

    def issue():
        works.extend(dist.all_reduce(it, async_op=True) for it in (torch.ones(1), tensor))
        return [works[0].get_future()]

    waited = held_back(me, gloo, issue, lambda first: first.then(lambda _: works[1].wait() and tensor.item()))
    assert waited.wait() == 4


def test_a_callback_may_wait_for_a_call_that_was_made_after_it_was_added(me, gloo):
    tensor, works = torch.ones(1), queue.SimpleQueue()
    if me == 0:
        waited = start_sum(torch.ones(1)).then(lambda _: works.get().wait() and tensor.item())
        works.put(dist.all_reduce(tensor, async_op=True))
    dist.barrier(gloo)
    if me != 0:
        dist.all_reduce(torch.ones(1))
        waited = start_sum(tensor).then(lambda _: tensor.item())
    assert waited.wait() == 4


def test_callbacks_may_go_to_another_group_and_back(me, gloo):
    other, tensor = dist.new_group(), torch.ones(1)

    def by_way_of_other(_):
        time.sleep(0.1 * (me != 0))
        there = dist.all_reduce(torch.ones(1), group=other, async_op=True).get_future()
        return there.then(summing(tensor)).wait()

    held_back(me, gloo, lambda: [start_sum(torch.ones(1))], lambda it: it.then(by_way_of_other)).wait()
    assert tensor.item() == 4
    dist.destroy_process_group(other)


def test_a_callback_that_holds_up_the_group_is_named_at_the_time_out(me, gloo):
    group, event = dist.new_group(), threading.Event()
    if me == 0:
        first = dist.barrier(group, async_op=True).get_future()
        stuck = first.then(lambda _: event.wait())
    dist.barrier(gloo)
    if me == 0:
        first.wait()
        group.set_timeout(timedelta(seconds=0.1))
        with pytest.raises(lockstep.TimedOutError, match="a future's callback has not returned"):
            dist.barrier(group)
        event.set()
        stuck.wait()
    else:
        with contextlib.suppress(lockstep.AbortedError):
            dist.barrier(group)
    dist.barrier(gloo)
    dist.destroy_process_group(group)


def test_finished_calls_leave_nothing_behind():
    def entries():
        return sum(type(it) is lockstep._native.QueueEntry for it in gc.get_referents(*gc.get_objects()))

    before = entries()
    for turn in range(200):
        dist.all_reduce(torch.ones(1), async_op=turn % 4 == 0)
    assert entries() < before + 20


def test_queued_calls_run_while_python_holds_the_gil(me, gloo):
    tensors = [torch.ones(4, 2)[:, 0] for _ in range(3)]
    if me == 0:
        works = [dist.all_reduce(it, async_op=True) for it in tensors]
        released = dist.barrier(gloo, async_op=True)
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1000)
        deadline = time.monotonic() + 100
        while not works[-1].is_completed() and time.monotonic() < deadline:
            pass
        is_done = works[-1].is_completed()
        sys.setswitchinterval(interval)
        assert is_done
        released.wait()
    else:
        dist.barrier(gloo)
        time.sleep(0.1)
        for tensor in tensors:
            dist.all_reduce(tensor)
    assert torch.cat(tensors).tolist() == [4] * 12


def test_a_callback_does_not_wait_for_later_calls_to_start(me, gloo):
    tensor = torch.ones(1)
    if me == 0:
        first, second = start_sum(torch.ones(1)), start_sum(tensor)
        first.then(lambda _: dist.barrier(gloo))
    dist.barrier(gloo)
    if me != 0:
        dist.all_reduce(torch.ones(1))
        dist.barrier(gloo)
        second = start_sum(tensor)
    assert second.wait()[0].item() == 4


def test_a_callbacks_error_fails_its_future_and_no_call(me, gloo):
    failed = held_back(me, gloo, lambda: [start_sum(torch.ones(1))], lambda it: it.then(lambda _: 1 / 0))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        failed.then(lambda it: it.value()).wait()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.futures.wait_all([failed])
    assert start_sum(torch.ones(1)).wait()[0].item() == 4


# Each gets four outputs and four inputs.
LIST_CALLS = {
    "all_gather": lambda outputs, inputs, **it: dist.all_gather(outputs, inputs[0], **it),
    "reduce_scatter": lambda outputs, inputs, **it: dist.reduce_scatter(outputs[0], inputs, **it),
    "gather": lambda outputs, inputs, **it: dist.gather(
        inputs[0], None if dist.get_rank() else outputs, **it
    ),
    "scatter": lambda outputs, inputs, **it: dist.scatter(
        outputs[0], None if dist.get_rank() else inputs, **it
    ),
    "all_to_all": dist.all_to_all,
}


@pytest.mark.parametrize("name", LIST_CALLS)
def test_lists_may_be_refilled_while_their_call_is_queued(me, gloo, name):
    def lists():
        return [torch.zeros(1) for _ in range(4)], [torch.tensor([10.0 * me + n + 1]) for n in range(4)]

    (expected, inputs), (outputs, _) = lists(), lists()
    LIST_CALLS[name](expected, inputs)
    kept = outputs.copy()

    def issue():
        dist.barrier(async_op=True)
        work = LIST_CALLS[name](outputs, inputs, async_op=True)
        outputs[:] = inputs[:] = [torch.tensor([-1.0])] * 4
        return [work.get_future()]

    results = held_back(me, gloo, issue, lambda future: future).wait()
    assert torch.cat(kept).tolist() == torch.cat(expected).tolist()
    assert all(any(result is it for it in kept) for result in results)


def test_a_mismatch_fails_the_work_and_its_future(me):
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(2 if me == 1 else 3), group=group, async_op=True)
    with pytest.raises(lockstep.MismatchError, match="count"):
        work.wait()
    with pytest.raises(RuntimeError, match="count"):
        work.get_future().wait()
    assert not work.is_success()
    dist.destroy_process_group(group)


@pytest.mark.parametrize("is_async", [False, True])
def test_ctrl_c_ends_a_blocked_call(me, gloo, is_async):
    group = dist.new_group()
    if me == 0:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            dist.all_reduce(torch.ones(1), group=group, async_op=is_async).wait()
    dist.barrier(gloo)
    with pytest.raises(lockstep.AbortedError):
        dist.barrier(group)
    dist.barrier(gloo)
    dist.destroy_process_group(group)


FORKING_JOB = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("lockstep", store=dist.HashStore(), rank=0, world_size=1)
if os.fork() == 0:
    sys.exit(3)
status = os.waitstatus_to_exitcode(os.wait()[1])
print(status, dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item())
"""


def test_a_forked_child_exits_and_leaves_the_group_alone(me):
    if me == 3:
        printed = subprocess.check_output([sys.executable, "-c", FORKING_JOB], text=True, timeout=150)
        assert printed.split() == ["3", "1.0"]
    dist.barrier()


def test_messages_are_matched_by_source_and_tag(me):
    after, before = (me + 1) % 4, (me - 1) % 4
    large = torch.arange(1 << 20) + me
    dist.isend(torch.tensor([me, 1]), after, tag=1)  # Nothing keeps this work, or its tensor.
    second = dist.isend(large, after, tag=2)
    received, column = torch.zeros_like(large), torch.zeros(2, 2, dtype=torch.int64)[:, 0]
    assert dist.recv(received, tag=2) == before
    assert dist.irecv(column, before, tag=1).get_future().wait()[0] is column
    second.wait()
    assert torch.equal(received, large - me + before)
    assert column.tolist() == [before, 1]
    dist.barrier()


def test_batched_messages_and_objects(me):
    received, objects = torch.zeros(1), [None]
    batch = [
        dist.P2POp(dist.irecv, received, me ^ 1),
        dist.P2POp(dist.isend, torch.tensor([me + 0.5]), me ^ 1),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert received.item() == (me ^ 1) + 0.5
    if me == 0:
        dist.send_object_list(["hello"], 3)
    if me == 3:
        assert (dist.recv_object_list(objects, 0), objects) == (0, ["hello"])


def test_subgroups(me):
    pair, _ = dist.new_subgroups(2)
    odd = dist.new_group([1, 3], pg_options=Options(reproducible=True))
    tensor = torch.tensor([10**me])
    dist.all_reduce(tensor, group=pair)
    assert tensor.item() == (11 if me < 2 else 1100)
    if me in (1, 3):
        dist.broadcast(tensor, 3, group=odd)
        assert (tensor.item(), dist.get_backend(odd), odd.size()) == (1100, "lockstep", 2)
    dist.barrier()
    for group in (pair, odd):
        dist.destroy_process_group(group)


def test_a_group_may_be_given_its_gpu_and_still_take_cpu_tensors():
    group, tensor = dist.new_group(device_id=torch.device("cuda", 0)), torch.ones(1)
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == 4
    dist.destroy_process_group(group)


def test_a_device_mesh(me):
    mesh = dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "columns"))
    tensor = torch.tensor([10**me])
    dist.all_reduce(tensor, group=mesh.get_group("rows"))
    assert tensor.item() == (1010 if me % 2 else 101)
