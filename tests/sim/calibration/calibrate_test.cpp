#include "calibration/calibrate.h"

#include <algorithm>

#include "calibration/contest.h"
#include "sim/calibration/shared_logs.h"
#include "support/errors.h"

namespace lockstep::timing {
namespace {

using namespace test;
using enum Parameter;
using testing::Contains;

Model h100() { return Model::uncalibrated(Topology::preset("dgx-h100")); }

Prediction nccl(const Model& model, int nodes, std::uint64_t bytes, const Call& call = {}) {
  return Predictor(model, {Library::nccl, {nodes, 8}, call}).predict(bytes);
}

// What a machine that follows the model would have measured.
Measurements measure(const Model& truth, int gpus, std::initializer_list<int> node_counts, int step = 2) {
  Measurements measurements{.library = truth.library, .gpu = "NVIDIA H100 80GB HBM3"};
  for (const int nodes : node_counts) {
    const JobShape job{nodes, gpus};
    Predictor predictor(truth, {truth.library, job});
    for (std::uint64_t bytes = 64; bytes <= 1U << 30; bytes *= step)
      measurements.points.push_back({job, Collective::all_reduce, bytes, predictor.predict(bytes).time_us});
  }
  return measurements;
}

TEST(NcclModel, ChoosesBySizeAndScale) {
  EXPECT_EQ(nccl(h100(), 1, 1 << 10).algorithm, "ring/ll");
  EXPECT_EQ(nccl(h100(), 1, 1 << 30).algorithm, "nvls");
  EXPECT_EQ(nccl(h100(), 64, 1 << 10).algorithm, "tree/ll");
  EXPECT_EQ(nccl(h100(), 64, 1 << 24).algorithm, "tree/ll128");
  EXPECT_EQ(nccl(h100(), 8, 1ULL << 34).algorithm, "ring/simple");
  EXPECT_EQ(nccl(Model::uncalibrated(Topology::preset("dgx-a100")), 1, 1 << 30).algorithm, "ring/simple");
  EXPECT_EQ(nccl(h100(), 64, 8, {.algorithm = "Ring/LL128"}).algorithm, "ring/ll128");
  EXPECT_THAT(
      error_of([] { nccl(h100(), 2, 8, {.collective = Collective::all_gather, .algorithm = "tree"}); }),
      HasSubstr("can't run all_gather"));
  EXPECT_THAT(error_of([] { nccl(h100(), 2, 8, {.algorithm = "bruck"}); }), HasSubstr("use ring, tree"));
}

TEST(NcclModel, FeelsStragglersAndSlowLinks) {
  const Topology topology = h100().topology.with_nodes(8);
  Scenario scenario{Library::nccl, {8, 8}, {.collective = Collective::all_to_all}};
  const double healthy_us = Predictor(h100(), scenario).predict(1ULL << 33).time_us;
  scenario.links = {{topology.find_link("node1/nic2->leaf0.rail2"), 0.5}};
  scenario.stragglers = {{63, 1000}};
  EXPECT_NEAR((Predictor(h100(), scenario).predict(1ULL << 33).time_us - 1000) / healthy_us, 2, 0.01);
}

TEST(NcclModel, APairInsideANodeTakesMoreChannelsPast16MiBInEach) {
  const auto time_us = [](std::uint64_t bytes) {
    return nccl(h100(), 1, bytes, {.collective = Collective::send_recv}).time_us;
  };
  EXPECT_NEAR(time_us(64 << 20) / time_us(32 << 20), 2, 0.1);
  EXPECT_NEAR(time_us(128 << 20) / time_us(64 << 20), 1, 0.01);
}

TEST(Contest, FindsTheFastestAlgorithmForEachSize) {
  const std::uint64_t sizes[] = {8, std::uint64_t{1} << 28};
  const auto winners = [&](Library library, std::vector<std::string> algorithms) {
    const auto points = Contest::run(h100(), {library, {4, 4}}, std::move(algorithms), sizes).fastest();
    return points[0].algorithm + " " + points[1].algorithm;
  };
  EXPECT_EQ(winners(Library::lockstep, {"ring", "recursive_doubling"}), "recursive_doubling ring");
  EXPECT_THAT(winners(Library::nccl, {"all"}), testing::StartsWith("tree/ll "));
  EXPECT_THAT(error_of([&] { winners(Library::lockstep, {"ring", "one_shot"}); }), HasSubstr("one_shot"));
  const Scenario pairs{Library::nccl, {4, 4}, {.collective = Collective::all_to_all}};
  EXPECT_EQ(Contest::run(h100(), pairs, {"all"}, sizes).sweeps.size(), 1);
}

TEST(Calibrate, RecoversAMachineAndNamesItsSickPoints) {
  Model truth = h100();
  truth.library = Library::nccl;
  for (const ParameterInfo& info : all_parameters()) {
    if (info.scale == &Hardware::nic_gbs) truth.values[info.parameter] *= 0.7;
    if (info.name.starts_with("tree_hop") || info.name.starts_with("ring_hop"))
      truth.values[info.parameter] *= 2;
  }
  Measurements measurements = measure(truth, 8, {1, 2, 4, 8});
  for (const int sick : {30, 70, 99}) measurements.points[sick].time_us *= 5;
  const Calibration calibration = calibrate(measurements);
  for (const Parameter parameter : {tree_hop_ll_us, nvls_gbs, nvls_tree_gbs}) {
    EXPECT_THAT(calibration.fitted, Contains(parameter));
    EXPECT_NEAR(calibration.model.values[parameter] / truth.values[parameter], 1, 0.1);
  }
  for (int i = 0; i < std::ssize(calibration.points); ++i)
    EXPECT_EQ(calibration.points[i].is_outlier, i == 30 || i == 70 || i == 99) << i;
  EXPECT_LT(error_quantile(compare(calibration.model, measure(truth, 8, {256}).points), 0.5), 0.05);
}

TEST(Calibrate, SaysWhatOneNodeCannotShow) {
  Model truth = h100();
  truth.library = Library::nccl;
  const Calibration calibration = calibrate(measure(truth, 8, {1}));
  EXPECT_THAT(calibration.assumed, AllOf(Contains(network_gbs), Contains(tree_hop_ll_us)));
  EXPECT_THAT(calibration.model.assumptions, Contains(HasSubstr("No run crosses the network")));
  EXPECT_THAT(error_of([&] { calibrate(measure(truth, 8, {1}), Topology::preset("gb200-nvl72")); }),
              HasSubstr("the topology has 4"));
  EXPECT_THAT(error_of([&] { hold_out_nodes(measure(truth, 8, {1}), 8); }), HasSubstr("0 to predict"));
}

TEST(Calibrate, RangesWidenAwayFromTheMeasurementsAndSurviveTheFile) {
  Model truth = h100();
  truth.library = Library::nccl;
  const Model model = Model::parse(calibrate(measure(truth, 8, {1, 2, 4})).model.to_json(), "m.json");
  const auto width = [](const Prediction& it) { return it.range.high_us / it.range.low_us; };
  const Prediction near = nccl(model, 4, 1 << 20), far = nccl(model, 256, 1 << 20);
  EXPECT_EQ(near.extrapolation, "no");
  EXPECT_EQ(far.extrapolation, "64x in nodes");
  EXPECT_LT(width(near), 1.2);
  EXPECT_GT(width(far), 1.5 * width(near));
  EXPECT_TRUE(far.range.holds(nccl(truth, 256, 1 << 20).time_us));
  EXPECT_GT(width(nccl(truth, 4, 1 << 20)), 2 * width(near));
}

TEST(Predictor, ScalesUpWhatIsTooLargeToSimulate) {
  Scenario scenario{Library::lockstep, {512, 8}, {.algorithm = "node_tree"}};
  scenario.takes_shortcuts = false;
  const Prediction full = Predictor(h100(), scenario).predict(1 << 24);
  EXPECT_EQ(full.simulated_nodes, 0);
  scenario.takes_shortcuts = true;
  scenario.job.nodes = 131'072;
  scenario.stragglers = {{1'000'000, 500}};
  const Prediction scaled = Predictor(h100(), scenario).predict(1 << 24);
  EXPECT_GT(scaled.simulated_nodes, 0);
  // Its tree has 17 levels in place of 9.
  EXPECT_THAT((scaled.time_us - 500) / full.time_us, AllOf(testing::Gt(1.3), testing::Lt(17.0 / 9)));
}

TEST(Calibrate, FitsOurOwnPlans) {
  Model truth = h100();
  truth.values[own_launch_us] = 9;
  truth.values[own_local_speed] = 0.6;
  const Calibration calibration = calibrate(measure(truth, 4, {1}, 8), truth.topology);
  EXPECT_NEAR(calibration.model.values[own_local_speed], 0.6, 0.02);
  EXPECT_LT(error_quantile(calibration.points, 1), 0.03);
}

TEST(Model, SurvivesItsFileAndRefusesBadOnes) {
  Model model = h100();
  model.library = Library::nccl;
  model.values[network_gbs] = 12.25;
  model.nccl.set_protocols("^ll128");
  model.nccl.ll128_between_nodes = false;
  model.nccl.tree_factor = 0.5;
  model.assumptions = {"A \"sentence\"."};
  const Model copy = Model::parse(model.to_json(), "m.json");
  EXPECT_EQ(copy.values.all, model.values.all);
  EXPECT_EQ(copy.nccl, model.nccl);
  EXPECT_EQ(copy.to_json(), model.to_json());

  const auto refusal = [](const std::string& fields) {
    return error_of(
        [&] { Model::parse("{\"topology\": {\"preset\": \"dgx-1\"},\n" + fields + "}", "m.json"); });
  };
  EXPECT_THAT(refusal(R"("version": 3)"), HasSubstr("version"));
  EXPECT_THAT(refusal(R"("parameters": {"network_gbs": 0})"),
              AllOf(HasSubstr("m.json:2"), HasSubstr("network_gbs")));
  EXPECT_THAT(refusal(R"("parameters": {"speed": 1})"), HasSubstr("no such parameter"));
  EXPECT_THAT(refusal(R"("nccl": {"protocols": "fast"})"), HasSubstr("use ll, ll128, simple"));
  EXPECT_THAT(error_of([] { Model::parse("{}", "m.json"); }), HasSubstr("not a model"));
}

TEST_F(SharedLogs, AllReducePredictsAllGatherAndAllToAll) {
  const Measurements all = series("h100-10node");
  const auto only = [&](Collective collective) {
    Measurements some = all;
    std::erase_if(some.points, [&](auto& point) { return point.collective != collective; });
    return some;
  };
  const Model model = calibrate(only(Collective::all_reduce)).model;
  for (const Collective collective : {Collective::all_gather, Collective::all_to_all})
    EXPECT_LT(error_quantile(compare(model, only(collective).points), 0.5), 0.1);
}

TEST_F(SharedLogs, PresetsMatchOneNodeWithoutCalibration) {
  for (const auto& [name, preset] : {std::pair{"dgx-h100", "dgx-h100"},
                                     {"aws-p5_n1", "dgx-h100"},
                                     {"h100-10node_n1x", "dgx-h100"},
                                     {"h100-4of8", "dgx-h100"},
                                     {"superbench", "dgx-a100"}}) {
    Model model = Model::uncalibrated(Topology::preset(preset));
    model.library = Library::nccl;
    std::vector<Measurement> points = series(name).points;
    std::erase_if(points, [](auto& point) { return point.bytes < 16 << 20; });
    EXPECT_LT(error_quantile(compare(model, points), 0.5), 0.1) << name;
  }
}

}  // namespace
}  // namespace lockstep::timing
