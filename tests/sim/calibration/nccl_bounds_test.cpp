// The model of NCCL is the yardstick for Lockstep's plans, so its times must be possible ones.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "calibration/calibrate.h"
#include "calibration/predict.h"
#include "timing/lower_bound.h"

namespace lockstep::timing {
namespace {

using enum Collective;

constexpr Collective nccl_collectives[] = {all_reduce, all_gather, reduce_scatter, broadcast, reduce,
                                           all_to_all, gather,     scatter,        send_recv};

double time_us(const char* preset, JobShape job, Collective collective, std::uint64_t bytes) {
  const Model model = Model::uncalibrated(Topology::preset(preset));
  return Predictor(model, {Library::nccl, job, {.collective = collective}}).predict(bytes).time_us;
}

// Tries each doubling from `bytes` to 16 GiB.
void expect_possible_times(const Model& model, const Scenario& scenario, std::uint64_t bytes) {
  SCOPED_TRACE(fmt::format("{} on {} x {} GPUs of {}", describe(scenario.call), scenario.job.nodes,
                           scenario.job.gpus_per_node, model.topology.name()));
  Predictor predictor(model, scenario);
  Prediction half;
  for (; bytes <= std::uint64_t{16} << 30; bytes *= 2) {
    const Prediction whole = predictor.predict(bytes);
    EXPECT_GE(whole.time_us, 0.6 * half.time_us)
        << bytes << " bytes by " << whole.algorithm << ", after " << half.algorithm;
    // The bounds are costly, and closest at the two ends and where the algorithm changes.
    if (whole.algorithm != half.algorithm || bytes > std::uint64_t{8} << 30) {
      EXPECT_GE(whole.time_us, predictor.lower_bound_us(bytes) * (1 - 1e-9))
          << bytes << " bytes by " << whole.algorithm;
    }
    half = whole;
  }
}

TEST(NcclModel, ALoneBroadcastPassesThroughEveryRank) {
  for (const Collective collective : {broadcast, reduce}) {
    // No hop takes under 1 us, the latency of two NVLinks.
    for (const std::uint64_t bytes : {8, 8 << 20, 16 << 20})
      EXPECT_GT(time_us("dgx-h100", {64, 8}, collective, bytes), 511) << bytes;
    Model model = Model::uncalibrated(Topology::preset("dgx-h100"));
    model.library = Library::nccl;
    const Measurement in_a_row{{64, 8}, collective, 8, 1};
    EXPECT_LT(compare(model, {&in_a_row, 1})[0].predicted_us, 20);
  }
}

TEST(NcclModel, PairsGetOnlyTheLinksOfTheirRoutes) {
  constexpr std::uint64_t bytes = 1 << 30;
  const auto expect_paced_by = [&](double took_us, double busiest_bytes, double gbs) {
    const double link_us = busiest_bytes / gbs / 1e3;
    EXPECT_GT(took_us, link_us);
    EXPECT_LT(took_us, 1.25 * link_us);
  };
  const auto payload_gbs = [](const char* preset, const char* link) {
    const Topology topology = Topology::preset(preset);
    return topology.link(topology.find_link(link)).payload_gbs();
  };
  // Four GPUs send half of their data to the other socket.
  expect_paced_by(time_us("pcie-8", {1, 8}, all_to_all, bytes), 2.0 * bytes,
                  payload_gbs("pcie-8", "node0/cpu0->cpu1"));
  // These two have one NVLink of their six in common.
  for (const Collective collective : {send_recv, all_reduce})
    expect_paced_by(time_us("dgx-1", {1, 2}, collective, bytes), bytes,
                    payload_gbs("dgx-1", "node0/gpu0->gpu1"));
  // Pairs without NVLink go through a third GPU, which is far quicker than PCIe.
  EXPECT_LT(time_us("dgx-1", {1, 8}, all_to_all, bytes), 0.5 * time_us("pcie-8", {1, 8}, all_to_all, bytes));
}

TEST(NcclModel, APartlyFilledRackSetsThePace) {
  EXPECT_GT(time_us("gb200-nvl72", {19, 4}, all_gather, 1ULL << 34),
            3 * time_us("gb200-nvl72", {36, 4}, all_gather, 1ULL << 34));
}

TEST(NcclModel, ANamedProtocolStaysWhereItIsSlow) {
  const Model model = Model::uncalibrated(Topology::preset("dgx-1"));
  Scenario scenario{Library::nccl, {2, 8}, {.collective = reduce}};
  EXPECT_EQ(Predictor(model, scenario).predict(1 << 20).algorithm, "ring/ll128");
  scenario.call.algorithm = "ring/ll";
  EXPECT_EQ(Predictor(model, scenario).predict(1 << 20).algorithm, "ring/ll");
}

TEST(NcclModel, IsMatchedByOurLargeAllToAllOnItsPath) {
  constexpr std::uint64_t bytes = 512 << 20;
  for (const auto& [preset, nodes] : {std::pair{"dgx-h100", 64}, {"dgx-a100", 8}, {"dgx-1", 1}}) {
    Predictor own(Model::uncalibrated(Topology::preset(preset)),
                  {.library = Library::lockstep, .job = {nodes, 8}, .call = {all_to_all}});
    EXPECT_LT(own.predict(bytes).time_us, 1.15 * time_us(preset, {nodes, 8}, all_to_all, bytes)) << preset;
  }
}

TEST(LowerBound, CountsPcieSwitchesTheSpineAndHops) {
  const auto bound_us = [](const Topology& topology) {
    std::vector<int> gpus(topology.total_gpus());
    std::iota(gpus.begin(), gpus.end(), 0);
    return lower_bound_us({.collective = all_to_all, .type = Type::u8, .count = 1000}, topology, gpus,
                          {.costs = {.local_speed = 1, .network_speed = 1}});
  };
  // Two GPUs under a switch each send to six others.
  const Topology server = Topology::preset("pcie-8");
  EXPECT_GE(bound_us(server), 12 / server.link(server.find_link("node0/pcie1->cpu0")).payload_gbs() - 1e-9);

  Blueprint blueprint = Topology::preset("dgx-h100", {.nodes = 64}).blueprint();
  blueprint.network.oversubscription = 8;
  const Topology cluster(blueprint);
  const double uplink_gbs = cluster.link(cluster.find_link("leaf0.rail0->spine")).payload_gbs();
  EXPECT_NEAR(bound_us(cluster), 256 * 256 / (8 * uplink_gbs), 1e-9);

  // Two NVLinks; and on each side two PCIe links and a cable to the leaf.
  EXPECT_NEAR(chain_bound_us({.hops = 3, .network_hops = 1}, cluster, std::vector{0, 1, 8, 9}), 2 * 1.0 + 2.2,
              1e-9);
}

class NcclOnPreset : public testing::TestWithParam<std::string> {};

TEST_P(NcclOnPreset, TakesPossibleTimesOnWholeNodes) {
  const Model model = Model::uncalibrated(Topology::preset(GetParam()));
  for (const int nodes : {1, 2, 3, 8, 18, 19, 33, 64, 512}) {
    for (const Collective collective : nccl_collectives)
      expect_possible_times(model, {Library::nccl, {nodes, model.topology.gpus_per_node()}, {collective}}, 8);
  }
}

TEST_P(NcclOnPreset, TakesPossibleTimesOnDrawnJobs) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (int draw = 0; draw < 300; ++draw) {
    Blueprint blueprint = Topology::preset(GetParam()).blueprint();
    blueprint.nodes = 1 + below(1 << below(8));
    if (below(2) == 0) blueprint.network.oversubscription = 1 << below(7);
    const Model model = Model::uncalibrated(Topology(blueprint));
    Scenario scenario{Library::nccl, {blueprint.nodes, 1 + below(model.topology.gpus_per_node())}};
    scenario.call = {.collective = nccl_collectives[below(std::size(nccl_collectives))],
                     .root = below(scenario.job.ranks()),
                     .shift = 1 + below(1 + below(2) * scenario.job.ranks())};
    if (below(3) == 0) scenario.links = {{below(model.topology.links()), below(2) == 0 ? 0.5 : 0.01}};
    SCOPED_TRACE(fmt::format("draw {}", draw));
    expect_possible_times(model, scenario, 64 + below(64));
  }
}

INSTANTIATE_TEST_SUITE_P(, NcclOnPreset, testing::ValuesIn(Topology::preset_names()), [](const auto& test) {
  std::string name = test.param;
  std::erase(name, '-');
  return name;
});

}  // namespace
}  // namespace lockstep::timing
