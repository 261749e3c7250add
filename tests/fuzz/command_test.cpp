#include "support/command.h"
#include "lockstep/device.h"

#include <gmock/gmock.h>

#include "files/json_reader.h"
#include "support/temporary_folder.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

JsonField fuzz_json(Words arguments, int status = 0) {
  const TemporaryFolder corpus;
  arguments.insert(arguments.begin(), {"fuzz", "--json", "--jobs", "1", "--corpus", corpus.path()});
  const Outcome outcome = run_lockstep(arguments);
  EXPECT_EQ(outcome.status, status) << outcome;
  return JsonField::parse(outcome.out, "the output");
}

class SeededRun : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, SeededRun, testing::Range(1, 4));

TEST_P(SeededRun, FindsNothing) {
  const JsonField result =
      fuzz_json({"--backend", "emu,host", "--cases", "1000", "--seed", std::to_string(GetParam())});
  EXPECT_GT(result["cases"].number(), 970);  // Few are skipped.
  EXPECT_GE(result["coverage"].list().size(), 14);
}

TEST(FuzzCommand, SeededJobsFindNothing) {
  EXPECT_GT(fuzz_json({"--family", "jobs", "--backend", "host", "--cases", "1500"})["cases"].number(), 1480);
}

TEST(FuzzCommand, ASeededRunOnPtxFindsNothing) {
  if (const std::string why = why_unavailable(Backend::ptx); !why.empty()) GTEST_SKIP() << why;
  EXPECT_GT(fuzz_json({"--backend", "ptx", "--cases", "300"})["cases"].number(), 280);
}

TEST(FuzzCommand, TheCorpusPasses) {
  const JsonField result = fuzz_json({"--backend", "emu,host", "--replay", "fuzz/corpus"});
  EXPECT_TRUE(result["skipped"].list().empty());
}

TEST(FuzzCommand, LargerBuffersPassOnTheHost) { fuzz_json({"--backend", "host", "--cases", "100"}); }

TEST(FuzzCommand, TakesAPlanFile) {
  const JsonField result =
      fuzz_json({"--backend", "emu", "--cases", "20", "--algorithm", "tests/gpu/plan/samples/exchange.json"});
  EXPECT_EQ(result["coverage"].list().at(0)["algorithm"].string(), "tests/gpu/plan/samples/exchange.json");
}

TEST(FuzzCommand, RefusesBadInput) {
  const TemporaryFolder empty;
  for (const auto& [arguments, cause] : std::vector<std::pair<Words, std::string>>{
           {{"--time", "0"}, "--time"},
           {{"--cases", "many"}, "--cases"},
           {{"--family", "cats"}, "unknown family"},
           {{"--family", "timing", "--backend", "host"}, "no programs for these backends"},
           {{"--type", "f32", "--op", "xor"}, "leave no call"},
           {{"--count", "1024G", "--cases", "9"}, "memory"},
           {{"--replay", empty.path()}, "no .json file"},
           {{"--program", R"({"family": "timing", "program": {"case": 1}})"}, "case: expected an object"},
           {{"--coverage", "--mutants"}, "neither the mutants nor a launcher"},
           {{"--together"}, "needs a launcher"},
           {{"--mutants", "--backend", "host"}, "--backend emu or --backend ptx"}}) {
    EXPECT_THAT(fuzz_json(arguments, 2)["error"].string(), HasSubstr(cause));
  }
}

// One test, since they share a build.
TEST(Thorough, MutantsAreCaughtShrunkReplayedAndKeptAtCtrlC) {
  const JsonField result = fuzz_json({"--mutant", "signed-compare,relaxed-wait"});
  const std::vector<JsonField> mutants = result["mutants"].list();
  ASSERT_EQ(mutants.size(), 2);
  EXPECT_THAT(mutants[1]["message"].string(), HasSubstr("race on"));
  for (const JsonField& mutant : mutants) {
    EXPECT_TRUE(mutant["caught"].boolean());
    EXPECT_LE(mutant["ranks"].number(), 3);
    EXPECT_EQ(mutant["calls"].number(), 1);
    const std::string message = mutant["message"].string();
    const Outcome replayed = run_program({"sh", "-c", mutant["replay"].string()});
    EXPECT_EQ(replayed.status, 1) << replayed;
    EXPECT_THAT(replayed.out, HasSubstr(message.substr(0, message.find("\n  shrunk from"))));
  }
  EXPECT_THAT(fuzz_json({"--mutant", "unpaired-partner", "--family", "timing"})["mutants"]
                  .list()[0]["message"]
                  .string(),
              HasSubstr("can't be simulated"));
  EXPECT_FALSE(fuzz_json({"--mutant", "third-group-dropped", "--cases", "1"}, 1)["mutants"]
                   .list()[0]["caught"]
                   .boolean());

  const TemporaryFolder corpus;
  const char* script =
      R"sh("$0" fuzz --json --backend emu --jobs 1 --time 500 --max-failures 100000 --corpus "$1" &
      until ls "$1"/*.json >/dev/null 2>&1 || ! kill -0 $!; do sleep 0.05; done; kill -INT $!; wait $!)sh";
  const Words planted = {"LD_LIBRARY_PATH=" + built_program("../mutants"), "LOCKSTEP_MUTANT=relaxed-wait"};
  const Outcome stopped =
      run_program({"sh", "-c", script, built_program("lockstep"), corpus.path()}, planted);
  ASSERT_EQ(stopped.status, 1) << stopped;
  EXPECT_TRUE(JsonField::parse(stopped.out, "the output")["interrupted"].boolean());
  EXPECT_EQ(run_lockstep({"fuzz", "--backend", "emu", "--replay", corpus.path()}, planted).status, 1);
  EXPECT_EQ(run_lockstep({"fuzz", "--backend", "emu", "--replay", corpus.path()}).status, 0);
}

TEST(Mutants, AnEditMustBeFoundOnce) {
  const TemporaryFolder folder;
  folder.write("code.h", "int a = b +\n    c; f(a); f(a);\n");
  const auto plant = [&](const std::string& find) {
    const std::string table = R"({"mutants": [{"name": "m", "with": "0", "find": ")" + find + "\"}]}";
    return run_program({built_program("lockstep_plant"), folder.write("m.json", table), folder.path(),
                        folder.path_of("out"), "code.h"});
  };
  EXPECT_THAT(plant("f(a);").err, HasSubstr("found at code.h:2, code.h:2"));
  EXPECT_THAT(plant("g(a);").err, HasSubstr("found nowhere"));
  EXPECT_EQ(plant("= `b + c`;").status, 0);
  EXPECT_THAT(run_program({"cat", folder.path_of("out/code.h")}).out,
              HasSubstr(" ? (0) : (b +\n    c)); f(a);"));
}

}  // namespace
}  // namespace lockstep::test
