// Steps through an NVSwitch.
#include "support/processes.h"
#include "support/ranks.h"

namespace lockstep::test {
namespace {

// Through scratch that the switch reaches, as MSCCL++'s plans go.
Algorithm through_switched_scratch() {
  const auto plan = [](const Request& /*request*/, PlanBuilder& rank) {
    const int n = rank.ranks();
    rank.split_blocks(n);
    rank.allocate_scratch(std::int64_t{2} * n);
    LaneBuilder lane = rank.add_lane();
    const auto meet = [&] {
      lane.repeat(n, [&](const Index& peer) { lane.signal(peer); });
      lane.repeat(n, [&](const Index& peer) { lane.wait(peer); });
    };
    lane.copy(input(0), {scratch(0)}, n);
    meet();
    lane.switch_finish_and_multicast(scratch(rank.rank()), scratch(n + rank.rank()));
    meet();
    lane.copy(scratch(n), {output(0)}, n);
  };
  return {.name = "switched",
          .collectives = {Collective::all_reduce},
          .plan = plan,
          .reference_order = [](auto&) { return true; }};
}

class Switch : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    configure_emulator({.multicast = true});
    settings_.algorithms = CollectionBuilder().add_defaults().add(through_switched_scratch()).build();
    settings_.on_launch = [this](const LaunchRecord& record) { is_exact_ = record.exact; };
  }

  // The reference's tree gives 0, and one GPU after another gives 1.
  float order_shown(Ranks& ranks, const CallOptions& options) const {
    const auto values = ranks.holding<float>({{0x1p25F}, {1}, {-0x1p25F}, {1}});
    ranks.in_group([&](int r) {
      ranks[r].all_reduce(values[r].span(), values[r].span(), Op::sum, ranks.streams[r], options);
    });
    return ranks.read(values)[3][0];
  }

  Settings settings_{.scratch_bytes = 4096};
  bool is_exact_ = false;
};

TEST_P(Switch, AddsAndGathersRaggedCountsInSeveralRounds) {
  Ranks ranks(backend(), 3, 3, settings_);
  for (const Collective collective :
       {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
    for (const Type type : {Type::f32, Type::f16, Type::bf16}) {
      const Call call{.collective = collective, .type = type, .count = 613, .algorithm = "nvls"};
      ranks.on_threads([&](int rank) { run_checked(ranks[rank], call); });
    }
  }
  ranks.on_threads([&](int rank) { run_checked(ranks[rank], {.count = 613, .algorithm = "switched"}); });
}

TEST_P(Switch, AddsInItsOwnOrderButNeverInReproducibleMode) {
  Ranks ranks(backend(), 4, 4, settings_);
  for (const char* algorithm : {"nvls", "switched"}) {
    EXPECT_EQ(order_shown(ranks, {.algorithm = algorithm}), 1) << algorithm;
    EXPECT_FALSE(is_exact_);
  }
  for (const char* algorithm : {"nvls", "switched"}) {
    CallOptions reproducible{.algorithm = algorithm};
    reproducible.reproducible = true;
    EXPECT_EQ(order_shown(ranks, reproducible), 0) << algorithm;
    EXPECT_TRUE(is_exact_);
  }
}

TEST_P(Switch, IsLeftAloneIfTheSettingsSaySo) {
  settings_.uses_switch = false;
  Ranks ranks(backend(), 4, 4, settings_);
  EXPECT_EQ(order_shown(ranks, {.algorithm = "switched"}), 0);
  EXPECT_EQ(order_shown(ranks, {.algorithm = "nvls"}), 0);
}

LOCKSTEP_ON_BACKENDS(Switch, Backend::emu, Backend::ptx);

// Each rank may free its memory when its own stream is done, so by then no peer may still need its terms.
TEST(SwitchSums, AreOverBeforeAnyRankLeavesTheCall) {
  for (const std::uint64_t seed : {1, 2, 3, 4, 5, 6}) {
    const emulator::Machine machine({.seed = seed, .multicast = true});
    Ranks ranks(Backend::emu, 3, 3, {.scratch_bytes = 4096, .independent_launches = true});
    const auto inputs = ranks.filled<float>(12, 1), outputs = ranks.filled<float>(4, 0);
    ranks.in_group([&](int r) {
      ranks[r].reduce_scatter(inputs[r].span(), outputs[r].span(), Op::sum, ranks.streams[r],
                              {.algorithm = "nvls"});
    });
    ranks[0].synchronize(ranks.streams[0]);
    for (const Buffer<float>& output : outputs)
      EXPECT_EQ(output.read(ranks.streams[0]), std::vector(4, 3.0F));
  }
}

TEST(SwitchAmongProcesses, IsSharedByADescriptor) {
  run_processes(3, {Backend::host, "peer"}, [](Process& self) {
    const emulator::Machine machine({.seed = self.index + 1U, .timeout = 60s, .multicast = true});
    self.backend = Backend::emu;
    self.settings.scratch_bytes = 4096;
    self.settings.on_launch = [](const LaunchRecord& record) { EXPECT_TRUE(record.request.has_switch); };
    Communicator rank = self.join();
    for (const Collective collective :
         {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter})
      run_checked(rank, {.collective = collective, .count = 613, .algorithm = "nvls"});
  });
}

}  // namespace
}  // namespace lockstep::test
