// The counts of `bench` on emulated H100s, held so that they can't slip.
#include "harness/cli/lockstep_json.h"
#include "lockstep/device.h"

namespace lockstep::test {
namespace {

class BenchCounts : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = why_unavailable(Backend::ptx); !why.empty()) GTEST_SKIP() << why;
  }

  static JsonField counts_with(const char* size, const Words& flags) {
    Words words = {"bench", "--backend", "ptx", "--ranks", "8", "-t", "8", "-b", size, "-e", size};
    words.insert(words.end(), flags.begin(), flags.end());
    return lockstep_json(words)["points"].list()[0]["counts"];
  }

  static JsonField counts_of(const char* algorithm, const char* size, const char* type = "float",
                             const char* seed = "1") {
    return counts_with(size, {"-d", type, "--algorithm", algorithm, "--seed", seed});
  }
};

TEST_F(BenchCounts, CallsOfUpTo64KiBTakeOneHopAndNoFence) {
  struct Limits {
    const char* collective;
    const char* size;
    double instructions;
    int blocks = 1;
  };
  const Limits all[] = {{"all_reduce", "1K", 79e3},     {"all_reduce", "64K", 3650e3, 7},
                        {"all_gather", "1K", 38e3},     {"all_gather", "64K", 455e3},
                        {"reduce_scatter", "1K", 37e3}, {"reduce_scatter", "64K", 500e3},
                        {"all_to_all", "1K", 53e3},     {"all_to_all", "64K", 605e3},
                        {"send_recv", "1K", 40e3},      {"send_recv", "64K", 430e3}};
  for (const Limits& most : all) {
    SCOPED_TRACE(std::string(most.collective) + " of " + most.size);
    const JsonField counts = counts_with(most.size, {"--collective", most.collective, "-d", "bfloat16"});
    EXPECT_EQ(counts["link_hops"].number(), 1);
    EXPECT_EQ(counts["system_fences"].number(), 0);
    EXPECT_EQ(counts["blocks"].number(), most.blocks);
    EXPECT_LE(counts["instructions"].number(), most.instructions);
    EXPECT_THAT(counts["driver_calls"].number(), AllOf(testing::Ge(1), testing::Le(6)));
  }
}

TEST_F(BenchCounts, ALargeAllReduceKeepsMuchInFlightOnFewBlocks) {
  const JsonField counts = counts_with("4M", {});
  EXPECT_LE(counts["blocks"].number(), 16);
  EXPECT_GE(counts["bytes_in_flight"].number(), 512 << 10);
  EXPECT_LE(counts["system_fences"].number(), 2);
}

// A flag, a remote load and a flag. Each thread loads 16 bytes from all eight before it adds.
TEST_F(BenchCounts, TwoShotHasAllItsInputInFlightOnEverySeed) {
  for (const char* seed : {"1", "2", "3"}) {
    const JsonField counts = counts_of("two_shot", "64K", "float", seed);
    EXPECT_EQ(counts["link_hops"].number(), 4);
    EXPECT_EQ(counts["system_fences"].number(), 2);
    EXPECT_EQ(counts["bytes_in_flight"].number(), 64 << 10);
  }
}

TEST_F(BenchCounts, ARingTakesAHopForEachStep) {
  EXPECT_THAT(counts_of("ring", "1K")["link_hops"].number(), AllOf(testing::Ge(2 * 7), testing::Le(15)));
}

TEST_F(BenchCounts, SumsTakeFewInstructionsAndPollsNone) {
  for (const auto& [type, most] : {std::pair("float", 240e3), std::pair("bfloat16", 310e3)}) {
    const double first = counts_of("two_shot", "64K", type)["instructions"].number();
    EXPECT_THAT(first, AllOf(testing::Gt(512 * 16), testing::Lt(most)));
    EXPECT_NEAR(counts_of("two_shot", "64K", type, "2")["instructions"].number(), first, first / 100);
  }
}

}  // namespace
}  // namespace lockstep::test
