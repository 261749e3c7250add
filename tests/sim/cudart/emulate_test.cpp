// `lockstep emulate`, as a user runs it.
#include "harness/launched/launch.h"
#include "sim/cudart/emulated_program.h"

namespace lockstep::test {
namespace {

TEST(Emulate, TheProgramGetsItsArgumentsAndGivesItsStatus) {
  const Outcome outcome =
      emulate({"--gpus", "3"}, {"sh", "-c", "printf '%s|' $LOCKSTEP_EMU_GPUS \"$@\"; exit 7", "sh", "--json",
                                "--gpus", "", "[a,b]", "--", "-h"});
  expect_outcome(outcome, 7, "");
  EXPECT_EQ(outcome.out, "3|--json|--gpus||[a,b]|--|-h|");
}

TEST(Emulate, JsonMovesTheProgramsOutputAside) {
  const Outcome outcome = emulate({"--json"}, {"sh", "-c", "echo hello; exit 5"});
  expect_outcome(outcome, 5, "hello\n");
  EXPECT_THAT(outcome.out, AllOf(testing::StartsWith("{"), ContainsRegex("\"ok\": ?false"),
                                 ContainsRegex("\"status\": ?5")));
}

TEST(Emulate, BadInputIsNamed) {
  expect_outcome(emulate({}, {}), 2, HasSubstr("no program was given"));
  expect_outcome(emulate({}, {"./no-such-program"}), 2, HasSubstr("No such file"));
  expect_outcome(emulate({"--gpus", "0"}, {"true"}), 2, HasSubstr("--gpus"));
  expect_outcome(emulate({"--unwritten", "--no-races"}, {"true"}), 2, HasSubstr("--unwritten needs"));
  expect_outcome(emulate({"--timeout", "1e9"}, {"true"}), 2, HasSubstr("--timeout"));
}

void expect_done(const Outcome& outcome, const std::vector<int>& ranks) {
  EXPECT_EQ(outcome.status, 0) << outcome;
  for (const int rank : ranks)
    EXPECT_THAT(outcome.out, HasSubstr("rank " + std::to_string(rank) + " is done"));
}

Words scenario_program(const char* mode, const Words& names) {
  return Words{built_program("nccl_scenario"), mode} + names;
}

TEST_F(EmulatedProgram, ItsOwnKernelRunsUpToAnInstructionThatIsNotEmulated) {
  const Outcome outcome = emulate({}, {built_program("own_kernel")});
  expect_outcome(outcome, 0, "");
  EXPECT_EQ(outcome.out, "allocating gave 0\nlaunching gave cudaSuccess\n2 4 6 8\n");
  expect_outcome(emulate({}, {built_program("own_kernel"), "transpose"}), 3,
                 AllOf(HasSubstr("movmatrix"), HasSubstr("double_all<float>"), HasSubstr("own_kernel.cu:9")));
}

TEST_F(EmulatedProgram, AKernelRunsThoughTheHostOnlyPollsItsFlag) {
  const Outcome outcome = emulate({}, {built_program("own_kernel"), "poll"});
  expect_outcome(outcome, 0, "");
  EXPECT_THAT(outcome.out, HasSubstr("2 4 6 8"));
}

TEST_F(EmulatedProgram, TheDriverExplainsItsRefusals) {
  const Outcome outcome = emulate({}, {built_program("driver_user")});
  expect_outcome(outcome, 0, AllOf(HasSubstr("image is empty"), HasSubstr("line 2 of the PTX")));
  EXPECT_THAT(outcome.out, ContainsRegex("before cuInit: 3\nempty: 200\ndamaged: 218, .*line 2 of the PTX"));
  expect_outcome(emulate({}, {built_program("driver_user"), "library"}), 3,
                 HasSubstr("cuLibraryLoadFromFile"));
}

TEST_F(EmulatedProgram, TheCudaBackendSaysThatItIsEmulated) {
  const Words check = {built_program("lockstep"), "check", "--backend", "cuda", "--cases", "150"};
  const Outcome outcome = emulate({"--gpus", "2"}, check);
  expect_outcome(outcome, 0, "");
  EXPECT_THAT(outcome.out, HasSubstr("emulated"));
  EXPECT_THAT(
      emulate({}, {built_program("lockstep"), "run", "tests/cases/tails.json", "--backend", "cuda", "--json"})
          .out,
      ContainsRegex("\"emulated\": ?true"));
  EXPECT_THAT(
      emulate({"--gpus", "2"}, {built_program("lockstep"), "tune", "--backend", "cuda", "-e", "8", "--blocks",
                                "1", "--threads", "32", "--algorithm", "ring", "--out", "/dev/null"})
          .out,
      HasSubstr("cuda ran on "));
}

TEST_F(EmulatedProgram, ItSeesTheVisibleDevicesOfItsModel) {
  const auto devices = [](const std::string& visible) {
    return emulate({"--gpus", "4", "--gpu", "a100"},
                   {"env", "CUDA_VISIBLE_DEVICES=" + visible, built_program("lockstep"), "devices"})
        .out;
  };
  EXPECT_THAT(devices("3,1,7,0"), ContainsRegex("cuda +2 [^\n]*emulated [^\n]*A100"));
  EXPECT_THAT(devices("7"), ContainsRegex("cuda +[^\n]*no usable GPU"));
}

TEST_F(EmulatedProgram, AStaticRuntimeGetsTheFlagThatMendsIt) {
  expect_outcome(emulate({}, {"env", built_program("own_kernel_static")}), 2,
                 AllOf(HasSubstr("own_kernel_static has the CUDA runtime linked statically"),
                       HasSubstr("-cudart shared")));
}

TEST_F(EmulatedProgram, UnfilledBuffersAreAFaultOnlyOnRequest) {
  const Words program = scenario_program("threads", {"warm_up"});
  expect_done(emulate({"--timeout", "120"}, program), {0, 1, 2});
  expect_outcome(emulate({"--timeout", "120", "--unwritten"}, program), 1, HasSubstr("never written"));
}

TEST_F(EmulatedProgram, AProcessWhoseCallsAreDoneMayJustExit) {
  const Outcome outcome =
      emulate({"--timeout", "120"}, scenario_program("forks", {"sends", "unannounced_exit"}));
  expect_done(outcome, {0, 2});
}

TEST_F(EmulatedProgram, AKilledProcessIsNamed) {
  expect_outcome(emulate({"--timeout", "120"}, scenario_program("forks", {"killed"})), 1,
                 AllOf(HasSubstr("rank 1 died"), HasSubstr("is at call 1: ncclAllReduce")));
}

TEST_F(EmulatedProgram, TheSurvivorsOfAKilledProcessShrinkAndGoOn) {
  expect_done(emulate({"--timeout", "120", "--keep-going"}, scenario_program("forks", {"killed", "recover"})),
              {0, 2});
}

TEST_F(EmulatedProgram, SymmetricWindowsAreMappedAndHeldToOneOffset) {
  expect_outcome(emulate({"--timeout", "120"}, scenario_program("forks", {"wrong_offset"})), 1,
                 HasSubstr("from registered memory 1 at byte"));
}

TEST_F(EmulatedProgram, ItMayBeALauncher) {
  LOCKSTEP_NEEDS_MPI("openmpi");
  const Words mpirun = {mpirun_of("openmpi"), "--allow-run-as-root", "--oversubscribe", "-n", "3"};
  const Words on_loopback = {"env", "OMPI_MCA_btl=self,vader", "OMPI_MCA_pml=ob1",
                             "OMPI_MCA_oob_tcp_if_include=lo"};
  expect_done(emulate({"--timeout", "120"}, on_loopback + mpirun + scenario_program("mpi", {"sends"})),
              {0, 1, 2});
}

// The parameter is how many MPI processes hold the three ranks. With 0 there is no MPI.
class EmulatedRanks : public EmulatedProgram, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    EmulatedProgram::SetUp();
    if (GetParam() == 0 || IsSkipped()) return;
    LOCKSTEP_NEEDS_MPI("openmpi");
  }

