// What NCCL accepts of a job of several processes, and what LOCKSTEP_NCCL_STRICT refuses of it.
#include <gmock/gmock.h>
#include <unistd.h>

#include "support/command.h"

namespace lockstep::test {
namespace {

class DropInProcesses : public testing::Test {
 protected:
  void SetUp() override {
#ifndef LOCKSTEP_WITH_PROGRAMS
    GTEST_SKIP() << "building NCCL programs needs the CUDA Toolkit and NCCL 2.28.7 or later";
#endif
  }

  static Outcome run(const Words& variables, const Words& scenarios) {
    Words line = {"emulate", "--gpus", "3", "--timeout", "120", "--", "env"};
    line.insert(line.end(), variables.begin(), variables.end());
    line.insert(line.end(), {built_program("nccl_scenario"), "forks"});
    line.insert(line.end(), scenarios.begin(), scenarios.end());
    return run_lockstep(line);
  }

  static void expect_passes(const Words& variables, const Words& scenarios) {
    const Outcome outcome = run(variables, scenarios);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(outcome.err, "");
    EXPECT_THAT(outcome.out, testing::HasSubstr("rank 2 is done"));
  }

  static void expect_fails(const Words& variables, const Words& scenarios, const char* cause) {
    const Outcome outcome = run(variables, scenarios);
    EXPECT_EQ(outcome.status, 1) << outcome;
    EXPECT_THAT(outcome.err, testing::HasSubstr(cause));
  }

  const std::string comm_id = "NCCL_COMM_ID=127.0.0.1:" + std::to_string(1024 + getpid() % 60000);
};

TEST_F(DropInProcesses, WindowsAndSendsAreAsFreeAsInNccl) {
  expect_passes({}, {"captured_window", "captured_window", "free_offset", "sends_first"});
}

TEST_F(DropInProcesses, BuffersThatAllRegisterAreMapped) {
  const Outcome outcome =
      run({"LOCKSTEP_LOG=info", "LOCKSTEP_BACKEND=emu"}, {"registered_by_some", "registered"});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.err, testing::HasSubstr(
                               "rank 2 registered still goes through scratch: it is not from ncclMemAlloc"));
  EXPECT_THAT(outcome.err, testing::HasSubstr("rank 2 maps a registered buffer of rank 0"));
}

TEST_F(DropInProcesses, CommIdServesOneCommunicatorAfterAnother) {
  expect_passes({comm_id, "NCCL_SOCKET_IFNAME==lo"}, {"own_id", "own_id"});
}

TEST_F(DropInProcesses, OneThatHasEndedFailsNoCallThatCanDoWithoutIt) {
  expect_passes({}, {"first_stage_exits"});
  expect_passes({"LOCKSTEP_TRANSPORT=tcp"}, {"first_stage_exits"});
}

TEST_F(DropInProcesses, OneThatHasEndedFailsALaterCallThatNeedsIt) {
  expect_fails({}, {"first_stage_exits", "receive_from_first"}, "rank 0 died");
  expect_fails({}, {"first_stage_exits", "send_to_first"}, "rank 0 died");
}

TEST_F(DropInProcesses, AnAbortAfterACaptureEndsOnlyWhatNeedsTheRank) {
  const Outcome outcome = run({}, {"first_aborts"});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out,
              testing::AllOf(testing::HasSubstr("rank 1 is done"), testing::HasSubstr("rank 2 is done")));
}

TEST_F(DropInProcesses, StrictnessPassesASoundProgramAndSeesAcrossProcesses) {
  const std::string strict = "LOCKSTEP_NCCL_STRICT=1";
  expect_passes({strict}, {"sends", "graphs", "splits", "windows"});
  expect_fails({strict, comm_id}, {"shared_gpu"}, "ranks 0-1 are on one GPU");
  expect_fails({strict}, {"free_offset"}, "from registered memory 1 at byte");
}

}  // namespace
}  // namespace lockstep::test
