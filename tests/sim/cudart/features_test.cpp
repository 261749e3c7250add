// What programs use of CUDA, under `lockstep emulate`. The programs check their own results.
#include "sim/cudart/emulated_program.h"

namespace lockstep::test {
namespace {

Outcome run_feature(const char* program, const std::string& name, const Words& flags = {}) {
  return emulate(Words{"--gpus", "2", "--strict", "--seeds", "3"} + flags, {built_program(program), name});
}

class RuntimeFeature : public EmulatedProgram, public testing::WithParamInterface<std::string> {};
class DriverFeature : public RuntimeFeature {};

TEST_P(RuntimeFeature, GivesItsResult) {
  expect_outcome(run_feature("runtime_user", GetParam()), 0, HasSubstr(" 0 findings on 3 seeds"));
}

TEST_P(DriverFeature, GivesItsResult) {
  expect_outcome(run_feature("mapping_user", GetParam()), 0, HasSubstr(" 0 findings on 3 seeds"));
}

std::string feature_name(const testing::TestParamInfo<std::string>& feature) { return feature.param; }
INSTANTIATE_TEST_SUITE_P(, RuntimeFeature,
                         testing::Values("launches", "shared_memory", "symbols", "relocatable", "heap",
                                         "pools", "allocation_in_capture", "graph_by_nodes", "ipc_event",
                                         "fork_and_exec"),
                         feature_name);
INSTANTIATE_TEST_SUITE_P(, DriverFeature,
                         testing::Values("aliases", "multicast", "multicast_among_processes", "pitched",
                                         "stream_flags", "linking", "management"),
                         feature_name);

TEST_F(EmulatedProgram, ItsKernelsPrint) {
  EXPECT_EQ(run_feature("runtime_user", "printing").out, "thread 007 0.50 10000000000 x%\ndone\n");
}

TEST_F(EmulatedProgram, AFailedAssertionEndsItOrIsReturned) {
  const auto names_it = AllOf(ContainsRegex("runtime_user.cu:[0-9]+.*number == 1"), HasSubstr("of insist"));
  expect_outcome(run_feature("runtime_user", "assertion"), 1, names_it);
  expect_outcome(run_feature("runtime_user", "assertion", {"--keep-going"}), 0, names_it);
}

TEST_F(EmulatedProgram, TwoMappingsOfOneMemoryRace) {
  expect_outcome(run_feature("mapping_user", "race_by_alias"), 1,
                 AllOf(HasSubstr("race"), HasSubstr("increment")));
}

TEST_F(EmulatedProgram, AMappingServesOnlyTheGpusThatWereGivenAccess) {
  expect_outcome(run_feature("mapping_user", "no_access"), 1, HasSubstr("cuMemSetAccess"));
}

TEST_F(EmulatedProgram, APrebuiltNcclIsRefusedWithTheFlagsThatMendIt) {
#ifdef LOCKSTEP_REAL_NCCL
  expect_outcome(emulate({"--nccl", LOCKSTEP_REAL_NCCL}, {"true"}), 2,
                 AllOf(HasSubstr("does not link the CUDA runtime"), HasSubstr("CUDARTLIB=cudart")));
#endif
  expect_outcome(emulate({"--nccl", "README.md"}, {"true"}), 2, HasSubstr("README.md"));
}

}  // namespace
}  // namespace lockstep::test