  // A short time-out is only for scenarios that fail at any speed.
  static Outcome scenario(const Words& names, const char* timeout = "120") {
    const Words line =
        Words{built_program("lockstep"), "emulate", "--gpus", "3", "--timeout", timeout, "--"} +
        scenario_program(GetParam() == 0 ? "threads" : "mpi", names);
    return GetParam() == 0 ? run_program(line) : launch("openmpi", GetParam(), line, {"OMPI_MCA_pml=ob1"});
  }

  static void expect_passes(const Words& names) {
    const Outcome outcome = scenario(names);
    expect_done(outcome, {0, 1, 2});
    EXPECT_EQ(outcome.err, "");
  }
};

class StuckRanks : public EmulatedRanks {};

TEST_P(EmulatedRanks, CollectivesAndGroupedSends) {
  expect_passes({"collectives", "sends", "default_stream", "leave_by_abort"});
}
TEST_P(EmulatedRanks, SplitAndShrink) {
  expect_passes({"splits", "non_blocking", "collectives", "never_destroy"});
}
TEST_P(EmulatedRanks, GraphReplayAndWindows) { expect_passes({"graphs", "windows"}); }

TEST_P(EmulatedRanks, AMismatchNamesRanksAndCall) {
  expect_outcome(scenario({"wrong_count"}), 1,
                 AllOf(HasSubstr("disagree on count"), HasSubstr("rank 1 gave 2"),
                       HasSubstr("is at call 1: ncclAllReduce")));
}

TEST_P(StuckRanks, ASkippedCallIsADeadlock) {
  expect_outcome(scenario({"skipped_call"}, "2"), 1,
                 AllOf(ContainsRegex("wait(s|ed) for rank 1"), HasSubstr("ncclAllReduce of 1 i32, sum")));
}

TEST_P(StuckRanks, ARankThatEndsEarlyIsNamed) {
  expect_outcome(scenario({"early_end"}, "2"), 1,
                 AllOf(HasSubstr("rank 1"), HasSubstr("ncclAllReduce of 1 i32, sum")));
}

TEST_P(StuckRanks, ASkippedReplayIsADeadlock) {
  expect_outcome(scenario({"skipped_replay"}, "2"), 1,
                 AllOf(ContainsRegex("wait(s|ed) for rank 1"), HasSubstr("ncclAllReduce of 1 i32, sum")));
}

TEST_P(StuckRanks, ReceivesInACircleAreADeadlock) {
  expect_outcome(scenario({"receives_first"}, "2"), 1,
                 AllOf(ContainsRegex("rank . wait(s|ed) for rank ."), HasSubstr(" is at call ")));
}

TEST_P(EmulatedRanks, AForgottenSynchronisationIsARace) {
  expect_outcome(scenario({"forgotten_wait"}), 1, AllOf(HasSubstr("race"), HasSubstr("copy")));
}

std::string layout_name(const testing::TestParamInfo<int>& processes) {
  return processes.param == 0 ? "threads" : "mpi_" + std::to_string(processes.param);
}
INSTANTIATE_TEST_SUITE_P(, EmulatedRanks, testing::Values(0, 2, 3), layout_name);
INSTANTIATE_TEST_SUITE_P(, StuckRanks, testing::Values(0, 3), layout_name);

}  // namespace
}  // namespace lockstep::test
