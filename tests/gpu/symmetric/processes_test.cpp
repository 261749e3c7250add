// What only separate processes can do to a heap: die, stay away, or hold ranks that are not consecutive.
#include "support/processes.h"
#include "fuzz/families/halo_check.h"
#include "setups.h"

namespace lockstep::test {
namespace {

using SymmetricProcesses = AnyWiring;

TEST_P(SymmetricProcesses, MayHoldAnyRanksInAnyOrder) {
  run_processes(2, GetParam(), [](Process& self) {
    const Numbers own = self.index == 0 ? Numbers{4, 0, 2} : Numbers{3, 1};
    Cluster cluster({.gpus = 2,
                     .ranks = static_cast<int>(own.size()),
                     .heap_bytes = 64 << 10,
                     .settings = self.settings,
                     .job = Job::from_id(self.id, 5, own)},
                    self.backend);
    const Heap& heap = cluster.heap;
    const Array<int> value = counted_array(cluster, 1), all = heap.allocate<int>(5);
    heap.world().all_gather(all, value, cluster.streams);
    heap.shared().all_reduce(value, value, Op::sum, cluster.streams);
    const int sum = GetParam().transport != "tcp" ? 10'000 : self.index == 0 ? 6000 : 4000;
    for (const int rank : own) {
      EXPECT_THAT(read_from(cluster, rank, all), ElementsAre(0, 1000, 2000, 3000, 4000));
      EXPECT_THAT(read_from(cluster, rank, value), ElementsAre(sum));
    }
    const HaloGrid grid = HaloGrid::cubed_sphere(2, 2, sizeof(int));
    symmetric::HaloExchange by_messages(cluster.communicators, grid), by_puts(heap, grid);
    EXPECT_EQ(fuzz::check_halos(by_messages, grid, cluster.communicators, cluster.streams), "");
    EXPECT_EQ(fuzz::check_halos(by_puts, grid, cluster.communicators, cluster.streams), "");
  });
}

TEST_P(SymmetricProcesses, ADeathEndsWaitsInKernelsAndOnTheHost) {
  const auto body = [](Process& self) {
    const Communicator rank = self.join();
    const Stream stream(rank.device());
    const auto wait = [&] {
      const Heap heap(rank, 256, {.teams = 2});
      const auto word = heap.allocate_zeroed<std::uint64_t>(1);
      if (self.index == 0) {  // The last to be sure that the others have their arrays.
        heap[0].wait_signal(word, Compare::equal, 2, stream);
        heap.synchronize(stream);
        raise(SIGKILL);
      }
      heap[self.index].signal({word, 1, symmetric::SignalOp::add}, 0, stream);
      self.index == 1 ? heap.world().barrier(stream) : static_cast<void>(heap.allocate<int>(0));
      heap.synchronize(stream);
    };
    EXPECT_THAT(error_of(wait, ErrorCode::network), AllOf(HasSubstr("rank 0"), HasSubstr("died")));
  };
  run_processes(3, GetParam(), body, 0);
}

TEST_P(SymmetricProcesses, AFaultKeepsTheStreamsLaterWorkFromTellingPeersThatAllIsWell) {
  run_processes(2, GetParam(), [](Process& self) {
    Communicator all = self.join();
    for (int next = 0; next < 4; ++next) {
      run_checked(all, sum_of(1));
      const Communicator rank = all.split(0).value();
      const Stream stream(rank.device());
      const auto work = [&] {
        const Heap heap(rank, 4096, {.teams = 2});
        const auto kernel = heap.load<Probe>("misuse", probes_image);
        const auto word = heap.allocate_zeroed<std::uint64_t>(1);
        const HaloGrid grid = HaloGrid::periodic(2, 1, 1, 1, sizeof(int));
        const Buffer<int> field(rank.device(), Numbers(grid.block_cells()));
        symmetric::HaloExchange halos(heap, grid);
        if (self.index == 1) heap[1].launch(kernel, {}, {.choice = bad_peer}, stream);
        if (next == 0) heap.world().barrier(stream);
        if (next == 1) heap.world().all_reduce(word, word, Op::sum, stream);
        if (next == 2) halos.exchange(field.span(), stream);
        if (next == 3) heap[self.index].signal({word, 1}, 1 - self.index, stream);
        if (next == 3) heap[self.index].wait_signal(word, Compare::equal, 1, stream);
        heap.synchronize(stream);
      };
      EXPECT_THAT(error_of(work), HasSubstr("a kernel of rank 1 named peer 2")) << next;
    }
  });
}

TEST_P(SymmetricProcesses, AfterAnAbortTheProxysCopiesEndBeforeTheStreamsLaterWork) {
  run_processes(2, GetParam(), [](Process& self) {
    Communicator all = self.join();
    for (int delay_ms = 0; delay_ms < 8; ++delay_ms) {
      const Communicator rank = all.split(0).value();
      const Stream stream(rank.device());
      const auto work = [&] {
        constexpr std::size_t count = 1 << 19;
        const Heap heap(rank, 3 * count * sizeof(int), {.teams = 2});
        const auto theirs = heap.allocate_zeroed<int>(count), own = heap.allocate_zeroed<int>(count);
        const std::span<int> local = heap[self.index].local(own);
        const std::jthread aborter([&] {
          std::this_thread::sleep_for(delay_ms * 3ms);
          if (self.index == 0) rank.abort();
        });
        for (;; heap.synchronize(stream)) {
          heap[self.index].get(local, theirs, 1 - self.index, stream);
          rank.device().fill(local.data(), std::byte{1}, local.size_bytes(), stream);
        }
      };
      EXPECT_THAT(error_of(work, ErrorCode::aborted), HasSubstr("rank 0"));
    }
  });
}

TEST_P(SymmetricProcesses, OneThatStaysAwayFromAnAllocationIsNamed) {
  run_processes(2, GetParam(), [](Process& self) {
    Communicator rank = self.join();
    const Heap heap(rank, 256, {.teams = 2});
    const auto part = [&] {
      for (; self.index == 1; std::this_thread::sleep_for(1ms)) heap.check();
      rank.set_timeout(50ms);
      heap.allocate<int>(1);
    };
    EXPECT_THAT(error_of(part, ErrorCode::timeout),
                HasSubstr("rank 0 asked to allocate 4 bytes, and waited for rank 1"));
  });
}

TEST_P(SymmetricProcesses, AreToldThatTheirGridsDiffer) {
  run_processes(2, GetParam(), [](Process& self) {
    const Communicator rank = self.join();
    const Heap heap(rank, 4096, {.teams = 2});
    const HaloGrid grid = HaloGrid::periodic(2, 1, 2, 2 + self.index, sizeof(int));
    EXPECT_THAT(error_of([&] { symmetric::HaloExchange(heap, grid); }, ErrorCode::mismatch),
                AllOf(HasSubstr("of 2 x 2 cells"), HasSubstr("of 2 x 3 cells")));
    symmetric::HaloExchange by_messages(rank, grid);
    const Buffer<int> field(rank.device(), Numbers(grid.block_cells()));
    EXPECT_THAT(error_of([&] { by_messages.exchange(field.span(), nullptr); }, ErrorCode::mismatch),
                AllOf(HasSubstr("disagree on the grid"), HasSubstr("20"), HasSubstr("28")));

    // Here the fields and the messages are of one size.
    const HaloGrid alike =
        self.index == 0 ? HaloGrid::periodic(2, 1, 2, 2, 4) : HaloGrid::periodic(1, 2, 2, 2, 4);
    symmetric::HaloExchange crosswise(rank, alike);
    const Numbers before = counted(alike.block_cells(), 100 * self.index);
    const Buffer<int> cells(rank.device(), before);
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT(error_of([&] { crosswise.exchange(cells.span(), nullptr); }, ErrorCode::mismatch),
                  AllOf(HasSubstr(alike.describe()), HasSubstr("sent the cells of another grid")));
    }
    EXPECT_THAT(cells.read(), Each(AllOf(testing::Ge(before.front()), testing::Le(before.back()))));

    HaloGrid same = HaloGrid::periodic(2, 1, 2, 2, 4);
    if (self.index == 0) same.owners = {0, 1};
    symmetric::HaloExchange(rank, same).exchange(cells.span(), nullptr);
    EXPECT_EQ(cells.read()[same.cell_index(-1, 0)], 100 * (1 - self.index) + same.cell_index(1, 0));
  });
}

INSTANTIATE_TEST_SUITE_P(, SymmetricProcesses,
                         testing::Values(Wiring{Backend::emu, "peer"}, Wiring{Backend::emu, "shm"},
                                         Wiring{Backend::emu, "tcp"}, Wiring{Backend::cuda, "peer"},
                                         Wiring{Backend::cuda, "tcp"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lockstep::test
