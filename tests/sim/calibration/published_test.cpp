// The errors on points that a fit left out. The bounds are a little above what docs/calibration.md reports.
#include <fmt/core.h>

#include <filesystem>
#include <map>
#include <set>

#include "sim/calibration/shared_logs.h"

namespace lockstep::timing {
namespace {

using namespace test;

struct ErrorBound {
  double median;
  double ninetieth;
};

const std::map<std::string, ErrorBound> size_bounds = {
    {"a100-pcie-8", {0.03, 0.25}},     {"aicr-b200", {0.035, 0.28}},      {"alps-a", {0.05, 0.55}},
    {"alps-b", {0.055, 0.55}},         {"aws-p3dn", {0.035, 0.2}},        {"aws-p4d", {0.03, 0.15}},
    {"aws-p4de", {0.045, 0.15}},       {"aws-p5", {0.05, 0.16}},          {"aws-p5-eks", {0.07, 0.2}},
    {"coreweave-gb200", {0.05, 0.15}}, {"crusoe-h100", {0.13, 0.4}},      {"dgx-a100-k8s", {0.04, 0.22}},
    {"dgx-a100-slurm", {0.065, 0.33}}, {"dgx-h100", {0.045, 0.2}},        {"gcp-a3mega", {0.03, 0.18}},
    {"h100-10node", {0.025, 0.1}},     {"h100-4of8", {0.03, 0.08}},       {"mi350x", {0.04, 0.24}},
    {"rtx4090-8", {0.04, 0.2}},        {"superbench-a100", {0.025, 0.1}}, {"v100-8", {0.045, 0.17}}};

void expect_within(std::span<const Comparison> points, const ErrorBound& bound) {
  EXPECT_LT(error_quantile(points, 0.5), bound.median);
  EXPECT_LT(error_quantile(points, 0.9), bound.ninetieth);
}

void expect_honest_ranges(std::span<const Comparison> points) {
  EXPECT_GT(share_within_range(points), 0.8);
  EXPECT_LT(share_within_range(points), 0.95);
}

TEST_F(SharedLogs, SomeSizesPredictTheOthersInEverySeries) {
  std::set<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(shared_logs)) {
    const std::string name = file.path().filename();
    if (name != "index.csv") names.insert(name.substr(0, name.find("_n")));
  }
  std::vector<Comparison> all;
  for (const std::string& name : names) {
    SCOPED_TRACE(name);
    ASSERT_TRUE(size_bounds.contains(name));
    const std::vector<Comparison> points = hold_out_sizes(series(name + "_n"));
    expect_within(points, size_bounds.at(name));
    all.insert(all.end(), points.begin(), points.end());
  }
  expect_honest_ranges(all);
}

TEST_F(SharedLogs, SmallRunsPredictLargeOnes) {
  struct Trial {
    const char* series;
    int nodes;
    ErrorBound bound;
  };
  constexpr const char* abci = "../../failing/logs/abci-v100/*.log";
  std::vector<Comparison> all;
  for (const auto& [name, nodes, bound] : std::vector<Trial>{{abci, 2, {0.1, 0.35}},
                                                             {abci, 4, {0.1, 0.35}},
                                                             {abci, 8, {0.1, 0.35}},
                                                             {"alps-a", 8, {0.1, 0.6}},
                                                             {"alps-b", 8, {0.12, 0.6}},
                                                             {"coreweave", 32, {0.18, 0.45}},
                                                             {"h100-10node", 1, {0.05, 0.42}}}) {
    SCOPED_TRACE(fmt::format("{} from {}", name, nodes));
    const std::vector<Comparison> points = hold_out_nodes(series(name), nodes);
    expect_within(points, bound);
    all.insert(all.end(), points.begin(), points.end());
  }
  expect_honest_ranges(all);
}

}  // namespace
}  // namespace lockstep::timing
