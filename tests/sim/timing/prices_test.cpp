#include "executor/prices.h"

#include <gmock/gmock.h>

#include "calibration/predict.h"

namespace lockstep::timing {
namespace {

// A call with its counts on emulated GPUs. For NCCL 2.28.9, it also has its time in a public nccl-tests log.
struct CountedCall {
  double priced_us() const {
    const double link_us = sent * kib * 1024 / (400e3 * prices::local_speed);
    const double loads_us = loaded * kib / kib_in_flight * prices::load_latency_us;
    return prices::launch_us + 1e3 * thousand_instructions / blocks * prices::instruction_us +
           fences * prices::fence_us + std::max(hops * prices::hop_us + link_us, loads_us);
  }

  const char* name;
  double kib;
  double sent;  // By each GPU, as a multiple of the size.
  double loaded;
  double thousand_instructions;
  double kib_in_flight;
  int hops;
  int fences;
  int blocks;
  double published_us = 0;
};

TEST(Prices, GiveNcclsPublishedTimesFromItsCounts) {
  double total = 0;
  const std::vector<CountedCall> calls = {
      {"dgx-h100, all-reduce on 8", 1, 1.75, 2.75, 93, 0.4, 14, 0, 1, 16.94},
      {"dgx-h100, all-reduce on 8", 64, 1.75, 2.75, 1774, 24, 14, 0, 2, 19.54},
      {"dgx-h100, all-reduce on 8", 4096, 1.75, 2.75, 40357, 652, 14, 0, 24, 54.19},
      {"alps-a, all-reduce on 4", 1, 1.5, 2.5, 61, 0.75, 6, 0, 1, 9.57},
      {"alps-a, all-reduce on 4", 64, 1.5, 2.5, 1842, 48, 6, 0, 4, 11.09},
      {"h100-4of8, all-reduce on 4", 4096, 1.5, 2.5, 32493, 1108, 6, 0, 24, 43.43},
      {"h100-10node, all-gather on 8", 32768, 0.875, 1, 43275, 1536, 11, 13, 24, 123.44},
      // The counts are those of 4 MiB, with eight times the instructions.
      {"h100-10node, send/receive on 8", 32768, 1, 2, 8 * 5126, 288, 1, 2, 8, 422.19}};
  for (const CountedCall& call : calls) {
    const double error = call.priced_us() / call.published_us - 1;
    EXPECT_NEAR(error, 0, 0.18) << call.name << ", " << call.kib << " KiB";
    total += error;
  }
  EXPECT_NEAR(total / calls.size(), 0, 0.02);  // They lean neither way.
}

TEST(Prices, NoHopInTheSimulatorIsCheaper) {
  EXPECT_GE(Layout::of(Topology::preset("dgx-h100"), 8).inside_node.latency_us, prices::hop_us);
}

Prediction predicted(const char* preset, int nodes, Scenario scenario, std::uint64_t bytes) {
  const Topology topology = Topology::preset(preset, {.nodes = nodes});
  scenario.job = {nodes, topology.gpus_per_node()};
  return Predictor(Model::uncalibrated(topology), std::move(scenario)).predict(bytes);
}

TEST(Prices, OurSimulatedCallsCostNoLessThanTheirCounts) {
  using enum Collective;
  for (const auto& [collective, call] : std::vector<std::pair<Collective, CountedCall>>{
           {all_reduce, {"one_shot", 1, 7, 9, 67, 15, 1, 0, 1}},
           {all_reduce, {"one_shot", 64, 7, 9, 2930, 840, 1, 0, 7}},
           {all_reduce, {"direct/packets", 1024, 1.75, 2.75, 11415, 1920, 2, 0, 16}},
           {all_reduce, {"ring:1", 64, 1.75, 2.75, 2547, 16, 15, 15, 1}},
           {all_gather, {"direct/packets", 64, 0.875, 1, 422, 63, 1, 0, 1}}}) {
    const Scenario scenario{.call = {.collective = collective, .algorithm = call.name}};
    const double ratio = predicted("dgx-h100", 1, scenario, call.kib * 1024).time_us / call.priced_us();
    EXPECT_THAT(ratio, testing::AllOf(testing::Ge(1), testing::Lt(2)))
        << call.name << ", " << call.kib << " KiB";
  }
}

TEST(Prices, EightH100sTakePacketsForSmallCallsAndTheSwitchForLargeOnes) {
  using enum Collective;
  for (const bool is_registered : {false, true}) {
    const auto choice = [&](Collective collective, std::uint64_t bytes) {
      return predicted("dgx-h100", 1,
                       {.call = {.collective = collective}, .has_registered_buffers = is_registered}, bytes)
          .algorithm;
    };
    for (std::uint64_t bytes = 1 << 10; bytes <= 64 << 10; bytes *= 4) {
      EXPECT_EQ(choice(all_reduce, bytes), "one_shot") << bytes;
      for (const Collective collective :
           {all_gather, reduce_scatter, all_to_all, send_recv, broadcast, reduce, gather, scatter})
        EXPECT_EQ(choice(collective, bytes), "direct/packets") << name(collective) << " " << bytes;
    }
    EXPECT_EQ(choice(all_reduce, 256 << 10), "direct/packets");
    EXPECT_EQ(choice(all_reduce, 1 << 20), "direct/packets");
    EXPECT_EQ(choice(all_reduce, 512 << 20), "nvls");
  }
}

TEST(Prices, OnNcclsPathLargeCallsKeepUpWithItsModel) {
  using enum Collective;
  for (const auto& [preset, nodes] : {std::pair{"dgx-h100", 1},
                                      {"dgx-h100", 8},
                                      {"dgx-a100", 1},
                                      {"dgx-a100", 2},
                                      {"dgx-1", 1},
                                      {"dgx-1", 2},
                                      {"pcie-8", 2}}) {
    for (const Collective collective : {all_reduce, all_gather, reduce_scatter, all_to_all}) {
      const Call call{.collective = collective};
      const Prediction ours = predicted(preset, nodes, {.call = call}, 512 << 20);
      EXPECT_LT(ours.time_us,
                1.15 * predicted(preset, nodes, {.library = Library::nccl, .call = call}, 512 << 20).time_us)
          << name(collective) << " by " << ours.algorithm << " on " << nodes << " " << preset;
    }
  }
}

}  // namespace
}  // namespace lockstep::timing
