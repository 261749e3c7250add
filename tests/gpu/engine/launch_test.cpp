// What a call asks of the driver and of the GPU.
#include "lockstep/gpu.h"
#include "lockstep/work_counts.h"
#include "support/processes.h"
#include "support/ranks.h"

namespace lockstep::test {
namespace {

TEST(Launches, AReplayRunsOneKernelOnEachGpuEvenAfterOtherProgramsHaveRun) {
  const emulator::Machine machine;
  Ranks ranks(Backend::emu, 2, 2);
  const auto values = ranks.filled(50, 1);
  for (const Stream& stream : ranks.streams) stream.begin_capture();
  ranks.in_group([&](int r) {
    ranks[r].all_reduce(values[r].span(), values[r].span(), Op::sum, ranks.streams[r], {.algorithm = "ring"});
  });
  const std::array graphs{ranks.streams[0].end_capture(), ranks.streams[1].end_capture()};
  for (const int sum : {2, 4}) {
    ASSERT_TRUE(ranks.work());
    const std::uint64_t before = machine.counters().launches;
    for (int r = 0; r < 2; ++r) graphs[r].launch(ranks.streams[r]);
    EXPECT_EQ(ranks.read(values), std::vector(2, Ints(50, sum)));
    EXPECT_EQ(machine.counters().launches - before, 2);
  }
}

TEST(Launches, DevicesOfOneGpuShareTheLibrarysModule) {
  const emulator::Machine machine;
  const Device first(0, Backend::emu), second(0, Backend::emu);
  EXPECT_EQ(first.gpu()->kernel("stage").function, second.gpu()->kernel("stage").function);
}

TEST(Launches, KeepToMaxBlocksWhichAChildMayReplace) {
  const emulator::Machine machine({.shape = {16, 8, 2}});
  std::atomic<int> blocks = 0;
  Ranks ranks(Backend::emu, 2, 2,
              {.max_blocks = 3, .on_launch = [&](const LaunchRecord& it) { blocks = it.shape.blocks; }});
  for (const char* algorithm : {"two_shot", "ring"}) {
    for (const auto& [given, expected] :
         {std::pair(std::optional<int>(), 3), std::pair(std::optional(5), 5)}) {
      ranks.on_threads([&, max_blocks = given](int rank) {
        Communicator child = *ranks[rank].split(0, 0, max_blocks);
        run_checked(child, {.count = 400, .algorithm = algorithm});
      });
      EXPECT_EQ(blocks, expected) << algorithm;
    }
  }
  ranks.on_threads([&](int rank) {
    Communicator child = *ranks[rank].split(0, 0, rank == 0 ? 2 : 0);
    run_checked(child, {.count = 400, .algorithm = "ring"});
  });
  EXPECT_EQ(blocks, 2) << "the least bound holds";
  ranks.on_threads([&](int rank) {
    EXPECT_THAT(error_of([&] { run_checked(ranks[rank], {.count = 400, .algorithm = "ring:4"}); }),
                HasSubstr("max_blocks is 3"));
  });
}

TEST(Launches, ASmallMessageBetweenLaunchSetsTakesOneHopAndNoFence) {
  if (const std::string why = why_unavailable(Backend::ptx); !why.empty()) GTEST_SKIP() << why;
  const emulator::Machine machine({.devices = 2, .gpu = "h100"});
  Ranks ranks(Backend::ptx, 2, 2, {.independent_launches = true});
  for (const auto& [count, fences] : {std::pair(16384, 0), std::pair(16385, 1)}) {
    const auto values = ranks.holding<int>({Ints(count, 7), Ints(count, 0)});
    const auto pass = [&] {
      ranks[0].send(values[0].span(), 1, ranks.streams[0]);
      ranks[1].receive(values[1].span(), 0, ranks.streams[1]);
    };
    pass();
    EXPECT_EQ(ranks.read(values)[1], Ints(count, 7));
    const emulator::WorkCounts counts = emulator::count_work(pass, [&] { ranks.synchronize(); });
    EXPECT_EQ(counts.link_hops, 1);
    EXPECT_EQ(counts.system_fences == 0, fences == 0);
    EXPECT_EQ(counts.blocks, 1);
    EXPECT_LE(counts.driver_calls, 7);
  }
}

}  // namespace
}  // namespace lockstep::test
