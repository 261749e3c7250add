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

  static JsonField counts_of(const char* algorithm, const char* size, const char* type = "float",
                             const char* seed = "1") {
    return lockstep_json({"bench", "--backend", "ptx", "--ranks", "8", "-t", "8", "-b", size, "-e", size,
                          "-d", type, "--algorithm", algorithm, "--seed", seed})["points"]
        .list()[0]["counts"];
  }
};

TEST_F(BenchCounts, OneShotTakesOneHopAndNoFence) {
  const JsonField counts = counts_of("one_shot", "1K");
  EXPECT_EQ(counts["link_hops"].number(), 1);
  EXPECT_EQ(counts["system_fences"].number(), 0);
  EXPECT_EQ(counts["blocks"].number(), 1);
  EXPECT_THAT(counts["driver_calls"].number(), AllOf(testing::Ge(1), testing::Le(14)));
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
  for (const auto& [type, most] : {std::pair("float", 240e3), std::pair("bfloat16", 375e3)}) {
    const double first = counts_of("two_shot", "64K", type)["instructions"].number();
    EXPECT_THAT(first, AllOf(testing::Gt(512 * 16), testing::Lt(most)));
    EXPECT_NEAR(counts_of("two_shot", "64K", type, "2")["instructions"].number(), first, first / 100);
  }
}

}  // namespace
}  // namespace lockstep::test
