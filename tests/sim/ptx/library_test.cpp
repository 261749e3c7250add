// The library's own kernels as PTX, on whole GPUs.
#include "support/backends.h"
#include "support/errors.h"
#include "support/ranks.h"

namespace lockstep::test {
namespace {

// The A100 runs the compute_75 code, which has no packed conversions.
TEST(LibraryAsPtx, ReducesOnBothModels) {
  for (const char* gpu : {"h100", "a100"}) {
    const emulator::Machine machine({.devices = 3, .gpu = gpu});
    Ranks ranks(Backend::ptx, 3, 3, {});
    for (const char* algorithm : {"one_shot", "two_shot", "ring"}) {
      const auto values = ranks.filled<std::uint16_t>(3001, 0x3f80);  // 1 in bf16.
      ranks.in_group([&](int r) {
        ranks[r].submit({.type = Type::bf16, .count = 3001, .algorithm = algorithm},
                        {values[r].span().data(), values[r].span().data()}, ranks.streams[r]);
      });
      EXPECT_THAT(ranks.read(values)[2], testing::Each(0x4040)) << gpu << ' ' << algorithm;
    }
    EXPECT_GT(machine.counters().instructions, 0);
  }
}

// What it holds after a call varies with the schedule, so peaks are compared. Growth would double the second.
TEST(LibraryAsPtx, TheDetectorsMemoryLevelsOff) {
  for (const auto& [backend, name] :
       {std::pair(Backend::emu, "ring"), {Backend::ptx, "ring"}, {Backend::ptx, "two_shot"}}) {
    const CallOptions options{.algorithm = name};
    const emulator::Machine machine({.devices = 4, .shape = {2, 4, 32}});
    Ranks ranks(backend, 4, 4, {.scratch_bytes = 1 << 16});
    const auto values = ranks.filled<int>(4096, 0);
    std::vector<std::size_t> bytes;
    for (int call = 0; call < 120; ++call) {
      ranks.in_group([&](int r) {
        ranks[r].all_reduce(values[r].span(), values[r].span(), Op::sum, ranks.streams[r], options);
      });
      ranks.synchronize();
      bytes.push_back(machine.counters().detector_bytes);
    }
    EXPECT_GT(bytes[1], 0);
    const auto middle = bytes.begin() + 60;
    EXPECT_LT(*std::max_element(middle, bytes.end()), 1.1 * *std::max_element(bytes.begin(), middle)) << name;
    EXPECT_LT(bytes.back(), 2 * machine.counters().allocated_bytes) << name;
  }
}

TEST(LibraryAsPtx, ADeadlockNamesRanksAndLines) {
  const emulator::Machine machine({.devices = 2});
  Ranks ranks(Backend::ptx, 2, 2, {});
  const auto values = ranks.filled<int>(8, 1);
  for (const Stream& stream : ranks.streams) stream.begin_capture();
  ranks.in_group([&](int r) {
    ranks[r].all_reduce(values[r].span(), values[r].span(), Op::sum, ranks.streams[r], {.algorithm = "ring"});
  });
  const Graph graphs[] = {ranks.streams[0].end_capture(), ranks.streams[1].end_capture()};
  graphs[0].launch(ranks.streams[0]);
  error_of([&] { ranks.streams[0].synchronize(); }, ErrorCode::device);
  EXPECT_THAT(machine.failure(),
              testing::ContainsRegex("rank 0, GPU 0, block [0-9]+, thread [0-9]+ of execute_int32 waits for "
                                     "rank 1, at semaphore.h:[0-9]+, from lane_control.h"));
}

}  // namespace
}  // namespace lockstep::test
