"""c10d's operations: the methods of a process group, and the dispatcher's operators, that lead to each."""

from dataclasses import dataclass

from torch._C import _distributed_c10d as c10d

# What an argument is. A tensor's kind is the depth of the lists round it.
TENSOR, LIST, LISTS, OTHER = 0, 1, 2, -1


@dataclass(frozen=True)
class Operation:
    name: str  # Of Backend's method, and of the group's.
    operator: str
    arguments: tuple[int, ...]  # Before the options.
    options: type | None
    older_name: str = ""


OPERATIONS = (
    Operation("allreduce", "allreduce_", (LIST,), c10d.AllreduceOptions),
    Operation("allreduce_coalesced", "allreduce_coalesced_", (LIST,), c10d.AllreduceCoalescedOptions),
    Operation("reduce", "reduce_", (LIST,), c10d.ReduceOptions),
    Operation("broadcast", "broadcast_", (LIST,), c10d.BroadcastOptions),
    Operation("allgather", "allgather_", (LISTS, LIST), c10d.AllgatherOptions),
    Operation("allgather_coalesced", "allgather_coalesced_", (LISTS, LIST), c10d.AllgatherOptions),
    Operation(
        "all_gather_single", "_allgather_base_", (TENSOR, TENSOR), c10d.AllgatherOptions, "_allgather_base"
    ),
    Operation(
        "all_gather_single_coalesced",
        "allgather_into_tensor_coalesced_",
        (LIST, LIST),
        c10d.AllgatherOptions,
        "allgather_into_tensor_coalesced",
    ),
    Operation("reduce_scatter", "reduce_scatter_", (LIST, LISTS), c10d.ReduceScatterOptions),
    Operation(
        "reduce_scatter_single",
        "_reduce_scatter_base_",
        (TENSOR, TENSOR),
        c10d.ReduceScatterOptions,
        "_reduce_scatter_base",
    ),
    Operation(
        "reduce_scatter_single_coalesced",
        "reduce_scatter_tensor_coalesced_",
        (LIST, LIST),
        c10d.ReduceScatterOptions,
        "reduce_scatter_tensor_coalesced",
    ),
    Operation("gather", "gather_", (LISTS, LIST), c10d.GatherOptions),
    Operation("scatter", "scatter_", (LIST, LISTS), c10d.ScatterOptions),
    Operation("alltoall", "alltoall_", (LIST, LIST), c10d.AllToAllOptions),
    Operation(
        "all_to_all_single",
        "alltoall_base_",
        (TENSOR, TENSOR, OTHER, OTHER),
        c10d.AllToAllOptions,
        "alltoall_base",
    ),
    Operation("barrier", "barrier", (), c10d.BarrierOptions),
    Operation("send", "send", (LIST, OTHER, OTHER), None),
    Operation("recv", "recv_", (LIST, OTHER, OTHER), None),
    Operation("recv_anysource", "recv_any_source_", (LIST, OTHER), None),
)
