// What `lockstep emulate` reports of a program's own kernels, at its two levels.
#include <fmt/format.h>

#include <fstream>

#include "sim/cudart/emulated_program.h"
#include "support/temporary_folder.h"

namespace lockstep::test {
namespace {

// "litmus.cu:12", for the line that ends in the comment.
std::string marked(const std::string& comment) {
  std::ifstream source("tests/sim/cudart/programs/litmus.cu");
  int number = 1;
  for (std::string line; std::getline(source, line) && !line.ends_with("// " + comment);) ++number;
  return fmt::format("litmus.cu:{}", number);
}

auto has_line(const std::string& comment) { return ContainsRegex(marked(comment) + "([^0-9]|$)"); }

Outcome litmus(const Words& names, const Words& flags = {}) {
  return emulate(Words{"--gpus", "2"} + flags, Words{built_program("litmus")} + names);
}

int times_in(const std::string& text, const std::string& part) {
  int times = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++times;
  return times;
}

class Findings : public EmulatedProgram {};

TEST_F(Findings, FencesOnBothSidesAreCleanAtTheStrictLevel) {
  expect_outcome(litmus({"both_fenced", "device_scope_on_one_gpu"}, {"--strict", "--seeds", "5"}), 0,
                 "lockstep: 0 findings on 5 seeds\n");
}

TEST_F(Findings, AnIdiomIsNotedOnceAndIsARaceAtTheStrictLevel) {
  const std::pair<const char*, const char*> idioms[] = {
      {"writer_fenced", "sees a fenced flag"},  {"earlier_work", "before its kernel began"},
      {"warp_exchange", "a shuffle or a vote"}, {"last_block", "sees a fenced flag"},
      {"look_first", "may look at a word"},     {"finished_read", "reads before its flag"},
      {"same_value", "one value to one place"}};
  for (const auto& [name, rule] : idioms) {
    const Outcome accepted = litmus({name, name}, {"--seeds", "5"});
    expect_outcome(accepted, 0, HasSubstr(rule));
    EXPECT_EQ(times_in(accepted.err, "note:"), 1) << accepted;
    expect_outcome(litmus({name}, {"--strict"}), 1, HasSubstr("race on"));
  }
}

TEST_F(Findings, ARaceNamesBothAccessesAndWhatIsMissing) {
  expect_outcome(litmus({"reader_fenced"}), 1,
                 AllOf(ContainsRegex("earlier: write[^\n]*GPU 0[^\n]*block 0, thread 0"),
                       ContainsRegex("later: +read[^\n]*GPU 1"), has_line("publishes"), has_line("consumes"),
                       HasSubstr("put __threadfence_system() before it")));
  expect_outcome(litmus({"writer_fenced"}, {"--strict"}), 1, HasSubstr("released but not acquired"));
  expect_outcome(litmus({"no_barrier"}), 1,
                 AllOf(has_line("shares"), has_line("takes"), HasSubstr("no barrier")));
}

TEST_F(Findings, NoIdiomExcusesANarrowScopeOrAMissingRelease) {
  expect_outcome(litmus({"device_scope"}), 1, HasSubstr("they need system scope"));
  expect_outcome(litmus({"block_scope"}), 1, HasSubstr("they need device scope"));
  expect_outcome(litmus({"unfenced_write"}), 1, HasSubstr("write was not released"));
  for (const char* name :
       {"unfinished_read", "no_exchange", "unfenced_exchange", "last_block_unfenced", "cleared_flag"})
    expect_outcome(litmus({name}), 1, HasSubstr("race on"));
  expect_outcome(litmus({"other_values"}), 1, has_line("stores"));
}

TEST_F(Findings, PlainFlagsAndWideTilesPassOnlyByDefault) {
  for (const char* name : {"plain_unlock", "filled_flag", "tiles"}) {
    expect_outcome(litmus({name}, {"--seeds", "10"}), 0, HasSubstr("0 findings"));
    expect_outcome(litmus({name}, {"--strict", "--seeds", "10"}), 1, HasSubstr("race on"));
  }
}

TEST_F(Findings, ZeroingWhatOtherBlocksAddToIsARaceOnEverySeed) {
  for (int seed = 1; seed <= 10; ++seed)
    expect_outcome(litmus({"zero_and_add"}, {"--seed", std::to_string(seed)}), 1, has_line("zeroes"));
}

TEST_F(Findings, ALoopThatComputesHasUntilTheTimeOutAndOneThatOnlyPollsDoesNot) {
  expect_outcome(litmus({"long_search", "wait"}, {"--timeout", "600"}), 0, "");
  expect_outcome(litmus({"endless_search", "wait"}, {"--timeout", "0.05"}), 1, HasSubstr("raise --timeout"));
  expect_outcome(litmus({"held_lock", "wait"}, {"--timeout", "1000000"}), 1,
                 AllOf(HasSubstr("deadlock"), has_line("locks")));
}

TEST_F(Findings, EachOtherFaultNamesItsLine) {
  expect_outcome(litmus({"overrun"}), 1, AllOf(has_line("overruns"), HasSubstr("thread 5")));
  expect_outcome(litmus({"use_after_free"}), 1, AllOf(has_line("stores"), HasSubstr("has been freed")));
  expect_outcome(litmus({"called"}), 1, has_line("calls"));
  expect_outcome(litmus({"partial_warp"}), 1, AllOf(has_line("shuffles"), HasSubstr("lane")));
  expect_outcome(litmus({"deadlock", "wait"}, {"--timeout", "0.2"}), 1,
                 AllOf(HasSubstr("deadlock"), has_line("waits"), has_line("meets")));
  expect_outcome(litmus({"unwritten"}), 0, "");
  expect_outcome(litmus({"unwritten"}, {"--unwritten"}), 1,
                 AllOf(has_line("consumes"), HasSubstr("never written")));
}

TEST_F(Findings, AllOfThemAreShownOnceAndListed) {
  const Outcome outcome = litmus({"other_values", "overrun", "partial_warp", "other_values", "reader_fenced"},
                                 {"--all-findings", "--json", "--seeds", "3"});
  expect_outcome(outcome, 1, HasSubstr("done"));
  EXPECT_EQ(times_in(outcome.err, "race on"), 2) << outcome;
  EXPECT_EQ(times_in(outcome.out, "\"kind\""), 4) << outcome;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("\"race\""), HasSubstr("\"bad_access\""), HasSubstr("\"shuffle\""),
                                 ContainsRegex("\"source\": ?\"[^\"]*" + marked("publishes"))));
}

