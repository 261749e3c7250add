#include "calibration/logs/log.h"

#include <algorithm>

#include "files/text_file.h"
#include "sim/calibration/shared_logs.h"
#include "support/errors.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

using namespace test;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

std::string sample() { return read_text_file("tests/sim/calibration/samples/two_nodes.log"); }

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  EXPECT_NE(text.find(from), std::string::npos) << from;
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string table_only() { return sample().substr(sample().find("#       size")); }

std::vector<double> times_of(const Log& log) {
  std::vector<double> times;
  for (const LogRow& row : log.tables.at(0).rows) times.push_back(row.time_us);
  return times;
}

std::string refusal_to_fit(const std::string& text, const std::string& source = "x.log") {
  return error_of([&] { Measurements::of(std::vector{parse_log(text, source)}); });
}

TEST(Log, ReadsTheSameHoweverItWasLaunchedOrPasted) {
  const std::string text = sample();
  for (const std::string& variant : {
           text,
           "\xef\xbb\xbf" + replaced(text, "\n", "\r\n"),
           replaced(text, "\n", "\n 0: "),
           replaced(replaced(text, "\n", "\n[1,0]<stdout>:"), "-1 ", "-1[1,0]<stdout>: "),
           replaced(text, "\n", "\x1b[0m\n2025-03-04T10:11:12.5Z \x1b[32m"),
           replaced(text, "      -1 ", "      -1left:101:101 [0] NCCL INFO Launch mode Parallel\n "),
           replaced(text, "      -1 ",
                    "      -1 left:101:101 [0] NCCL INFO 1 2 3 4\nleft:1:1 [0] NCCL INFO x\n "),
           replaced(text, "  ", "\xc2\xa0"),
           replaced(text, "      -1 ", " "),  // Before the root had a column.
           replaced(replaced(text, "sum      -1 ", ""), "      0", "  2e-07"),
           replaced(replaced(text, "right", "host"), "left", "host"),
           replaced(text, "all_reduce_perf", "/usr/local/bin/all_reduce_perf_mpi"),
           replaced(text, "      0\n", "      0 2025-03-04 10:11:12\n"),
           replaced(text, "      0\n", "      0   RING  LL128  32\n"),
           replaced(replaced(text, "#wrong", "#wrong i_min i_max i_p99 i_cv%"), "      0",
                    "      0  19.50  22.75  22.00  3.10"),
           replaced(replaced(text, "#wrong", ""), "      0", ""),
           "Results:\n```\n" + replaced(text, "     ", " | ") + "```\n",
       }) {
    const Log log = parse_log(variant, "x.log");
    ASSERT_EQ(log.tables.size(), 1);
    EXPECT_EQ(log.tables[0].job, (JobShape{2, 2})) << variant;
    EXPECT_EQ(log.tables[0].collective, Collective::all_reduce);
    EXPECT_THAT(log.tables[0].gpus, ElementsAre(HasSubstr("H100")));
    EXPECT_THAT(times_of(log), ElementsAre(20, 32, 64, 128, 1000, 13000)) << variant;
    EXPECT_THAT(log.warnings, IsEmpty());
  }
}

TEST(Log, ATruncatedLogGivesItsWholeRowsAndAWarning) {
  const std::string text = sample();
  const std::size_t start = text.find("  1073741824     268");
  for (std::size_t end = start; end < text.find('\n', start); ++end) {
    const Log log = parse_log(text.substr(0, end), "x.log");
    EXPECT_THAT(times_of(log), ElementsAre(20, 32, 64, 128, 1000));
    EXPECT_THAT(log.warnings, Contains(HasSubstr("truncated")));
  }
}

TEST(Log, RowsThatFailedTheirCheckAreReportedAndLeftOut) {
  for (const char* check : {"6.13     17", "6.13  1e+06", "6.13  4e-01", "6.13    nan", "6.13      0*"}) {
    const Log log = parse_log(replaced(sample(), "6.13      0", check), "x.log");
    EXPECT_THAT(times_of(log), ElementsAre(20, 32, 128, 1000, 13000));
    EXPECT_THAT(log.warnings,
                ElementsAre("x.log:15: the row of 262144 bytes failed its check, and is left out"));
  }
}

TEST(Log, AllToAllMayBeWrongInPlace) {
  const std::string row = "1000000 62500 float 10.0 100.00 75.00 0e+00 10.0 100.00 75.00 1e+00\n";
  EXPECT_THAT(times_of(parse_log(row, "alltoall_n1x4.log")), ElementsAre(10));
  EXPECT_THAT(refusal_to_fit(row, "all_gather_n1x4.log"), HasSubstr("failed its check"));
}

