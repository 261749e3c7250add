"""Times PyTorch's all-reduce of CPU tensors on Lockstep and on Gloo, in turns, in one run.

torchrun --standalone --nproc-per-node 2 -m lockstep.torch.bench
"""

import argparse
import statistics
import threading
import time

import torch
import torch.distributed as dist


def time_us(tensor: torch.Tensor, group: dist.ProcessGroup, calls: int, is_async: bool) -> float:
    """Of one call, on the slowest rank."""
    tensor.zero_()  # So that sums of sums stay finite.
    dist.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        if work := dist.all_reduce(tensor, group=group, async_op=is_async):
            work.wait()
    elapsed = torch.tensor([time.perf_counter() - start], dtype=torch.float64)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX, group)
    return float(elapsed) / calls * 1e6


def check(tensor: torch.Tensor, group: dist.ProcessGroup) -> None:
    ramp, ranks = torch.arange(len(tensor)) % 251, dist.get_world_size()
    tensor.copy_(ramp + dist.get_rank())
    dist.all_reduce(tensor, group=group)
    if not torch.equal(tensor, (ramp * ranks + sum(range(ranks))).float()):
        raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum of {tensor.nbytes} bytes")


def compare(
    min_bytes: int, max_bytes: int, rounds: int, is_async: bool = False, most_calls: int = 100
) -> None:
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    say = print if dist.get_rank() == 0 else lambda _: None
    say(f"# f32 all_reduce, {dist.get_world_size()} processes, PyTorch {torch.__version__}")
    say(f"{'bytes':>10} {'lockstep us':>12} {'gloo us':>12} {'gloo/lockstep':>14}")
    ratios, size = [], min_bytes
    while size <= max_bytes:
        tensor = torch.empty(size // 4)
        calls = max(2, min(most_calls, (16 << 20) // size))
        for group in groups:
            check(tensor, group)
        turns = [[time_us(tensor, group, calls, is_async) for group in groups] for _ in range(rounds)]
        ours, theirs = (statistics.median(times) for times in zip(*turns, strict=True))
        ratios.append(theirs / ours)
        say(f"{size:>10} {ours:>12.1f} {theirs:>12.1f} {ratios[-1]:>14.2f}")
        size *= 4
    say(f"# geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def keep_busy() -> None:
    while True:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--min-bytes", type=int, default=4 << 10)
    parser.add_argument("--max-bytes", type=int, default=64 << 20, help="sizes grow fourfold up to this")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each backend; the median counts")
    parser.add_argument(
        "--async", dest="is_async", action="store_true", help="queue each call, then wait for it"
    )
    parser.add_argument("--busy-thread", action="store_true", help="beside a thread that never leaves Python")
    arguments = parser.parse_args()
    if not 4 <= arguments.min_bytes <= arguments.max_bytes or arguments.rounds < 1:
        parser.error("give 4 <= --min-bytes <= --max-bytes, and one or more --rounds")

    dist.init_process_group("lockstep")
    if arguments.busy_thread:
        threading.Thread(target=keep_busy, daemon=True).start()
    most_calls = 30 if arguments.busy_thread else 100
    compare(arguments.min_bytes, arguments.max_bytes, arguments.rounds, arguments.is_async, most_calls)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
