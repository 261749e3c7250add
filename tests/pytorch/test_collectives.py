import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import lockstep

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")
RANKS = range(4)


def ramp(rank, *shape, dtype=torch.float32):
    return ((torch.arange(torch.Size(shape).numel()) + 3 * rank) % 5 + 1).reshape(shape).to(dtype)


def strided(tensor):
    return torch.zeros(*tensor.shape, 2, dtype=tensor.dtype)[..., 0].copy_(tensor)


def same(left, right):
    torch.testing.assert_close(left, right, rtol=0, atol=0)


@pytest.fixture(params=["plain", "strided"])
def form(request):
    return strided if request.param == "strided" else torch.clone


@pytest.fixture(params=["sync", "async"])
def call(request):
    def wait_for(function, *arguments, **options):
        assert function(*arguments, **options, async_op=True).wait()

    return (
        wait_for
        if request.param == "async"
        else lambda function, *args, **options: function(*args, **options)
    )


@pytest.mark.parametrize("op", [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX])
@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float16, torch.float64, torch.bool])
def test_all_reduce_agrees_with_gloo(me, gloo, op, dtype):
    ours, theirs = ((ramp(me, 33) - 2).to(dtype) for _ in range(2))
    dist.all_reduce(ours, op)
    dist.all_reduce(theirs, op, group=gloo)
    same(ours, theirs)


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        (ReduceOp.AVG, torch.bfloat16, 2.5),
        (ReduceOp.SUM, torch.float8_e4m3fn, 10),
        (ReduceOp.SUM, torch.complex64, 10),
        (ReduceOp.BAND, torch.int32, 0),
        (ReduceOp.BOR, torch.int16, 7),
        (ReduceOp.BXOR, torch.uint8, 4),
        (dist._make_nccl_premul_sum(0.5), torch.float32, 5),
        (dist._make_nccl_premul_sum(torch.tensor([2.0])), torch.float16, 20),
    ],
)
def test_other_operators_and_types(me, op, dtype, expected):
    tensor = torch.tensor(me + 1).to(dtype)
    dist.all_reduce(tensor, op)
    assert tensor.item() == expected


def test_all_reduce_reduce_and_broadcast(me, form, call):
    tensors = [form(ramp(me, 3, 5)).requires_grad_() for _ in range(3)]
    total = sum(ramp(rank, 3, 5) for rank in RANKS)
    call(dist.all_reduce, tensors[0])
    call(dist.reduce, tensors[1], 2)
    call(dist.broadcast, tensors[2], 3)
    same(tensors, [total, total if me == 2 else ramp(me, 3, 5), ramp(3, 3, 5)])


@pytest.mark.parametrize("sizes", [[3] * 4, [2, 0, 5, 1]])
def test_all_gather_and_reduce_scatter_of_lists(me, form, call, sizes):
    blocks = [form(torch.zeros(size)) for size in sizes]
    call(dist.all_gather, blocks, form(ramp(me, sizes[me])))
    same(blocks, [ramp(rank, sizes[rank]) for rank in RANKS])
    output = form(torch.zeros(sizes[me]))
    call(dist.reduce_scatter, output, blocks)
    same(output, 4 * ramp(me, sizes[me]))


def test_all_gather_and_reduce_scatter_of_one_tensor(me, form, call):
    whole, part = form(torch.zeros(8, 3)), form(torch.zeros(2, 3))
    call(dist.all_gather_into_tensor, whole, form(ramp(me, 2, 3)))
    same(whole, torch.cat([ramp(rank, 2, 3) for rank in RANKS]))
    call(dist.reduce_scatter_tensor, part, whole, ReduceOp.SUM)
    same(part, 4 * ramp(me, 2, 3))


def test_a_block_may_overlap_the_whole_anywhere(me, call):
    whole = torch.arange(4.0) + me
    call(dist.reduce_scatter_tensor, whole[1:2], whole)
    same(whole[1], torch.tensor(4.0 * me + 6))
    call(dist.all_gather_into_tensor, whole, whole[1:2])
    same(whole, 4 * torch.arange(4.0) + 6)


def test_the_callers_modes_do_not_matter(me, call):
    with torch.inference_mode():
        tensor = torch.ones(2).to_sparse()
        call(dist.all_reduce, tensor)
    assert tensor.to_dense().tolist() == [4, 4]
    with torch.device("meta"):
        dist.monitored_barrier()


def test_gather_and_scatter(me, form, call):
    blocks = [form(torch.zeros(3, dtype=torch.int32)) for _ in RANKS] if me == 1 else None
    call(dist.gather, form(ramp(me, 3, dtype=torch.int32)), blocks, 1)
    output = form(torch.zeros(3, dtype=torch.int32))
    call(dist.scatter, output, blocks and blocks[::-1], 1)
    same(output, ramp(3 - me, 3, dtype=torch.int32))


def test_all_to_all(me, form, call):
    def block(sender, receiver):
        return torch.full(((sender + 2 * receiver) % 3, 2), 10.0 * sender + receiver)

    sent, expected = [block(me, it) for it in RANKS], [block(it, me) for it in RANKS]
    blocks = [form(torch.zeros_like(it)) for it in expected]
    call(dist.all_to_all, blocks, [form(it) for it in sent])
    same(blocks, expected)

    output = form(torch.zeros_like(torch.cat(expected)))
    call(dist.all_to_all_single, output, form(torch.cat(sent)), [*map(len, expected)], [*map(len, sent)])
    same(output, torch.cat(expected))

    output = form(torch.zeros(4))
    call(dist.all_to_all_single, output, form(torch.arange(4.0) + 10 * me))
    same(output, torch.arange(4.0) * 10 + me)


