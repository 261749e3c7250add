#include "diagnosis/diagnosis.h"

#include <random>

#include "sim/calibration/printed_log.h"
#include "support/errors.h"

namespace lockstep::diagnosis {
namespace {

using namespace test;
using Hosts = std::vector<std::string>;
using testing::ElementsAre;
using testing::IsEmpty;

class Diagnose : public testing::Test {
 protected:
  // Each run is off by `noise`, a standard deviation. At a speed of 0 it crashes.
  void run(const Hosts& hosts, double speed, double latency_us = 30) {
    const PrintedJob job{.hosts = hosts,
                         .gpus_per_node = 2,
                         .bus_gbs = 90 * speed * std::exp(noise * normal_(engine_)),
                         .latency_us = latency_us};
    logs.push_back(
        timing::parse_runs(speed > 0 ? job.text() : job.crashed(), fmt::format("log{}", logs.size())));
  }

  void run_all_pairs(int count, const std::function<double(int, int)>& speed_of) {
    logs.clear();
    const Hosts hosts = numbered_hosts(count);
    for (int second = 0; second < count; ++second) {
      for (int first = 0; first < second; ++first)
        run({hosts[first], hosts[second]}, speed_of(first, second));
    }
  }

  Hosts suspects() const {
    Hosts hosts;
    for (const Suspect& suspect : Diagnosis::of(logs).suspects) hosts.push_back(suspect.host);
    std::ranges::sort(hosts);
    return hosts;
  }

  double noise = 0.01;
  std::vector<timing::Runs> logs;

