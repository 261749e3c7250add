#include "files/text_file.h"
#include "harness/cli/lockstep_json.h"
#include "sim/calibration/printed_log.h"

namespace lockstep::test {
namespace {

const std::string dense_config = "tests/sim/workload/samples/dense.json",
                  step_trace = "tests/sim/workload/samples/trace.json";

Words training_with(Words flags) {
  flags.insert(flags.begin(), {"sim", "--workload", dense_config, "--topology", "dgx-h100"});
  return flags;
}

TEST(WorkloadCommand, GivesAStepItsPageAndItsTrace) {
  const TemporaryFolder folder;
  const std::string page = folder.path_of("<b>.html"), trace = folder.path_of("step.json"),
                    link = "node0/nic0->leaf0.rail0";
  const Words flags =
      training_with({"--tp", "4", "--pp", "2", "--dp", "4", "--batch", "16", "--sequence", "2048", "--tflops",
                     "400", "--slow-link", link + ":0.1", "--report", page, "--trace", trace});
  lockstep_json(flags);
  const JsonField step = lockstep_json(flags);  // It may replace its own files.
  EXPECT_EQ(step["ranks"].number(), 32);
  EXPECT_EQ(step["nodes"].number(), 4);
  double sum_us = step["compute_us"].number();
  for (const char* kind : {"tp", "pp", "dp", "ep"}) sum_us += step["exposed_us"][kind].number();
  EXPECT_NEAR(sum_us, step["step_us"].number(), 0.01);
  EXPECT_GT(step["step_us"].number(), step["healthy_step_us"].number());
  EXPECT_THAT(read_text_file(page),
              AllOf(HasSubstr("--tp 4 --pp 2"), HasSubstr("rail0 runs at 10%"), HasSubstr("healthy (ms)"),
                    HasSubstr("backward pass"), testing::Not(HasSubstr("<b>"))));
  std::map<double, double> ends_us;  // By thread.
  double last_us = 0;
  for (const JsonField& event : JsonField::read(trace)["traceEvents"].list()) {
    if (event["ph"].string() != "X") continue;
    EXPECT_GE(event["ts"].number() + 1e-6, ends_us[event["tid"].number()]);
    last_us =
        std::max(last_us, ends_us[event["tid"].number()] = event["ts"].number() + event["dur"].number());
  }
  EXPECT_NEAR(last_us, step["step_us"].number(), 0.01);
}

TEST(WorkloadCommand, SearchKeepsTheFlagsThatAreGiven) {
  const JsonField found = lockstep_json(
      training_with({"--search", "--nodes", "2", "--batch", "32", "--tp", "2", "--library", "nccl"}));
  const std::vector<JsonField> layouts = found["layouts"].list();
  ASSERT_GT(layouts.size(), 5);
  EXPECT_EQ(layouts[0]["step_us"].number(), found["step_us"].number());
  for (const JsonField& layout : layouts) EXPECT_EQ(layout["pp"].number() * layout["dp"].number(), 8);
}

TEST(WorkloadCommand, ReplaysScalesAndFitsATrace) {
  EXPECT_EQ(lockstep_json({"sim", "--workload", step_trace})["step_us"].number(), 930);
  const TemporaryFolder folder;
  const std::string model = folder.path_of("model.json");
  lockstep_json({"calibrate", step_trace, "--out", model});
  const JsonField scaled =
      lockstep_json({"sim", "--workload", step_trace, "--model", model, "--nodes", "64"});
  EXPECT_EQ(scaled["ranks"].number(), 128);
  EXPECT_GT(scaled["exposed_us"]["dp"].number(), 0);
  const std::string copy = folder.write("copy.json", read_file(step_trace));
  EXPECT_THAT(refusal_of({"sim", "--workload", step_trace, "--trace", copy}), HasSubstr("would overwrite"));
}

TEST(WorkloadCommand, RefusesFlagsThatDoNotFit) {
  EXPECT_THAT(refusal_of(training_with({"--tp", "3"})), HasSubstr("attention heads"));
  EXPECT_THAT(refusal_of(training_with({"--dp", "12"})), HasSubstr("12 ranks don't fill nodes of 8"));
  EXPECT_THAT(refusal_of(training_with({"--dp", "16", "--nodes", "4"})), HasSubstr("on 2 nodes"));
  EXPECT_THAT(refusal_of(training_with({"--search"})), HasSubstr("--nodes and --batch"));
  EXPECT_THAT(refusal_of(training_with({"--slow-gpu", "1:0.5"})), HasSubstr("from 0 to 0"));
  EXPECT_THAT(refusal_of(training_with({"--bytes", "1K"})), HasSubstr("--bytes is for one collective"));
  EXPECT_THAT(refusal_of({"sim", "--topology", "dgx-1", "--tp", "2"}), HasSubstr("--tp needs --workload"));
  EXPECT_THAT(refusal_of({"sim", "--workload", step_trace, "--tp", "2"}), HasSubstr("its own layout"));
  EXPECT_THAT(refusal_of({"sim", "--workload", step_trace, "--nodes", "2"}),
              HasSubstr("--topology or --model"));
  EXPECT_THAT(refusal_of({"sim", "--workload", step_trace, dense_config}), HasSubstr("is no trace"));
}

TEST(DiagnoseCommand, ExitsWithOneWhenItNamesAHost) {
  const TemporaryFolder folder;
  const std::string page = folder.path_of("hosts.html");
  Words words = {"diagnose", "--report", page};
  const auto add = [&](const PrintedJob& job, bool crashes = false) {
    words.push_back(folder.write(fmt::format("{}.log", words.size()), crashes ? job.crashed() : job.text()));
  };
  for (const Words& pair : std::vector<Words>{{"a", "b"}, {"a", "c"}, {"b", "c"}}) add({.hosts = pair});
  EXPECT_TRUE(lockstep_json(words)["suspects"].list().empty());
  add({.hosts = {"a", "<b>"}, .bus_gbs = 150});
  add({.hosts = {"b", "<b>"}, .bus_gbs = 150});
  add({.hosts = {"c", "<b>"}}, true);
  const JsonField found = lockstep_json(words, 1);
  EXPECT_EQ(strings_at(found["suspects"], "host"), Words{"<b>"});
  EXPECT_EQ(strings_at(found["failed"], "log"), Words{words.back()});
  EXPECT_THAT(read_text_file(page),
              AllOf(HasSubstr(">50<"), HasSubstr(">×<"), testing::Not(HasSubstr("<b>"))));
  EXPECT_THAT(refusal_of({"diagnose", "--report", words.back(), words[3]}), HasSubstr("would overwrite"));
}

}  // namespace
}  // namespace lockstep::test