TEST_F(Findings, SuppressionsSilenceOnlyWhatTheyName) {
  const TemporaryFolder folder;
  const auto with = [&](const std::string& text, const Words& names) {
    return litmus(names, {"--suppressions", folder.write("known", text), "--seeds", "1"});
  };
  const std::string known = "\xef\xbb\xbf# Ours.\r\nrace:" + marked("stores") + "\r\n\r\nshuffle:shuf*";
  expect_outcome(with(known, {"other_values", "partial_warp"}), 0,
                 "lockstep: 0 findings on 1 seed, and 2 suppressed\n");
  expect_outcome(with(known, {"other_values", "no_barrier"}), 1, has_line("takes"));
  expect_outcome(with("race:\"store(int*, int)\"", {"other_values"}), 0, HasSubstr("1 suppressed"));
  expect_outcome(with("shuffle:store", {"other_values"}), 1, has_line("stores"));
  expect_outcome(with("race:store\nrice:store", {}), 2, AllOf(HasSubstr("line 2"), HasSubstr("rice")));
}

TEST_F(Findings, TheSeedThatFailedFailsAgain) {
  std::uint64_t clean = 1;
  while (clean < 40 && litmus({"assumed_order"}, {"--seed", std::to_string(clean)}).status != 0) ++clean;
  const Outcome outcome = litmus({"assumed_order"}, {"--seed", std::to_string(clean), "--seeds", "40"});
  const std::string heading = "To repeat it:\n";
  expect_outcome(outcome, 1, HasSubstr(heading));
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr(fmt::format("seed {} failed", clean))));
  const std::string rest = outcome.err.substr(outcome.err.find(heading) + heading.size());
  expect_outcome(run_program({"sh", "-c", rest.substr(0, rest.find('\n'))}), 1, HasSubstr("race on"));
}

TEST_F(Findings, OneCountsThoughALauncherDropsItsStatus) {
  expect_outcome(
      emulate({"--seeds", "1"}, {"sh", "-c", "\"$0\" other_values; true", built_program("litmus")}), 1,
      HasSubstr("1 finding"));
}

}  // namespace
}  // namespace lockstep::test
