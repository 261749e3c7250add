// The commands that describe something: devices, algorithms, verify and topology.
#include "files/text_file.h"
#include "harness/cli/lockstep_json.h"
#include "lockstep/load_driver.h"

namespace lockstep::test {
namespace {

TEST(Command, WithoutAKnownOneItSaysWhatThereIs) {
  EXPECT_THAT(refusal_of({}), AllOf(HasSubstr("no command"), HasSubstr("check")));
  EXPECT_THAT(refusal_of({"chek"}), AllOf(HasSubstr("chek"), HasSubstr("--help")));
  const Outcome help = run_without_gpu({"check", "--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, HasSubstr("--collective"));
}

TEST(DevicesCommand, SaysWhyABackendIsUnavailable) {
  const JsonField backends = lockstep_json({"devices"})["backends"];
  EXPECT_THAT(strings_at(backends, "name"), testing::IsSupersetOf({"emu", "host", "cuda", "nccl"}));
  for (const JsonField& backend : backends.list()) {
    const std::string& name = backend["name"].string();
    EXPECT_EQ(backend["available"].boolean(), backend["reason"].string().empty()) << name;
    if (name != "mpi") {
      EXPECT_EQ(backend["available"].boolean(),
                name == "emu" || name == "host" || (name == "ptx" && has_gpu_code()))
          << name;
    }
  }
}

TEST(AlgorithmsCommand, ListsPlansAndNativeKernels) {
  int all_reduces = 0;
  for (const JsonField& algorithm : lockstep_json({"algorithms"})["algorithms"].list()) {
    EXPECT_EQ(algorithm["kind"].string(), algorithm["name"].string() == "two_shot" ? "native" : "plan");
    for (const JsonField& collective : algorithm["collectives"].list())
      all_reduces += collective.string() == "all_reduce" ? 1 : 0;
  }
  EXPECT_GE(all_reduces, 13);
}

TEST(VerifyCommand, ProvesASavedBuiltInAndRunsIt) {
  const TemporaryFolder folder;
  const std::string path = folder.path_of("bruck.json");
  lockstep_json(
      {"verify", "--algorithm", "bruck", "--collective", "allgather", "--ranks", "5", "--out", path});
  const JsonField result = lockstep_json({"verify", path});
  EXPECT_TRUE(result["ok"].boolean() && result["problems"].list().empty());
  EXPECT_EQ(result["collective"].string(), "all_gather");
  EXPECT_EQ(result["ranks"].number(), 5);
  const char* text =
      R"({"ranks": 5, "calls": [{"collective": "all_gather", "count": 9, "algorithm": "bruck.json"}]})";
  EXPECT_TRUE(lockstep_json({"run", folder.write("case.json", text)})["ok"].boolean());
  EXPECT_THAT(refusal_of({"run", folder.write("case.json", with_replaced(text, "5", "4"))}),
              HasSubstr("5 ranks"));
}

TEST(VerifyCommand, TellsAWrongPlanFromABadFile) {
  const TemporaryFolder folder;
  const std::string plan = read_text_file("tests/gpu/plan/samples/exchange.json");
  const std::string wrong =
      folder.write("wrong.json", with_replaced(plan, R"({"output": 0})", R"({"output": 1})"));
  const JsonField result = lockstep_json({"verify", wrong}, 1);
  EXPECT_FALSE(result["ok"].boolean());
  EXPECT_THAT(result["problems"].list().at(0).string(), HasSubstr("rank 0, lane 0, step 1, output chunk 1"));
  EXPECT_THAT(refusal_of({"verify", folder.write("bad.json", with_replaced(plan, "finish", "fini"))}),
              testing::ContainsRegex("bad.json.*5.*fini"));
}

TEST(TopologyCommand, CountsOneNode) {
  const auto counts = [](const Words& arguments) {
    const JsonField result = lockstep_json(arguments);
    return std::vector{result["gpus"].number(), result["nics"].number(), result["nvlink_pairs"].number()};
  };
  const TemporaryFolder folder;
  const std::string saved = folder.path_of("saved.json");
  EXPECT_THAT(counts({"topology", "DGX-H100", "--nodes", "4"}), testing::ElementsAre(8, 8, 28));
  EXPECT_THAT(counts({"topology", "dgx-1", "--out", saved}), testing::ElementsAre(8, 4, 16));
  EXPECT_THAT(counts({"topology", saved}), testing::ElementsAre(8, 4, 16));
  EXPECT_EQ(counts({"topology", "pcie-8"})[2], 0);
}

TEST(TopologyCommand, PrintsWhatItAssumed) {
  const std::string file = "tests/gpu/topology/samples/bridged_pairs.txt";
  EXPECT_THAT(run_without_gpu({"topology", file}).out, HasSubstr("assumed: "));
  EXPECT_EQ(lockstep_json({"topology", file, "--gpu", "h100-pcie"})["gpu"].string(), "h100-pcie");
  EXPECT_THAT(refusal_of({"topology", file, "--gpu", "z1"}), HasSubstr("the models are"));
  EXPECT_THAT(refusal_of({"topology"}), HasSubstr("dgx-h100"));
}

}  // namespace
}  // namespace lockstep::test