def test_coalesced_and_empty_calls(me, call):
    tensors = [ramp(me, 2), torch.zeros(0), ramp(me, 5)]
    dist.all_reduce_coalesced(tensors)
    same(tensors, [sum(ramp(rank, size) for rank in RANKS) for size in (2, 0, 5)])
    outputs = [[torch.zeros(2), torch.zeros(3)] for _ in RANKS]
    dist.all_gather_coalesced(outputs, [ramp(me, 2), ramp(me, 3)])
    same(outputs, [[ramp(rank, 2), ramp(rank, 3)] for rank in RANKS])
    call(dist.barrier)


def test_objects(me):
    everyone, message = [None] * 4, [{"from": me}]
    dist.all_gather_object(everyone, "x" * me)
    dist.broadcast_object_list(message, 2)
    assert (everyone, message) == (["", "x", "xx", "xxx"], [{"from": 2}])


def test_functional_collectives(me):
    from torch.distributed import _functional_collectives as functional

    group = dist.group.WORLD
    same(functional.all_reduce(ramp(me, 3), "sum", group) + 0, sum(ramp(rank, 3) for rank in RANKS))
    same(functional.all_gather_tensor(torch.tensor([me]), 0, group) + 0, torch.arange(4))
    same(functional.reduce_scatter_tensor(torch.arange(4), "sum", 0, group) + 0, torch.tensor([4 * me]))
    same(functional.all_to_all_single(torch.full((4,), me), None, None, group) + 0, torch.arange(4))


def test_an_all_to_all_takes_splits_from_only_some_ranks_and_may_be_in_place(me, call):
    output, splits = torch.zeros(4), [1] * 4 if me % 2 else None
    call(dist.all_to_all_single, output, torch.arange(4.0) + 10 * me, splits, splits)
    same(output, torch.arange(4.0) * 10 + me)
    large = (torch.arange(4.0) + 10 * me).repeat_interleave(1 << 18)
    call(dist.all_to_all_single, large, large)
    same(large, output.repeat_interleave(1 << 18))


@pytest.mark.parametrize(
    "view",
    [
        lambda it: it.permute(2, 0, 1),
        lambda it: it[:, ::2],
        lambda it: it[1:, :, 1:3],
        lambda it: it[:, 2:3, None],
        lambda it: it[:, :0].transpose(0, 1),
        torch._neg_view,
    ],
)
def test_a_view_is_copied_only_when_its_turn_comes(me, view):
    whole = ramp(me, 3, 4, 5)
    dist.all_reduce(whole, async_op=True)
    dist.all_reduce(view(whole), async_op=True).wait()
    expected = sum(ramp(rank, 3, 4, 5) for rank in RANKS)
    view(expected).mul_(4)
    same(whole, expected)


def test_autograd_does_not_see_a_write(me):
    weight = torch.ones(2, 3).t().requires_grad_()
    loss = (weight * weight).sum()
    dist.broadcast(weight.detach(), 0)
    loss.backward()
    same(weight.grad, torch.full((3, 2), 2.0))


def test_sparse_tensors_are_summed(me, call):
    def dense(rank):
        return ramp(rank, 6, 2) * (torch.arange(6) < rank)[:, None]

    tensor = dense(me).to_sparse(1)
    call(dist.all_reduce, tensor)
    same(tensor.to_dense(), sum(map(dense, RANKS)))
    with pytest.raises(lockstep.MismatchError, match=r"rank 3 has \[3\]"):
        call(dist.all_reduce, torch.ones(2 + (me == 3)).to_sparse())


def shrunk(tensor, nbytes):
    tensor = torch.empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )
    tensor.untyped_storage().resize_(nbytes)
    return tensor


def test_bad_tensors_are_named_and_the_group_goes_on(me):
    good = torch.ones(4)
    for bad_call, message in [
        (lambda: dist.broadcast(good.to_sparse(), 0), "layout torch.sparse_coo"),
        (lambda: dist.all_reduce(good.to_sparse(), ReduceOp.MAX), "sparse, so it has a sum but no max"),
        (lambda: dist.all_reduce(shrunk(good, 0)), "needs 16 bytes of its storage, which holds 0"),
        (lambda: dist.isend(shrunk(torch.ones(4, 2)[:, 1], 28), me ^ 1), "needs 32 bytes .* holds 28"),
        (lambda: dist.all_gather([good] * 4, torch._efficientzerotensor(4)), "memory can't be reached"),
        (lambda: torch.vmap(dist.all_reduce)(good[None]), "reached"),
        (lambda: dist.all_reduce(good, ReduceOp.BXOR), "xor"),
        (lambda: dist.reduce(good.cfloat(), 0, ReduceOp.MAX), "complex64, which has no max"),
        (lambda: dist.all_gather_into_tensor(torch.zeros(15), good), "15 elements; this call needs 16"),
        (lambda: dist.all_gather_into_tensor(torch.zeros(16).int(), good), "type torch.int32"),
        (lambda: dist.all_gather([good] * 3, good), "3 tensors"),
        (lambda: dist.all_to_all_single(good, torch.ones(5)), "5 rows"),
    ]:
        with pytest.raises(lockstep.InvalidArgumentError, match=message):
            bad_call()
    dist.all_reduce(good)
    same(good, torch.full((4,), 4.0))
