#include <map>

#include "files/text_file.h"
#include "harness/cli/lockstep_json.h"
#include "lockstep/device.h"

namespace lockstep::test {
namespace {

// Checks that all passed, and returns the cases that ran on each backend.
std::map<std::string, double> passes_of(Words flags) {
  flags.insert(flags.begin(), {"check", "--backend", "emu,host"});
  const JsonField result = lockstep_json(flags);
  EXPECT_TRUE(result["ok"].boolean() && result["failures"].list().empty());
  EXPECT_GT(result["seconds"].number(), 0);
  std::map<std::string, double> passes;
  for (const JsonField& row : result["table"].list())
    passes[row["backend"].string()] += row["passed"].number();
  EXPECT_GT(passes["emu"], 0);
  EXPECT_GT(passes["host"], 0);
  EXPECT_GE(result["cases"].number(), passes["emu"]);
  return passes;
}

TEST(CheckCommand, CoversEveryCollectiveAndBackendByDefault) {
  const JsonField result = lockstep_json({"check", "--cases", "600"});
  EXPECT_EQ(result["table"].list().size(), (why_unavailable(Backend::ptx).empty() ? 3 : 2) * 15);
  for (const JsonField& row : result["table"].list())
    EXPECT_GT(row["passed"].number(), 10 * row["skipped"].number());
}

TEST(Thorough, AllOfChecksCasesPassAsPtx) {
  if (const std::string why = why_unavailable(Backend::ptx); !why.empty()) GTEST_SKIP() << why;
  EXPECT_GE(lockstep_json({"check", "--backend", "ptx"})["cases"].number(), 2000);
}

TEST(CheckCommand, PassesOnEveryAlgorithm) {
  EXPECT_GE(passes_of({"--algorithm", "all", "--type", "bf16", "--op", "avg", "--ranks", "6", "--count",
                       "37"})["emu"],
            1000);
}

TEST(Thorough, CheckPassesWherePeerLinksAreMissing) {
  for (const Words& topology : {Words{"dgx-1"}, Words{"pcie-8"}, Words{"dgx-a100", "--nodes", "2"}}) {
    Words flags = {"--type",    "f16", "--op", "sum", "--collective", "allreduce,alltoall,reduce_scatter_v",
                   "--topology"};
    flags.insert(flags.end(), topology.begin(), topology.end());
    passes_of(flags);
  }
  EXPECT_THAT(refusal_of({"check", "--topology", "dgx-1", "--ranks", "8", "--algorithm", "two_shot"}),
              HasSubstr("not all ranks can reach each other's memory"));
}

TEST(CheckCommand, RunsPlanFiles) {
  for (const char* file : {"exchange.json", "msccl_every_step.xml", "mscclpp_every_wait.json"})
    passes_of(
        {"--type", "f16", "--op", "sum,avg", "--algorithm", std::string("tests/gpu/plan/samples/") + file});
}

TEST(CheckCommand, RunsPublishedPlans) {
  const std::string folder = "../shared/data/plans";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " is absent";
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    SCOPED_TRACE(file.path());
    if (file.path().extension() != ".csv")
      passes_of({"--type", "f16", "--op", "sum", "--collective", "allreduce,allgather,alltoall",
                 "--algorithm", file.path()});
  }
}

TEST(CheckCommand, AWrongPlanIsAFinding) {
  const TemporaryFolder folder;
  const std::string plan =
      with_replaced(read_text_file("tests/gpu/plan/samples/exchange.json"), "finish", "move");
  EXPECT_THAT(refusal_of({"check", "--algorithm", folder.write("plan.json", plan)}, 1),
              HasSubstr("wrong plan: rank 0"));
}

TEST(CheckCommand, EndsWithATableAndTakesAnySpelling) {
  const Outcome outcome = run_without_gpu(
      {"check", "--collective", "AllGather", "--type", "Half", "--ranks", "2-3", "--count", "1k"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, AllOf(testing::ContainsRegex("all_gather +emu +64 +0 +0"),
                                 testing::ContainsRegex("all_gather +host +64 +0 +0"),
                                 HasSubstr("all agree with the reference")));
  EXPECT_EQ(outcome.err, "") << "progress is for terminals";
}

TEST(CheckCommand, BadFlagsAreNamed) {
  const std::pair<Words, const char*> faults[] = {
      {{"--collective", "allreduse"}, "all_reduce"},
      {{"--type", "f32,"}, "--type"},
      {{"--type", "f32", "--op", "xor"}, "for integers"},
      {{"--ranks", "0"}, "--ranks"},
      {{"--ranks", "2000000"}, "1048576"},
      {{"--ranks", "1-100000"}, "combinations"},
      {{"--count", "-1"}, "--count"},
      {{"--count", "100000G"}, "memory"},
      {{"--seed", "x"}, "--seed"},
      {{"--backend", "tpu"}, "emu, ptx, host"},
      {{"--algorithm", "rign"}, "ring"},
      {{"--algorithm", "one_shot", "--collective", "gather"}, "none of the collectives"},
      {{"--topology", "dgx-9"}, "dgx-h100"},
      {{"--colour"}, "--colour"},
  };
  for (auto [flags, wanted] : faults) {
    flags.insert(flags.begin(), "check");
    EXPECT_THAT(refusal_of(flags), HasSubstr(wanted));
    EXPECT_FALSE(lockstep_json(flags, 2)["ok"].boolean());
  }
}

TEST(CheckCommand, ABackendThatIsUnavailableExitsWithThree) {
  for (const std::string backend : {"cuda", "nccl"})
    EXPECT_THAT(refusal_of({"check", "--backend", "host," + backend}, 3),
                testing::ContainsRegex("the " + backend + " backend is unavailable: .+"));
  EXPECT_EQ(run_lockstep({"check"}, {"CUDA_VISIBLE_DEVICES=", "LOCKSTEP_BACKEND=cuda"}).status, 3);
  EXPECT_THAT(run_lockstep({"check"}, {"LOCKSTEP_BACKEND=tpu"}).err,
              HasSubstr("LOCKSTEP_BACKEND: unknown backend"));
}

}  // namespace
}  // namespace lockstep::test
