#include "files/text_file.h"
#include "harness/cli/lockstep_json.h"

namespace lockstep::test {
namespace {

const std::string two_node_log = "tests/sim/calibration/samples/two_nodes.log";

JsonField simulated_point(Words arguments) {
  arguments.insert(arguments.begin(), {"sim", "--topology", "dgx-h100", "--nodes", "2"});
  return lockstep_json(arguments)["points"].list().at(0);
}

TEST(SimCommand, NamesASlowLinkAndAStraggler) {
  const std::string link = "node0/nic0->leaf0.rail0";
  const JsonField healthy = simulated_point({"--bytes", "1G", "--algorithm", "ring:paired"});
  EXPECT_NEAR(healthy["busbw_gbs"].number() * healthy["time_us"].number() * 1e3 / (1 << 30), 1.875, 1e-6);
  const JsonField slow =
      simulated_point({"--bytes", "1G", "--algorithm", "ring:paired", "--slow-link", link + ":0.1"});
  EXPECT_NEAR(slow["time_us"].number() / healthy["time_us"].number(), 9, 1);
  EXPECT_THAT(slow["bottleneck"].string(), testing::StartsWith(link));
  EXPECT_EQ(simulated_point({"--bytes", "1K", "--straggler", "5:1000"})["bottleneck"].string(),
            "straggler, rank 5");
}

TEST(SimCommand, ChecksAndDrawsTheFastestOfSeveralAlgorithms) {
  const TemporaryFolder folder;
  const std::string page = folder.path_of("sim.html"), trace = folder.path_of("trace.json");
  const JsonField point = simulated_point({"--bytes", "1K", "--algorithm", "ring,recursive_doubling",
                                           "--data", "--report", page, "--trace", trace});
  EXPECT_TRUE(point["ok"].boolean());
  EXPECT_EQ(point["algorithm"].string(), "recursive_doubling");
  EXPECT_GT(point["compared_us"]["ring"].number(), point["time_us"].number());
  EXPECT_THAT(read_text_file(page), AllOf(HasSubstr("</i>ring<"), HasSubstr("Link load")));
  EXPECT_EQ(JsonField::read(trace)["otherData"]["time_us"].number(), point["time_us"].number());
}

TEST(SimCommand, SaysHowSureItIsAndWhatWasAsked) {
  const TemporaryFolder folder;
  const std::string model = folder.path_of("model.json"), page = folder.path_of("sim.html");
  const JsonField fit =
      lockstep_json({"calibrate", two_node_log,
                     folder.write("dead.log", "srun: error: left: task 0: Killed\n"), "--out", model});
  EXPECT_EQ(strings_at(fit["failed"], "log"), Words{folder.path_of("dead.log")});
  const Outcome outcome = run_without_gpu({"sim", "--model", model, "--nodes", "16", "--slow-link",
                                           "node3/nic0->leaf0.rail0:0.5", "--report", page});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("range (us)"), HasSubstr("8x in nodes"), HasSubstr("assumed")));
  EXPECT_THAT(read_text_file(page),
              AllOf(HasSubstr("lockstep sim --model"), HasSubstr("rail0 runs at 50%"),
                    HasSubstr("</i>healthy<"), HasSubstr("measured on 2 x 2 GPUs"), HasSubstr("<polygon")));
}

TEST(SimCommand, TakesAPlanFile) {
  const std::string plan = "tests/gpu/plan/samples/exchange.json";
  const JsonField result =
      lockstep_json({"sim", "--topology", "dgx-h100", "--algorithm", plan, "--bytes", "1M", "--data"});
  EXPECT_EQ(result["ranks"].number(), JsonField::read(plan)["ranks"].number());
  EXPECT_EQ(strings_at(result["points"], "algorithm"), Words{plan});
  EXPECT_THAT(refusal_of({"sim", "--topology", "dgx-h100", "--nodes", "64", "--algorithm", plan}),
              HasSubstr("ranks"));
}

