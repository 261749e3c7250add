// What a rank says when it has waited a minute to join, in simulated time.
#include "lockstep/lockstep.h"
#include "lockstep/simulated_cluster.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

// The standard error of a job of three, one of whose ranks starts late.
std::string notices_with(int late_rank, std::chrono::seconds delay) {
  emulator::SimulatedCluster cluster({.machines = 3});
  cluster.launch(1, [&](int rank) {
    if (rank == late_rank) emulator::SimulatedCluster::sleep(delay);
    EXPECT_EQ(Communicator::join(Job::from_environment(), Device(0, Backend::host)).size(), 3);
  });
  testing::internal::CaptureStderr();
  const std::string failure = cluster.run();
  std::string notices = testing::internal::GetCapturedStderr();
  EXPECT_EQ(failure, "");
  return notices;
}

TEST(LongJoin, AfterAMinuteARankSaysOnceForWhomItWaitsAndGoesOn) {
  using namespace std::chrono_literals;
  EXPECT_EQ(notices_with(2, 55s), "");
  const std::string notices = notices_with(2, 130s);
  EXPECT_THAT(notices, AllOf(HasSubstr("rank 0 has waited a minute"), HasSubstr("rank 1 has waited a minute"),
                             HasSubstr("rank 2 of 3 had not come"), HasSubstr("LOCKSTEP_INTERFACE")));
  EXPECT_EQ(std::ranges::count(notices, '\n'), 2);
  EXPECT_THAT(notices_with(0, 70s), AllOf(HasSubstr("rendezvous of rank 0"), HasSubstr("can't be reached")));
}

}  // namespace
}  // namespace lockstep::test
