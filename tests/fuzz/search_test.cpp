#include "fuzz/search.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "fuzz/corpus.h"
#include "net/message.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace lockstep::fuzz {
namespace {

using harness::Case;
using harness::CaseCall;
using test::error_of;
using testing::AllOf;
using testing::HasSubstr;

const Scope emulated{{Subject::emu}};

Case case_of(const Program& program) {
  return harness::case_from_json(JsonField::parse(program.text, "program"));
}

// A subject that fails on the cases that `is_bad` picks, without running any.
std::function<Check()> failing_on(const std::function<bool(const Case&)>& is_bad) {
  return [=]() -> Check {
    return [=](const Program& program, const std::vector<Subject>&) -> Verdict {
      try {
        return {.ran = true, .failure = is_bad(case_of(program)) ? "it is bad" : ""};
      } catch (const Error& error) {
        return {.invalid = error.what()};
      }
    };
  };
}

bool has_long_u8_max(const Case& drawn) {
  return drawn.ranks >= 2 && std::any_of(drawn.calls.begin(), drawn.calls.end(), [](const CaseCall& step) {
           const Call& call = step.call;
           return call.collective == Collective::all_reduce && call.type == Type::u8 && call.op == Op::max &&
                  call.count >= 5;
         });
}

TEST(Generator, DrawsValidCasesWithEveryFeature) {
  std::set<std::string> keys, missing;
  const std::function<void(const JsonField&)> collect = [&](const JsonField& field) {
    if (field.is_string()) keys.insert(field.string());
    for (const JsonField& item : field.is_list() ? field.list() : std::vector<JsonField>()) collect(item);
    for (const std::string& key : field.is_object() ? field.keys() : std::vector<std::string>()) {
      keys.insert(key);
      collect(field[key]);
    }
  };
  for (int number = 0; number < 1200; ++number) {
    const Program program = draw_program(emulated, {.families = {"calls"}}, number);
    ASSERT_EQ(case_to_json(case_of(program)).line(), program.text);
    collect(JsonField::parse(program.text, "program"));
  }
  std::vector<std::string> wanted = {
      "topology",       "drawn",         "scratch_bytes",  "own_scratch",   "first_epoch",  "threads",
      "launch",         "device",        "guards",         "delays",        "stream",       "communicator",
      "group",          "graph_replays", "point_to_point", "in_stream",     "disagree",     "abort_order",
      "hostile",        "in_place",      "offset",         "output_offset", "reproducible", "device_scalars",
      "unused_buffers", "wide_partials", "capture",        "large",         "zero",         "others",
      "max_blocks",     "multicast",     "ring/packets"};
  for (const Collective collective : all_collectives()) wanted.emplace_back(name(collective));
  for (const Type type : all_types()) wanted.emplace_back(name(type));
  for (const Op op : all_ops()) wanted.emplace_back(name(op));
  for (const SharedAlgorithm& algorithm : emulated.options.algorithms().algorithms())
    wanted.push_back(algorithm->name);
  for (const std::string& key : wanted) EXPECT_TRUE(keys.contains(key)) << key;
}

TEST(Generator, KeepsToTheFilter) {
  const Scope narrow{
      {Subject::emu},
      {.types = {Type::f16}, .ops = {Op::avg}, .ranks = {5}, .counts = {7}, .algorithms = {"tree:3"}}};
  for (int number = 0; number < 50; ++number) {
    const Case drawn = case_of(draw_program(narrow, {.families = {"calls"}}, number));
    EXPECT_EQ(drawn.ranks, 5);
    for (const CaseCall& step : drawn.calls) {
      EXPECT_EQ(step.call.algorithm, "tree:3");
      if (reduces(step.call.collective)) {
        EXPECT_THAT(describe(step.call), HasSubstr("f16 avg count 7"));
      }
    }
  }
}

TEST(Search, ProgramsFollowFromTheSeedHoweverTheyAreShared) {
  std::mutex mutex;
  const auto programs_of = [&](const std::vector<SearchOptions>& parts) {
    std::multiset<std::string> texts;
    const auto collect = [&](const Program& program, const std::vector<Subject>&) {
      const std::lock_guard lock(mutex);
      texts.insert(program.text);
      return Verdict{.ran = true};
    };
    for (const SearchOptions& options : parts) search(emulated, options, [&] { return collect; });
    return texts;
  };
  const auto whole = programs_of({{.cases = 41}});
  EXPECT_EQ(std::set(whole.begin(), whole.end()).size(), 41);
  EXPECT_EQ(programs_of({{.cases = 41, .jobs = 3}}), whole);
  EXPECT_EQ(programs_of({{.cases = 41, .first = 0, .stride = 2}, {.cases = 41, .first = 1, .stride = 2}}),
            whole);
  EXPECT_NE(programs_of({{.seed = 2, .cases = 41}}), whole);
}

TEST(Search, VariesTheProgramsThatTakeNewEdges) {
  const auto programs_with_rare_call = [](bool tells_edges) {
    std::uint32_t programs = 0;
    const auto check = [&](const Program& program, const std::vector<Subject>&) {
      const std::vector<CaseCall> calls = case_of(program).calls;
      const auto is_rare = [](const CaseCall& step) {
        return step.call.type == Type::bf16 && step.call.collective == Collective::gather;
      };
      const auto count = static_cast<std::uint32_t>(std::ranges::count_if(calls, is_rare));
      programs += count > 0 ? 1 : 0;
      return Verdict{.ran = true,
                     .edges = std::vector<std::uint32_t>(tells_edges && count > 0 ? 1 : 0, count)};
    };
    search(emulated, {.cases = 600, .families = {"calls"}}, [&] { return check; });
    return programs;
  };
  EXPECT_GT(programs_with_rare_call(true), 3 * programs_with_rare_call(false));
}

TEST(Search, ShrinksToTheSmallestCaseAndSavesItOnce) {
  const test::TemporaryFolder folder;
  const Tally tally = search(emulated, {.families = {"calls"}, .most_failures = 3, .corpus = folder.path()},
                             failing_on(has_long_u8_max));
  ASSERT_EQ(tally.findings.size(), 1);
  const Finding& finding = tally.findings[0];
  EXPECT_EQ(finding.program.text,
            R"({"version": 1, "ranks": 2, "seed": 1, "calls": )"
            R"([{"collective": "all_reduce", "type": "u8", "op": "max", "count": 5}]})");
  EXPECT_TRUE(finding.repeats);
  EXPECT_EQ(corpus_files(folder.path()), std::vector{finding.path});
  EXPECT_EQ(harness::case_from_json(JsonField::read(finding.path)).note, "it is bad");
}

TEST(Search, KeepsAFindingThatItCannotSaveOrRepeat) {
  const test::TemporaryFolder folder;
  int calls = 0;
  const Tally tally = search(emulated, {.families = {"calls"}, .corpus = folder.write("a file", "")},
                             failing_on([&](const Case&) { return ++calls == 1; }));
  ASSERT_EQ(tally.findings.size(), 1);
  EXPECT_EQ(tally.findings[0].program.text, draw_program(emulated, {.families = {"calls"}}, 0).text);
  EXPECT_EQ(tally.findings[0].path, "");
  EXPECT_FALSE(tally.findings[0].repeats);
}

TEST(Search, LeavesEarlierFindingsAsTheyWere) {
  const test::TemporaryFolder folder;
  const Program first = draw_program(emulated, {.families = {"calls"}}, 0);
  const std::string path = save_program(folder.path(), first, "an earlier fault").path;
  const Tally tally = search(emulated, {.families = {"calls"}, .most_failures = 1, .corpus = folder.path()},
                             failing_on([](const Case&) { return true; }));
  EXPECT_THAT(corpus_files(folder.path()), testing::UnorderedElementsAre(path, tally.findings.at(0).path));
  EXPECT_EQ(JsonField::read(path)["note"].string(), "an earlier fault");
}

TEST(Corpus, AFindingWhoseNameIsTakenGetsAnother) {
  const test::TemporaryFolder folder;
  const Program program = draw_program(emulated, {.families = {"calls"}}, 0);
  const std::string taken = save_program(folder.path(), program, "").path;
  std::ofstream(taken) << R"({"ranks": 1, "note": "edited", "calls": [{"collective": "barrier"}]})";
  const std::string path = save_program(folder.path(), program, "").path;
  EXPECT_EQ(program_from_file(JsonField::read(path)).text, program.text);
  EXPECT_EQ(JsonField::read(taken)["note"].string(), "edited");
  EXPECT_EQ(save_program(folder.path(), program, "").path, path);
}

TEST(Corpus, EveryFamilysProgramsSurviveAFileAndShrink) {
  const test::TemporaryFolder folder;
  for (const Family& family : all_families()) {
    const Program program = draw_program(emulated, {.families = {family.name}}, 1);
    const Program read = program_from_file(JsonField::read(save_program(folder.path(), program, "").path));
    EXPECT_EQ(read.family, family.name);
    EXPECT_EQ(program_from_file(JsonField::read(save_program(folder.path(), read, "").path)).text, read.text);
    EXPECT_FALSE(family.smaller(JsonField::parse(read.text, "program")).empty());
  }
  const auto error_in = [](const char* text) {
    return error_of([&] { program_from_file(JsonField::parse(text, "f")); });
  };
  EXPECT_THAT(error_in(R"({"family": "cats", "program": {}})"), HasSubstr("f:1: family: unknown family"));
  EXPECT_THAT(error_in(R"({"version": 2, "family": "timing"})"), HasSubstr("from a later Lockstep"));
}

// The library, with something done to each outcome.
Verdict verdict_with(const Program& program,
                     const std::function<void(const Case&, harness::Outcome&)>& tamper) {
  Testbed testbed{{Subject::emu, Subject::host}};
  testbed.run_case = [&](const Case& variant, Subject subject, harness::Expectations& expectations,
                         const harness::RunOptions& options) {
    harness::Outcome outcome = harness::run_case(variant, subject, expectations, options);
    tamper(variant, outcome);
    return outcome;
  };
  return check_program(program, testbed);
}

const std::string one_sum =
    R"({"ranks": 3, "calls": [{"collective": "all_reduce", "count": 12, "reproducible": true}]})";

TEST(Relations, NoticeEachWayOfDiffering) {
  const Program program{"relations", R"({"algorithms": ["binomial"], "split": 5, "case": )" + one_sum + "}"};
  const auto failure_if = [&](const std::function<bool(const Case&, const harness::Outcome&)>& differs) {
    return verdict_with(program,
                        [&](const Case& variant, harness::Outcome& outcome) {
                          harness::Judgement& last = outcome.calls.back().judgement;
                          if (!differs(variant, outcome)) return;
                          *last.crc32[0] ^= 1;
                          last.values[0]->front() ^= std::byte{1};
                        })
        .failure;
  };
  EXPECT_EQ(failure_if([](auto&, auto&) { return false; }), "");
  EXPECT_THAT(failure_if([](auto&, auto& outcome) { return outcome.subject == Subject::host; }),
              AllOf(HasSubstr("two CRC-32s"), HasSubstr("on emu"), HasSubstr("on host")));
  EXPECT_THAT(failure_if([](auto& variant, auto&) { return variant.calls[0].call.algorithm == "binomial"; }),
              HasSubstr("by binomial"));
  EXPECT_THAT(failure_if([](auto& variant, auto&) { return variant.calls.size() == 2; }),
              HasSubstr("split at index 5"));
  EXPECT_THAT(failure_if([](auto& variant, auto&) {
                return variant.calls[0].call.collective == Collective::reduce_scatter;
              }),
              HasSubstr("as a reduce-scatter and an all-gather"));
}

TEST(Leaks, NoticeTheHeapAndOpenFiles) {
  const Program program{"leaks", one_sum};
  EXPECT_EQ(verdict_with(program, [](auto&, auto&) {}).failure, "");
  std::vector<std::unique_ptr<int>> blocks;
  std::vector<int> files;
  blocks.reserve(400);
  files.reserve(100);
  EXPECT_THAT(verdict_with(program,
                           [&](auto&, auto&) {
                             for (int i = 0; i < 4; ++i) blocks.push_back(std::make_unique<int>());
                           })
                  .failure,
              HasSubstr("more bytes on the heap"));
  EXPECT_THAT(
      verdict_with(program, [&](auto&, auto&) { files.push_back(open("/dev/null", O_RDONLY)); }).failure,
      HasSubstr("24 more files open"));
  for (const int file : files) close(file);
}

TEST(Leaks, ACacheThatFillsLateIsNone) {
  int runs = 0, file = -1;
  std::string cache;
  const auto fill_in_the_second_run = [&](auto&, auto&) {
    if (++runs != 2) return;
    cache.resize(100000);
    file = open("/dev/null", O_RDONLY);
  };
  EXPECT_EQ(verdict_with({"leaks", one_sum}, fill_in_the_second_run).failure, "");
  EXPECT_EQ(close(file), 0);
}

TEST(Calls, ARefusalIsAFailureUnlessTheAlgorithmDoesNotApply) {
  const Verdict refused =
      verdict_with({"calls", one_sum}, [](auto&, auto&) { throw Error(ErrorCode::invalid_argument, "no"); });
  EXPECT_EQ(refused.failure, "a valid call was refused: no");
  const Verdict skipped = verdict_with(
      {"calls", R"({"ranks": 5, "calls": [{"collective": "gather", "count": 1, "algorithm": "ring"}]})"},
      [](auto&, auto&) {});
  EXPECT_FALSE(skipped.ran || skipped.failed());
  EXPECT_NE(skipped.skipped, "");
}

TEST(Calls, AnErrorCountsByWhatItIsAndNotByItsWords) {
  const auto verdict_on = [](const Error& error) {
    const std::string sent = net::encode(net::ErrorMessage(error.within("process 1")));
    return verdict_with({"calls", one_sum},
                        [&](auto&, auto&) { throw net::decode<net::ErrorMessage>(sent).error(); });
  };
  const Verdict skipped =
      verdict_on({ErrorCode::invalid_argument, "no algorithm runs it: too few ranks", true});
  EXPECT_EQ(skipped.failure, "");
  EXPECT_EQ(skipped.skipped, "too few ranks");
  EXPECT_EQ(verdict_on({ErrorCode::invalid_argument, "op xor does not apply to type f32"}).failure,
            "a valid call was refused: process 1: op xor does not apply to type f32");
}

TEST(Calls, GetMoreScratchWhenNoAlgorithmHasRoom) {
  const Verdict verdict =
      verdict_with({"calls", R"({"ranks": 9, "settings": {"scratch_bytes": 256}, "calls": [
      {"collective": "reduce_scatter", "type": "bf16", "count": 17, "algorithm": "halving_doubling"}]})"},
                   [](auto&, auto&) {});
  EXPECT_TRUE(verdict.ran && !verdict.failed()) << verdict.failure << verdict.skipped;
}

TEST(Worker, ACrashIsAFailureWithItsLastWords) {
  const Check check = check_by_worker(
      {{"sh", "-c", R"(ulimit -c 0; echo "$READY" >&0; read -r line; echo "no $line" >&2; kill -ABRT $$)"},
       {R"(READY={"ran": false, "skipped": "", "failure": "", "invalid": "", "visits": [], "edges": []})"}});
  for (int time = 0; time < 2; ++time)
    EXPECT_THAT(check({"calls", one_sum}, {Subject::emu}).failure,
                AllOf(HasSubstr("crash: signal 6"), HasSubstr("no emu")));
  EXPECT_THAT(error_of([] { check_by_worker({{"false"}})({}, {}); }, ErrorCode::unavailable),
              HasSubstr("did not start"));
}

}  // namespace
}  // namespace lockstep::fuzz
