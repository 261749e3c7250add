// Logs that could be taken for another machine's, or could be refused though they are ordinary.
#include "calibration/calibrate.h"
#include "sim/calibration/printed_log.h"
#include "support/errors.h"

namespace lockstep::timing {
namespace {

using namespace test;

Measurements measurements_in(const std::vector<std::string>& texts,
                             const std::optional<std::string>& gpu = {}, const LogHints& hints = {}) {
  std::vector<Log> logs;
  logs.reserve(texts.size());
  for (const std::string& text : texts)
    logs.push_back(parse_log(text, fmt::format("log{}", logs.size()), hints));
  return Measurements::of(logs, gpu);
}

TEST(RightMachine, RacksAreNotTakenForFastNics) {
  for (const char* gpu : {"NVIDIA GB200", "NVIDIA GB300"}) {
    const PrintedJob job{.hosts = numbered_hosts(16), .gpus_per_node = 4, .bus_gbs = 800, .gpu = gpu};
    const Topology topology = calibrate(measurements_in({job.text()})).model.topology;
    EXPECT_EQ(topology.network().nvlink_domain_nodes, 18) << gpu;
    EXPECT_LE(Hardware::of(topology).nic_gbs, 100) << gpu;
  }
}

TEST(RightMachine, ABandwidthThatNoNicCarriesIsRefused) {
  const PrintedJob job{.hosts = numbered_hosts(8), .gpus_per_node = 1, .bus_gbs = 400};
  EXPECT_THAT(error_of([&] { calibrate(measurements_in({job.text()})); }), HasSubstr("--topology"));
}

TEST(RightMachine, RankLinesMustAgreeWithTheBandwidths) {
  const auto cut_short = [](int nodes) {
    return PrintedJob{}.header() + PrintedJob{.hosts = numbered_hosts(nodes)}.table();
  };
  EXPECT_EQ(measurements_in({cut_short(4)}).points[0].job, (JobShape{4, 8}));
  // Two decimals no longer tell so many ranks apart.
  EXPECT_THAT(error_of([&] { measurements_in({cut_short(512)}); }), HasSubstr("--nodes"));
  EXPECT_EQ(measurements_in({cut_short(512)}, {}, {.nodes = 512, .gpus_per_node = 8}).points[0].job,
            (JobShape{512, 8}));
  EXPECT_THAT(error_of([&] {
                measurements_in({PrintedJob{.hosts = numbered_hosts(4)}.header() + PrintedJob{}.table()});
              }),
              HasSubstr("on 16 ranks"));
}

TEST(RightMachine, ALaterTableDoesNotTakeAnEarlierOnesRanks) {
  const PrintedJob first{.hosts = {"left"}, .gpus_per_node = 4, .collective = Collective::all_gather};
  const std::string text = first.text() + "# Collective test starting: all_reduce_perf\n" +
                           PrintedJob{.hosts = numbered_hosts(2), .gpus_per_node = 4}.table();
  const Log log = parse_log(text, "log");
  ASSERT_EQ(log.tables.size(), 2);
  EXPECT_EQ(log.tables[0].job.ranks(), 4);
  EXPECT_EQ(log.tables[1].job.ranks(), 8);
}

TEST(RightMachine, TwoMachinesAreNotMerged) {
  const std::string h100 = PrintedJob{}.text(),
                    a100 = PrintedJob{.bus_gbs = 180, .gpu = "NVIDIA A100-SXM4-80GB"}.text();
  for (const std::vector<std::string>& texts : {std::vector{h100, a100}, {h100 + a100}}) {
    EXPECT_THAT(error_of([&] { measurements_in(texts); }),
                AllOf(HasSubstr("different machines"), HasSubstr("--gpu")));
    const Measurements picked = measurements_in(texts, "a100");
    EXPECT_EQ(picked.points.size(), 14);
    EXPECT_GT(picked.points.back().time_us, 11'000);
  }
  EXPECT_THAT(error_of([&] {
                measurements_in({h100, PrintedJob{.bus_gbs = 40}.text()});
              }),
              HasSubstr("times as long"));
}

TEST(OrdinaryLogs, AFailedJobIsListedAndLeftOut) {
  const PrintedJob other{.hosts = {"left", "sick"}};
  const Measurements all = measurements_in(
      {other.crashed(), PrintedJob{}.text(), "srun: error: sick: task 8: Exited with exit code 3\n"});
  EXPECT_EQ(all.points.size(), 14);
  ASSERT_EQ(all.failed.size(), 2);
  EXPECT_EQ(all.failed[0].hosts, other.hosts);
  EXPECT_THAT(all.failed[1].cause, HasSubstr("Exited"));
  EXPECT_THAT(error_of([&] { measurements_in({other.crashed()}); }), HasSubstr("network error"));
}

TEST(OrdinaryLogs, OtherLibrariesLinesAndPrefixesInRowsChangeNothing) {
  const PrintedJob job;
  std::string prefixed = job.table();
  for (std::size_t at = 0; (at = prefixed.find(" -1 ", at)) != std::string::npos; at += 20)
    prefixed.insert(at + 3, "[1,0]<stdout>:");
  const std::vector<Measurement> clean = measurements_in({job.text()}).points;
  for (const std::string& text :
       {job.header() + "libfabric:1000::core:core:<info> provider ofi_hook_perf is now registered\n" +
            job.table(),
        job.header() + prefixed}) {
    const std::vector<Measurement> points = measurements_in({text}).points;
    ASSERT_EQ(points.size(), clean.size());
    EXPECT_EQ(points.back().time_us, clean.back().time_us);
    EXPECT_EQ(points.back().job, clean.back().job);
  }
}

TEST(OrdinaryLogs, JsonReadsLikeTheTable) {
  const Log log = read_log("tests/sim/calibration/samples/two_nodes.json");
  ASSERT_EQ(log.tables.size(), 1);
  EXPECT_EQ(log.tables[0].job, (JobShape{2, 1}));
  EXPECT_EQ(log.tables[0].collective, Collective::all_gather);
  ASSERT_EQ(log.tables[0].rows.size(), 1);
  EXPECT_EQ(log.tables[0].rows[0].time_us, 50);
  EXPECT_THAT(log.warnings, testing::ElementsAre(HasSubstr("failed its check")));
}

}  // namespace
}  // namespace lockstep::timing
