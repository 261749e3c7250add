// cp.async and mbarriers among the threads of a block.
#include "sim/ptx/staging.h"

#include "sim/ptx/kernel_test.h"
#include "staging_image.h"

namespace lockstep::test::staging {
namespace {

using testing::ContainsRegex;

int element(int tile, int thread) { return 1000 * tile + thread; }

std::vector<int> run_staged(const Device& device, const char* kernel, Omit omit) {
  std::vector<int> elements(rounds * threads);
  for (int i = 0; i < rounds * threads; ++i) elements[i] = element(i / threads, i % threads);
  const Buffer<int> tiles(device, elements), sums(device, threads);
  launch_on(device, kernel, staging_image, {1}, {threads}, sums.span().data(), tiles.span().data(), omit);
  return sums.read();
}

class Staging : public KernelTest {};

TEST_P(Staging, DeliversEachTile) {
  std::vector<int> wanted(threads);
  for (int thread = 0; thread < threads; ++thread) {
    for (int tile = 0; tile < rounds; ++tile)
      wanted[thread] = 3 * wanted[thread] + element(tile, threads - 1 - thread);
  }
  for (const char* kernel : {"by_groups", "by_mbarrier", "by_classes", "by_shared_pipeline"}) {
    for (std::uint64_t seed = 1; seed <= 6; ++seed) {
      restart(seed);
      EXPECT_EQ(run_staged(device(), kernel, Omit::nothing), wanted) << kernel << ", seed " << seed;
    }
  }
}

LOCKSTEP_ON_BACKENDS(Staging, Backend::ptx, Backend::cuda);

void expect_report(const char* kernel, Omit omit, const std::string& pattern) {
  for (std::uint64_t seed = 1; seed <= 6; ++seed) {
    const emulator::Machine machine({.seed = seed, .devices = 1, .gpu = "h100"});
    EXPECT_THAT(error_of([&] { run_staged(Device(0, Backend::ptx), kernel, omit); }, ErrorCode::device),
                ContainsRegex(pattern))
        << kernel << ", seed " << seed;
  }
}

TEST(StagingReports, ACopyThatIsNotWaitedForIsNamed) {
  const std::string pattern =
      "earlier: cp.async by GPU 0.*later: +read by .*staging.cu:[0-9]+.*has not waited";
  expect_report("by_groups", Omit::wait, pattern);
  expect_report("by_groups", Omit::commit, pattern);
  expect_report("by_mbarrier", Omit::wait, pattern);
}

TEST(StagingReports, AWaitOrdersNoOtherThread) {
  for (const char* kernel : {"by_groups", "by_mbarrier"}) {
    expect_report(kernel, Omit::barrier_before_reading, "race on|never written");
    expect_report(kernel, Omit::barrier_before_writing, "race on");
  }
}

TEST(StagingReports, AnMbarrierMustBeSeenToBeInitialised) {
  expect_report("by_mbarrier", Omit::barrier_after_initialising, "race on|never written");
}

TEST(StagingReports, AnMbarrierThatLacksAnArrivalIsADeadlock) {
  expect_report("by_mbarrier", Omit::one_arrival,
                "deadlock.*of by_mbarrier waits for byte [0-9]+ of .* shared memory");
}

}  // namespace
}  // namespace lockstep::test::staging