 private:
  std::mt19937 engine_{1};
  std::normal_distribution<double> normal_;
};

TEST_F(Diagnose, NamesNothingOnAHealthyCluster) {
  for (const auto& [hosts, deviation] : {std::pair{3, 0.02}, {8, 0.02}, {17, 0.0}, {17, 0.08}}) {
    noise = deviation;
    run_all_pairs(hosts, [](int, int) { return 1; });
    const Diagnosis found = Diagnosis::of(logs);
    EXPECT_TRUE(found.is_healthy()) << hosts;
    EXPECT_EQ(found.compared, logs.size());
  }
}

TEST_F(Diagnose, NamesSlowHostsAndNotTheirPartners) {
  for (const int hosts : {3, 4, 16}) {
    run_all_pairs(hosts, [](int first, int second) { return first == 2 || second == 2 ? 0.8 : 1; });
    EXPECT_THAT(suspects(), ElementsAre("n02")) << hosts;
    EXPECT_THAT(Diagnosis::of(logs).links, IsEmpty());
  }
  run_all_pairs(8, [](int first, int second) { return first < 2 || second == 7 ? 0.5 : 1; });
  EXPECT_THAT(suspects(), ElementsAre("n00", "n01", "n07"));
  EXPECT_THAT(Diagnosis::of(logs).suspects[0].evidence,
              ElementsAre(AllOf(HasSubstr("7 of 7 runs"), HasSubstr("log"))));
}

TEST_F(Diagnose, IsNotFooledWhenMostRunsAreSlow) {
  run_all_pairs(4, [](int, int second) { return second >= 2 ? 0.5 : 1; });
  EXPECT_THAT(suspects(), ElementsAre("n02", "n03"));
  run_all_pairs(16, [](int first, int second) { return first / 4 != second / 4 ? 0.5 : 1; });
  EXPECT_EQ(Diagnosis::of(logs).splits.at(0).sides.size(), 4);
  logs.clear();
  for (int absent = 0; absent < 8; ++absent) {
    Hosts hosts = numbered_hosts(8);
    hosts.erase(hosts.begin() + absent);
    run(hosts, absent == 5 ? 1 : 0.5);
  }
  EXPECT_THAT(suspects(), ElementsAre("n05"));
}

TEST_F(Diagnose, SeldomTakesNoiseForAFault) {
  noise = 0.05;
  int alarms = 0;
  for (int cluster = 0; cluster < 60; ++cluster) {
    run_all_pairs(8, [](int, int) { return 1; });
    alarms += Diagnosis::of(logs).is_healthy() ? 0 : 1;
  }
  EXPECT_LE(alarms, 2);
}

TEST_F(Diagnose, TellsALinkAndASplitFromAHost) {
  run_all_pairs(8, [](int first, int second) { return first == 1 && second == 5 ? 0.3 : 1; });
  EXPECT_THAT(suspects(), IsEmpty());
  EXPECT_THAT(Diagnosis::of(logs).links, ElementsAre(testing::Field(&SlowLink::hosts, Hosts{"n01", "n05"})));
  run_all_pairs(8, [](int first, int second) { return first < 2 && second >= 2 ? 0.5 : 1; });
  EXPECT_THAT(suspects(), IsEmpty());
  const Diagnosis found = Diagnosis::of(logs);
  ASSERT_EQ(found.splits.size(), 1);
  EXPECT_THAT(found.splits[0].sides[0], ElementsAre("n00", "n01"));
}

TEST_F(Diagnose, ASecondRoundOfPairsClearsAPartner) {
  run({"a", "b"}, 1);
  run({"c", "d"}, 0.5);
  run({"e", "f"}, 1);
  EXPECT_THAT(suspects(), ElementsAre("c", "d"));
  run({"b", "c"}, 1);
  run({"d", "e"}, 0.5);
  run({"f", "a"}, 1);
  EXPECT_THAT(suspects(), ElementsAre("d"));
}

TEST_F(Diagnose, TakesSingleHostsAndGroups) {
  for (const char* host : {"a", "b", "c"}) run({host}, *host == 'b' ? 0.6 : 1);
  EXPECT_THAT(suspects(), ElementsAre("b"));
  logs.clear();
  // The rows and the columns of a square.
  const Hosts hosts = numbered_hosts(16);
  for (int i = 0; i < 4; ++i) {
    run({hosts[4 * i], hosts[4 * i + 1], hosts[4 * i + 2], hosts[4 * i + 3]}, i == 1 ? 0.5 : 1);
    run({hosts[i], hosts[i + 4], hosts[i + 8], hosts[i + 12]}, i == 2 ? 0.5 : 1);
  }
  EXPECT_THAT(suspects(), ElementsAre("n06"));
}

TEST_F(Diagnose, SeesLatencyAlone) {
  for (const Hosts& pair :
       std::vector<Hosts>{{"a", "b"}, {"a", "c"}, {"b", "c"}, {"a", "d"}, {"b", "d"}, {"c", "d"}})
    run(pair, 1, pair[1] == "d" ? 100 : 30);
  EXPECT_THAT(suspects(), ElementsAre("d"));
  EXPECT_THAT(Diagnosis::of(logs).suspects[0].evidence, ElementsAre(HasSubstr("small sizes")));
}

TEST_F(Diagnose, ListsFailedJobsAndNamesTheHostThatTheyShare) {
  run_all_pairs(6, [](int first, int second) { return first == 0 && second == 1 ? 0 : 1; });
  EXPECT_THAT(suspects(), IsEmpty());
  EXPECT_EQ(Diagnosis::of(logs).failed.size(), 1);
  run_all_pairs(6, [](int, int second) { return second == 5 ? 0 : 1; });
  EXPECT_THAT(suspects(), ElementsAre("n05"));
  logs.push_back(timing::parse_runs("", "runs/n01_n03.log"));
  EXPECT_THAT(Diagnosis::of(logs).failed.back().hosts, ElementsAre("n01", "n03"));
}

TEST_F(Diagnose, ComparesOnlyLikeRuns) {
  run({"a", "b"}, 1);
  run({"c", "d", "e"}, 0.4);
  logs.push_back(timing::parse_runs(
      PrintedJob{.hosts = {"f", "g"}, .gpus_per_node = 2, .bus_gbs = 20, .gpu = "Tesla V100"}.text(), "old"));
  const PrintedJob cut{.hosts = {"h", "i"}, .gpus_per_node = 2};
  logs.push_back(timing::parse_runs(
      cut.header() + PrintedJob{.hosts = numbered_hosts(8), .bus_gbs = 20}.table(), "cut"));
  const Diagnosis found = Diagnosis::of(logs);
  EXPECT_TRUE(found.is_healthy());
  EXPECT_EQ(found.compared, 0);
  EXPECT_EQ(found.warnings.size(), 4);
  logs = {timing::parse_runs(cut.table(), "bare")};
  EXPECT_THAT(error_of([&] { Diagnosis::of(logs); }), HasSubstr("no rank lines"));
}

}  // namespace
}  // namespace lockstep::diagnosis
