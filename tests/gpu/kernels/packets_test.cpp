// Plans whose messages are packets.
#include "support/processes.h"
#include "support/ranks.h"

namespace lockstep::test {
namespace {

TEST(Packets, CarryEveryBuiltInPlanThroughManyRoundsAndAWrap) {
  const emulator::Machine machine({.shape = {8, 8, 6}});
  Ranks ranks(Backend::emu, 3, 3, {.scratch_bytes = 16 << 10, .first_epoch = UINT32_MAX - 40});
  const AlgorithmCollection built_in;
  int calls = 0;
  for (const SharedAlgorithm& algorithm : built_in.algorithms()) {
    const Call call{
        .collective = algorithm->collectives[0], .count = 531, .algorithm = algorithm->name + "/packets"};
    if (!obstacle(*algorithm, {call, Layout::flat(3), PeerAccess::buffers}).empty()) continue;
    ranks.on_threads([&](int rank) { run_checked(ranks[rank], call, calls); });
    ++calls;
  }
  EXPECT_GE(calls, 14);
}

// The root waits for nobody's data, and the inbox holds two calls.
TEST(Packets, WaitForARankThatIsTwoCallsBehind) {
  const emulator::Machine machine;
  Ranks ranks(Backend::emu, 2, 2);
  std::vector<std::vector<Buffer<int>>> values;
  values.reserve(5);
  for (int i = 0; i < 5; ++i) values.push_back(ranks.holding<int>({{i, i}, {-1, -1}}));
  ranks.streams[1].delay(std::chrono::microseconds(500));
  for (const auto& buffers : values) {
    ranks.in_group([&](int r) {
      ranks[r].broadcast(buffers[r].span(), buffers[r].span(), 0, ranks.streams[r],
                         {.algorithm = "direct/packets"});
    });
  }
  for (int i = 0; i < 5; ++i) EXPECT_EQ(ranks.read(values[i])[1], Ints(2, i));
}

TEST(Packets, ThatHaveLainForLongGetARecentFlagBeforeTheirsComesRound) {
  constexpr std::uint32_t epoch = 255, old = epoch - (1U << 31);
  constexpr std::size_t words = 1024, inbox = words * 3 / 4;
  const emulator::Machine machine;
  const std::vector<Device> devices{Device(0, Backend::emu), Device(1, Backend::emu)};
  std::vector<Buffer<std::uint32_t>> scratch;
  Settings settings{.first_epoch = epoch};
  scratch.reserve(2);
  for (const Device& device : devices)
    settings.scratch.push_back(std::as_writable_bytes(scratch.emplace_back(device, words).span()));
  std::vector<Communicator> ranks = Communicator::create(devices, settings);
  scratch[0].write(std::vector(words, old));
  on_threads(2, [&](int rank) { run_checked(ranks[rank], {.count = 4, .algorithm = "one_shot"}); });
  const std::vector<std::uint32_t> after = scratch[0].read();
  for (std::size_t flag = inbox + 1; flag < words; flag += 2)
    ASSERT_THAT(after[flag], testing::AnyOf(epoch, epoch + 1)) << flag;
}

TEST(Packets, AreRefusedWithTheCauseWhereTheyCantGo) {
  const emulator::Machine machine({.can_access_peer = [](int, int) { return false; }});
  const auto refusal = [](int gpus, const Settings& settings, const char* algorithm) {
    Ranks ranks(Backend::emu, 4, gpus, settings);
    const auto values = ranks.filled(8);
    return error_of([&] {
      ranks.in_group([&](int r) {
        ranks[r].all_reduce(values[r].span(), values[r].span(), Op::sum, ranks.streams[r],
                            {.algorithm = algorithm});
      });
    });
  };
  EXPECT_THAT(refusal(4, {}, "ring/packets"), HasSubstr("all reach each other"));
  EXPECT_THAT(refusal(1, {.scratch_bytes = 256}, "ring/packets"), HasSubstr("bytes of scratch for packets"));
  EXPECT_THAT(refusal(1, {}, "ring/packets/simple"), HasSubstr("two protocols"));
}

}  // namespace
}  // namespace lockstep::test
