// Runs this program's "/gpus" tests, and the cubed sphere's example, in the processes of a job.
#include "harness/launched/launch.h"

namespace lockstep::test {
namespace {

struct Launching {
  const char* transport;
  int processes;
  const char* gpu_direct = "auto";
};

void PrintTo(const Launching& how, std::ostream* stream) {
  *stream << how.transport << '_' << how.processes
          << (how.gpu_direct == std::string("auto") ? "" : "_direct");
}

class UnderMpirun : public testing::TestWithParam<Launching> {
 protected:
  void SetUp() override {
    LOCKSTEP_NEEDS_MPI("openmpi");
    if (std::string(GetParam().transport) == "ucx" && !has_ucx)
      GTEST_SKIP() << "UCX was not installed when this was built";
  }

  static Outcome launch_emulated(const Words& program) {
    const auto [transport, processes, gpu_direct] = GetParam();
    return launch(
        "openmpi", processes, program,
        {"LOCKSTEP_BACKEND=emu", "LOCKSTEP_EMU_TIMEOUT_MS=400000",
         std::string("LOCKSTEP_TRANSPORT=") + transport, std::string("LOCKSTEP_GPU_DIRECT=") + gpu_direct,
         "LOCKSTEP_TEST_PROCESSES=" + std::to_string(processes)});
  }

#if __has_include(<ucp/api/ucp.h>)
  static constexpr bool has_ucx = true;
#else
  static constexpr bool has_ucx = false;
#endif
};

using SymmetricSuitesUnderMpirun = UnderMpirun;

TEST_P(SymmetricSuitesUnderMpirun, Pass) {
  const Outcome outcome = launch_emulated(
      {built_program("test_symmetric"), "--gtest_filter=*/gpus", "--gtest_brief=1", "--gtest_color=no"});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, testing::ContainsRegex("PASSED  . [1-9][0-9] tests"));
}

INSTANTIATE_TEST_SUITE_P(, SymmetricSuitesUnderMpirun,
                         testing::Values(Launching{"peer", 2}, Launching{"shm", 2}, Launching{"ucx", 2},
                                         Launching{"ucx", 2, "as_host"}, Launching{"mpi", 4}),
                         testing::PrintToStringParamName());

using CubedSphereExampleUnderMpirun = UnderMpirun;

TEST_P(CubedSphereExampleUnderMpirun, HasTheCpusBitsByMessagesAndByPuts) {
  const Outcome outcome = launch_emulated({built_program("example_cubed_sphere"), "--launched"});
  EXPECT_EQ(outcome.status, 0) << outcome;
  for (const char* way : {"messages", "puts"})
    EXPECT_THAT(outcome.out,
                HasSubstr(std::to_string(GetParam().processes) + " ranks, by " + way + " over ucx"));
}

INSTANTIATE_TEST_SUITE_P(, CubedSphereExampleUnderMpirun,
                         testing::Values(Launching{"ucx", 6}, Launching{"ucx", 24}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lockstep::test