TEST(SimCommand, TimesEveryPublishedPlanThatIsRight) {
  const std::string plans = "../shared/data/plans";
  if (!std::filesystem::exists(plans)) GTEST_SKIP() << plans << " is absent";
  int timed = 0;
  for (const auto& file : std::filesystem::directory_iterator(plans)) {
    if (run_without_gpu({"verify", file.path()}).status != 0) continue;
    const Outcome outcome = run_without_gpu({"sim", "--topology", "dgx-h100", "--algorithm", file.path(),
                                             "--bytes", "1000", "--registered", "--data"});
    EXPECT_EQ(outcome.status, 0) << outcome;
    ++timed;
  }
  EXPECT_GT(timed, 5);
}

TEST(SimCommand, StagingCostsTime) {
  const auto one_node_us = [](Words flags) {
    flags.insert(flags.begin(), {"sim", "--topology", "dgx-h100", "--bytes", "16M", "--algorithm", "direct"});
    return lockstep_json(flags)["points"].list().at(0)["time_us"].number();
  };
  EXPECT_GT(one_node_us({}), 1.3 * one_node_us({"--registered"}));
  const JsonField staged = simulated_point({"--bytes", "1G", "--staged"});
  EXPECT_THAT(staged["bottleneck"].string(), HasSubstr("cpu"));
  EXPECT_GT(staged["time_us"].number(), simulated_point({"--bytes", "1G"})["time_us"].number());
  EXPECT_THAT(refusal_of({"sim", "--topology", "dgx-1", "--library", "nccl", "--registered"}),
              HasSubstr("plans"));
}

TEST(SimCommand, BadFlagsAreNamed) {
  EXPECT_THAT(refusal_of({"sim"}), HasSubstr("--model"));
  EXPECT_THAT(refusal_of({"sim", "--topology", "dgx-1", "--straggler", "8:1"}), HasSubstr("from 0 to 7"));
  EXPECT_THAT(refusal_of({"sim", "--topology", "dgx-1", "--slow-link", "x"}), HasSubstr("LINK:SPEED"));
  EXPECT_THAT(refusal_of({"sim", "--topology", "dgx-1", "--library", "nccl", "--data"}), HasSubstr("plans"));
}

TEST(CalibrateCommand, SavesAModelThatRepeatsItsLog) {
  const TemporaryFolder folder;
  const std::string model = folder.path_of("model.json");
  EXPECT_EQ(lockstep_json({"calibrate", two_node_log, "--out", model})["points"].number(), 6);
  const JsonField result = lockstep_json({"sim", "--model", model, "--nodes", "2", "--bytes", "1G"});
  EXPECT_EQ(result["library"].string(), "nccl");
  EXPECT_NEAR(result["points"].list().at(0)["time_us"].number(), 13000, 650);
}

TEST(CalibrateCommand, ReadsWhatBenchPrints) {
  const TemporaryFolder folder;
  const std::string page = folder.path_of("bench.html");
  const Outcome bench =
      run_without_gpu({"bench", "--backend", "emu", "-e", "32K", "-f", "8", "--report", page});
  const JsonField fit =
      lockstep_json({"calibrate", folder.write("bench.log", bench.out), "--topology", "dgx-h100"});
  EXPECT_EQ(fit["library"].string(), "lockstep");
  EXPECT_LT(fit["p90_error"].number(), 0.01);
  EXPECT_THAT(read_text_file(page), HasSubstr("</i>emu (emulated, in virtual time)<"));
}

TEST(CalibrateCommand, NeverOverwritesALog) {
  const TemporaryFolder folder;
  const std::string text = read_text_file(two_node_log), log = folder.write("first.log", text);
  EXPECT_THAT(refusal_of({"calibrate", "--out", log, two_node_log}), HasSubstr("which is a log"));
  EXPECT_EQ(read_text_file(log), text);
}

}  // namespace
}  // namespace lockstep::test