TEST(Log, OneOfSeveralCommunicatorsStandsForAll) {
  const std::string text =
      replaced(replaced(sample(), "1 Group  0", "1 Group  1"), "3 Group  0", "3 Group  1");
  const Log log = parse_log(text, "x.log");
  EXPECT_EQ(log.tables[0].job, (JobShape{2, 1}));
  EXPECT_THAT(log.warnings, ElementsAre(HasSubstr("split")));
}

TEST(Log, TakesTheCollectiveFromHeaderThenFlagThenName) {
  const LogHints hints{Collective::broadcast, 2, 2};
  EXPECT_EQ(parse_log(sample(), "gather.log", hints).tables[0].collective, Collective::all_reduce);
  EXPECT_EQ(parse_log(table_only(), "gather.log", hints).tables[0].collective, Collective::broadcast);
  EXPECT_EQ(parse_log(table_only(), "reduce/ReduceScatter-2.txt", {{}, 2, 2}).tables[0].collective,
            Collective::reduce_scatter);
  EXPECT_THAT(error_of([] { parse_log("1000000 250000 float none -1 10.0 100.00 75.00 0\n", "x.log"); }),
              AllOf(HasSubstr("x.log:1"), HasSubstr("--collective")));
}

TEST(Log, SaysWhatItAssumesWithoutRankLines) {
  const Log log = parse_log(table_only(), "x.log");
  EXPECT_EQ(log.tables[0].job, (JobShape{1, 4}));
  EXPECT_THAT(log.warnings,
              ElementsAre(HasSubstr("give the 4 ranks"), HasSubstr("4 GPUs to a node are assumed")));
  EXPECT_EQ(parse_log(table_only(), "x.log", {.nodes = 4}).tables[0].job, (JobShape{4, 1}));
}

TEST(Log, NotesForcedSettingsAndOurOwnBench) {
  const Log log = parse_log(
      "# Backend cuda\nh:1:1 [0] NCCL INFO NCCL_ALGO set by environment to RING\n"
      "$ NCCL_PROTO=^LL128 mpirun\n" +
          sample(),
      "x.log");
  EXPECT_EQ(log.library, Library::lockstep);
  EXPECT_EQ(log.forced_algorithms, "RING");
  EXPECT_EQ(log.forced_protocols, "^LL128");
  EXPECT_THAT(error_of([] { parse_log("# Backend cuda\n# Backend nccl\n" + sample(), "x.log"); }),
              HasSubstr("one backend"));
}

TEST(Log, RefusesWhatHasNoUsableRow) {
  EXPECT_THAT(refusal_to_fit(""), HasSubstr("x.log: no row"));
  EXPECT_THAT(refusal_to_fit(replaced(sample(), "all_reduce", "hypercube")), HasSubstr("hypercube"));
  EXPECT_THAT(refusal_to_fit(replaced(sample(), "all_reduce", "alltoallv")), HasSubstr("alltoallv"));
  EXPECT_THAT(refusal_to_fit(replaced(sample(), " time", " cputime")), HasSubstr("-C 1"));
  EXPECT_THAT(error_of([] { parse_log(sample(), "x.log", {.gpus_per_node = 0}); }),
              HasSubstr("from 1 to 128"));
}

TEST_F(SharedLogs, AreAllReadAsTheirIndexSays) {
  const std::string index = read_text_file(shared_logs + "index.csv");
  int entries = 0;
  for (const std::string_view line : split(index, '\n')) {
    const std::vector<std::string_view> cells = split(line, ',');
    if (cells.size() < 6 || cells[0] == "file") continue;
    SCOPED_TRACE(line);
    const auto number = [&](std::size_t i) { return std::stoi(std::string(cells[i])); };
    // Without its name, unless only that gives the collective.
    const Log log =
        parse_log(read_text_file(shared_logs + std::string(cells[0])), "log", {parse_collective(cells[2])});
    const auto table = std::find_if(log.tables.begin(), log.tables.end(),
                                    [&](auto& it) { return it.collective == parse_collective(cells[2]); });
    ASSERT_NE(table, log.tables.end());
    EXPECT_EQ(table->job.gpus_per_node, number(4));
    // That file's bus bandwidths are those of 128 ranks.
    EXPECT_EQ(table->job.nodes, cells[0].starts_with("coreweave-gb200_n36x") ? 32 : number(5));
    EXPECT_GE(table->rows.front().line, number(cells.size() - 4));
    const auto last = std::find_if(log.tables.rbegin(), log.tables.rend(),
                                   [&](auto& it) { return it.collective == table->collective; });
    EXPECT_EQ(last->rows.back().line, number(cells.size() - 3));
    ++entries;
  }
  EXPECT_GT(entries, 50);
}

}  // namespace
}  // namespace lockstep::timing
