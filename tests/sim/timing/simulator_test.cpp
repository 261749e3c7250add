#include "timing/simulator.h"

#include <numeric>

#include "lockstep/collection.h"
#include "support/errors.h"
#include "timing/lower_bound.h"

namespace lockstep::timing {
namespace {

using namespace test;

const AlgorithmCollection& built_in() {
  static const AlgorithmCollection collection;
  return collection;
}

std::vector<int> first_gpus(int count) {
  std::vector<int> gpus(count);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

Simulation simulate(const Call& call, const Algorithm& algorithm, const Topology& topology,
                    const Conditions& conditions = {}) {
  const Layout layout = Layout::of(topology, topology.total_gpus());
  return Simulator(algorithm, {call, layout}, topology, conditions).run(call.count);
}

Topology cluster(int nodes, int nodes_per_leaf = 32, double oversubscription = 1) {
  Blueprint blueprint = Topology::preset("dgx-h100", {.nodes = nodes}).blueprint();
  blueprint.network.nodes_per_leaf = nodes_per_leaf;
  blueprint.network.oversubscription = oversubscription;
  return Topology(blueprint);
}

constexpr double nvlink_bytes_per_us = 400e3 * Costs().local_speed;  // 450 GB/s, less the headers.

TEST(Simulator, OneMessageTakesLaunchHandshakeStepsBytesFenceAndLatency) {
  const Algorithm once{
      .name = "once", .collectives = {Collective::broadcast}, .plan = [](auto&, PlanBuilder& rank) {
        rank.rank() == 0 ? rank.add_lane().copy(input(0), {to(1)})
                         : rank.add_lane().copy(from(0), {output(0)});
      }};
  const Conditions conditions{
      .costs = {.launch_us = 5, .step_us = 2, .thread_turn_us = 0, .fence_us = 3, .block_copy_gbs = 1e9}};
  const double time_us = virtual_time({.collective = Collective::broadcast, .count = 100'000}, once,
                                      PeerAccess::messages, cluster(1), first_gpus(2), conditions)
                             .time_us;
  const double send_us = 2 + 400e3 / nvlink_bytes_per_us;
  const double receive_us = 2 + 3 * 400e3 / 3350e3;  // The copy shares its memory with the sender's write.
  EXPECT_NEAR(time_us, 5 + (3 + 1) + send_us + (3 + 1) + receive_us, 1e-6);
}

// On GPUs whose memory and blocks take no time, with a launch of 5 us, steps of 2 and fences of 3.
double plain_time_us(const Call& call, const char* algorithm) {
  Blueprint blueprint = cluster(1).blueprint();
  blueprint.gpu.memory_bandwidth_gbs = 1e6;
  const Costs costs{.launch_us = 5,
                    .step_us = 2,
                    .thread_turn_us = 0,
                    .fence_us = 3,
                    .block_copy_gbs = 1e9,
                    .block_reduce_gbs = 1e9};
  return virtual_time(call, *built_in().find(algorithm), PeerAccess::scratch, Topology(blueprint),
                      first_gpus(8), {costs})
      .time_us;
}

TEST(Simulator, SendsToAllPeersAreOneStepAndPacketsTradeFencesForBytes) {
  const Call call{.collective = Collective::reduce_scatter, .count = 10'000};
  const double link_us = 7 * 40e3 / nvlink_bytes_per_us;
  EXPECT_NEAR(plain_time_us(call, "direct"), 5 + (3 + 1) + 2 + link_us + (3 + 1) + 2, 0.01);
  EXPECT_NEAR(plain_time_us(call, "direct/packets"), 5 + 2 + 2 * link_us + 1 + 2, 0.01);
}

TEST(Simulator, EachChunkOfAWideStepPaysAStep) {
  // Three exchanges of 1, 2 and 4 chunks, at each end, after rank 0 has copied its own.
  EXPECT_NEAR(plain_time_us({.collective = Collective::all_gather, .count = 1}, "bruck"),
              5 + (3 + 1) + 3 * (3 + 1) + 2 * 7 * 2, 8);
}

TEST(Simulator, TheSwitchPutsEachByteOnALinkOnce) {
  const Topology topology = cluster(1);
  const Layout layout = Layout::of(topology, 8);
  for (const auto& [collective, blocks] : {std::pair{Collective::all_reduce, 1.125},
                                           {Collective::all_gather, 8},
                                           {Collective::reduce_scatter, 8}}) {
    const Call call{.collective = collective, .count = 1 << 24};
    const Simulation result =
        Simulator(*built_in().find("nvls"),
                  {.call = call, .layout = layout, .access = PeerAccess::scratch, .has_switch = true},
                  topology)
            .run(call.count);
    EXPECT_THAT(result.busiest[0].name,
                HasSubstr(collective == Collective::all_gather ? "nvswitch->" : "->nvswitch"));
    EXPECT_NEAR(result.busiest[0].busy_us, blocks * 4 * call.count / (400e3 * Costs().switch_speed), 0.1);
  }
}

TEST(Simulator, OnlyOneDomainOfHoppersOrLaterOffersTheSwitch) {
  const auto offers = [](const char* preset, int nodes, int ranks) {
    const Topology topology = Topology::preset(preset, {.nodes = nodes});
    return offers_switch(topology, Layout::of(topology, ranks));
  };
  EXPECT_TRUE(offers("dgx-h100", 1, 8));
  EXPECT_TRUE(offers("gb200-nvl72", 18, 72));
  EXPECT_FALSE(offers("dgx-h100", 1, 2));
  EXPECT_FALSE(offers("dgx-h100", 1, 9));
  EXPECT_FALSE(offers("dgx-h100", 2, 16));
  EXPECT_FALSE(offers("dgx-a100", 1, 8));
}

TEST(Simulator, StagingOnTheHostCrossesEachPcieUplinkTwice) {
  const Call call{.collective = Collective::all_gather, .count = 1 << 24};
  const Simulation direct = simulate(call, *built_in().find("ring"), cluster(2));
  const Simulation staged = simulate(call, *built_in().find("ring"), cluster(2), {.stages_on_host = true});
  EXPECT_THAT(staged.busiest[0].name, HasSubstr("cpu"));
  EXPECT_DOUBLE_EQ(staged.busiest[0].bytes, 2 * direct.busiest[0].bytes);
}

TEST(Simulator, ALargeRingRunsNearTheLinkRate) {
  const Call call{.count = 1 << 30};
  const Simulation result = simulate(call, *built_in().find("ring:paired"), cluster(1));
  const double link_bytes = 4.0 * call.count * 2 * 7 / 8;
  EXPECT_NEAR(result.busiest[0].bytes, link_bytes, 1);
  EXPECT_THAT(result.busiest[0].name, HasSubstr("nvswitch"));
  EXPECT_GT(result.time_us, link_bytes / nvlink_bytes_per_us);
  EXPECT_LT(result.time_us, 1.2 * link_bytes / nvlink_bytes_per_us);
}

TEST(Simulator, ABroadcastIsAPipeline) {
  const Call call{.collective = Collective::broadcast, .count = 1 << 28};
  const Simulation result = simulate(call, *built_in().find("ring"), cluster(1));
  EXPECT_GT(result.rounds, 8);
  EXPECT_LT(result.time_us, 1.5 * 4 * call.count / nvlink_bytes_per_us);
}

TEST(Simulator, SendersShareTheRootsLink) {
  const Call call{.collective = Collective::gather, .count = 1 << 26};
  const Simulation result = simulate(call, *built_in().find("direct"), cluster(1));
  EXPECT_EQ(result.busiest[0].name, "node0/nvswitch->gpu0");
  EXPECT_GT(result.time_us, 7.0 * 4 * call.count / nvlink_bytes_per_us);
}

TEST(Simulator, RanksOnOneGpuAreBoundByItsMemory) {
  const Call call{.count = 1 << 26};
  const VirtualTime time = virtual_time(call, *built_in().find("two_shot"), PeerAccess::buffers, cluster(1),
                                        std::vector<int>(8, 0));
  EXPECT_NEAR(time.lower_bound_us, 8 * 2 * 4.0 * call.count / 3350e3, 1e-6);
  EXPECT_GT(time.time_us, time.lower_bound_us);
  EXPECT_LT(time.time_us, 1.1 * time.lower_bound_us);
}

TEST(Simulator, AStragglerDelaysTheFinishUnlessAllAreLate) {
  const Algorithm& ring = *built_in().find("ring");
  const Call call{.count = 1024};
  const double prompt_us = simulate(call, ring, cluster(1)).time_us;
  EXPECT_NEAR(simulate(call, ring, cluster(1), {.stragglers = {{3, 500}}}).time_us, prompt_us + 500, 2);
  Conditions all_late;
  for (int rank = 0; rank < 8; ++rank) all_late.stragglers.push_back({rank, 500});
  EXPECT_EQ(simulate(call, ring, cluster(1), all_late).time_us, prompt_us);
  EXPECT_THAT(error_of([&] {
                simulate(call, ring, cluster(1), {.stragglers = {{8, 1}}});
              }),
              HasSubstr("from 0 to 7"));
}

TEST(Simulator, ASlowLinkBecomesTheBottleneckAndADeadOneIsAvoided) {
  const Algorithm& ring = *built_in().find("ring:paired");
  const Topology topology = cluster(4);
  const Call call{.count = 1 << 28};
  const LinkId link = topology.find_link("node1/nic2->leaf0.rail2");
  const double healthy_us = simulate(call, ring, topology).time_us;
  const Simulation slow = simulate(call, ring, topology, {.links = {{link, 0.25}}});
  EXPECT_EQ(slow.busiest[0].name, "node1/nic2->leaf0.rail2");
  EXPECT_NEAR(slow.time_us / healthy_us, 4, 0.6);
  const Simulation dead = simulate(call, ring, topology, {.links = {{link, 0}}});
  EXPECT_THAT(dead.busiest[0].name, HasSubstr("3"));
  EXPECT_NEAR(dead.time_us / healthy_us, 2, 0.4);

  Conditions cut_off;
  for (const char* name : {"node0/gpu0->nvswitch", "node0/gpu0->pcie0"})
    cut_off.links.push_back({topology.find_link(name), 0});
  EXPECT_THAT(error_of([&] { simulate(call, ring, topology, cut_off); }), HasSubstr("would hang"));
}

TEST(Simulator, OversubscriptionSlowsAllToAll) {
  const Call call{.collective = Collective::all_to_all, .count = 1 << 22};
  const Algorithm& direct = *built_in().find("direct");
  const Simulation narrow = simulate(call, direct, cluster(4, 2, 8));
  EXPECT_THAT(narrow.busiest[0].name, HasSubstr("spine"));
  EXPECT_GT(narrow.time_us, 3 * simulate(call, direct, cluster(4, 2)).time_us);
}

// Here scratch, not the links, holds back the plans that have many pieces.
TEST(Simulator, TheSelectorsChoiceIsNearTheBestOnClusters) {
  for (const auto& [preset, nodes] : {std::pair{"dgx-h100", 8}, {"dgx-h100", 64}, {"dgx-a100", 24}}) {
    const Topology topology = Topology::preset(preset, {.nodes = nodes});
    const Layout layout = Layout::of(topology, topology.total_gpus());
    for (const Call& call : {Call{.count = 1 << 20}, Call{.count = 1 << 26}, Call{.count = 1 << 28},
                             Call{.collective = Collective::broadcast, .count = 1 << 28}}) {
      const Decision decision = built_in().decide({call, layout});
      const auto time_us = [&](const Algorithm& algorithm) {
        return simulate(call, algorithm, topology, {.exact_steps = 1e5}).time_us;
      };
      const double chosen_us = time_us(*decision.algorithm);
      for (const char* other : {"ring", "ring:paired", "double_tree", "node_tree", "hierarchical",
                                "hierarchical:direct+double_tree"}) {
        if (!obstacle(*built_in().find(other), {call, layout}).empty()) continue;
        EXPECT_LT(chosen_us, 1.25 * time_us(*built_in().find(other)))
            << decision.algorithm->name << " against " << other << ", " << describe(call) << " on " << nodes
            << " " << preset;
      }
    }
  }
}

TEST(Simulator, TheShortcutEqualsTheFullSimulation) {
  int folded = 0;
  for (const Topology& topology : {cluster(6, 2, 3), cluster(8, 2), cluster(8, 4)}) {
    const Layout layout = Layout::of(topology, topology.total_gpus());
    for (const SharedAlgorithm& algorithm : built_in().algorithms()) {
      for (const Collective collective : algorithm->collectives) {
        const Call call{.collective = collective, .count = 1, .root = 5, .shift = 11};
        const Request request{call, layout};
        if (has_counts(collective) || !obstacle(*algorithm, request).empty()) continue;
        Conditions conditions{.stragglers = {{37, 55.5}, {2, 20}}};
        const Simulator shortcut(*algorithm, request, topology, conditions);
        if (shortcut.run(1).simulated_ranks == layout.ranks) continue;
        ++folded;
        conditions.takes_shortcuts = false;
        const Simulator full(*algorithm, request, topology, conditions);
        for (const std::size_t count : {100, 3 << 20}) {
          SCOPED_TRACE(algorithm->name + " " + describe(call));
          const Simulation wanted = full.run(count);
          const Simulation got = shortcut.run(count);
          ASSERT_EQ(wanted.simulated_ranks, layout.ranks);
          EXPECT_NEAR(got.time_us / wanted.time_us, 1, 1e-12);
          if (wanted.busiest.empty()) continue;
          EXPECT_DOUBLE_EQ(got.busiest[0].bytes, wanted.busiest[0].bytes);
        }
      }
    }
  }
  EXPECT_GE(folded, 30);
}

TEST(Simulator, PartnersInOtherPeriodsFoldToo) {
  const Simulation result =
      simulate({.count = 1 << 20}, *built_in().find("halving_doubling"), cluster(512, 2));
  EXPECT_EQ(result.simulated_ranks, 16);
}

TEST(Simulator, LateRoundsKeepThePaceOfEarlyOnes) {
  const Call call{.count = 1 << 27};
  for (const char* name : {"double_tree", "ring", "hierarchical"}) {
    Conditions conditions{.stragglers = {{9, 300}}};
    const Simulation full = simulate(call, *built_in().find(name), cluster(2), conditions);
    conditions.exact_steps = 0;
    const Simulation cut = simulate(call, *built_in().find(name), cluster(2), conditions);
    EXPECT_EQ(full.played_rounds, full.rounds);
    EXPECT_EQ(cut.played_rounds, std::min<std::uint64_t>(8, full.rounds));
    EXPECT_NEAR(cut.time_us / full.time_us, 1, 0.01) << name;
  }
}

TEST(Simulator, ARingOverManyPeriodsTakesAsLongWithItsLoopsShortened) {
  for (const Collective collective : {Collective::all_reduce, Collective::all_gather}) {
    for (const std::size_t count : {std::size_t{1} << 10, std::size_t{1} << 19}) {
      const Call call{.collective = collective, .count = count};
      Conditions conditions{.stragglers = {{9, 300}}};
      const Simulation full = simulate(call, *built_in().find("ring"), cluster(42, 2), conditions);
      conditions.exact_steps = 1e4;
      const Simulation cut = simulate(call, *built_in().find("ring"), cluster(42, 2), conditions);
      EXPECT_TRUE(cut.shortened_loops && !full.shortened_loops);
      EXPECT_NEAR(cut.time_us / full.time_us, 1, cut.played_rounds == full.played_rounds ? 1e-9 : 0.01);
    }
  }
}

TEST(Simulator, AnObserverSeesEveryStepAndChangesNothing) {
  const Topology topology = cluster(2);
  const Layout layout = Layout::of(topology, 16);
  const Call call{.count = 1 << 16};
  const Simulator simulator(*built_in().find("ring"), {call, layout}, topology, {.stragglers = {{4, 30}}});
  std::size_t steps = 0;
  double last_us = 0;
  const Simulation watched = simulator.run(call.count, [&](const Event& event) {
    ++steps;
    last_us = std::max(last_us, event.end_us);
  });
  EXPECT_EQ(steps, 16 * layout.rings.size() * 31);
  EXPECT_EQ(last_us, watched.time_us);
  EXPECT_EQ(simulator.run(call.count).time_us, watched.time_us);
}

// A small generator, so that cases are the same with every standard library.
struct Random {
  int below(int limit) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return static_cast<int>((state >> 33) % limit);
  }
  std::uint64_t state = 1;
};

Call random_call(Random& random, Collective collective, int ranks) {
  Call call{.collective = collective,
            .type = random.below(2) == 0 ? Type::f32 : Type::bf16,
            .count = static_cast<std::size_t>(random.below(1 << random.below(24))),
            .root = random.below(ranks),
            .shift = random.below(ranks)};
  if (has_counts(collective))
    call.counts.resize(collective == Collective::all_to_all_v ? ranks * ranks : ranks);
  for (std::size_t& count : call.counts) count = random.below(call.count + 1);
  return call;
}

TEST(Simulator, IsNeverBelowTheBoundNorSlowerForAFasterLink) {
  Random random;
  int cases = 0;
  for (const std::string& preset : Topology::preset_names()) {
    const Topology topology = Topology::preset(preset, {.nodes = 2});
    for (const SharedAlgorithm& algorithm : built_in().algorithms()) {
      for (const Collective collective : algorithm->collectives) {
        std::vector<int> gpus(1 + random.below(12));
        for (int& gpu : gpus) gpu = random.below(topology.total_gpus());
        const Call call = random_call(random, collective, gpus.size());
        const auto access = static_cast<PeerAccess>(random.below(3));
        if (!obstacle(*algorithm, {call, Layout::of(topology, gpus), access}).empty()) continue;
        SCOPED_TRACE(preset + " " + algorithm->name + " " + describe(call));
        Conditions faster;
        for (LinkId link = 0; link < topology.links(); ++link)
          faster.links.push_back({link, 1.0 + random.below(3)});
        const VirtualTime before = virtual_time(call, *algorithm, access, topology, gpus);
        const VirtualTime after = virtual_time(call, *algorithm, access, topology, gpus, faster);
        EXPECT_GE(before.time_us, before.lower_bound_us);
        EXPECT_GE(after.time_us, after.lower_bound_us);
        EXPECT_LE(after.time_us, before.time_us);
        ++cases;
      }
    }
  }
  EXPECT_GT(cases, 100);
}

TEST(Simulator, TheBoundCountsWhatMustEnterANode) {
  const Call call{.collective = Collective::all_to_all, .count = 1000};
  const double nic_bytes_per_us = 50e3 * efficiency(LinkKind::network) * Costs().network_speed;
  EXPECT_NEAR(lower_bound_us(call, cluster(2), first_gpus(16)), 8 * 8 * 4000 / (8 * nic_bytes_per_us), 1e-9);
}

TEST(Simulator, ReportsADeadlockAndItsLimits) {
  const Algorithm stuck{
      .name = "stuck", .collectives = {Collective::barrier}, .plan = [](auto&, PlanBuilder& rank) {
        LaneBuilder lane = rank.add_lane();
        lane.wait(rank.rank() ^ 1);
        lane.signal(rank.rank() ^ 1);
      }};
  EXPECT_THAT(error_of([&] { simulate({.collective = Collective::barrier}, stuck, cluster(1)); }),
              HasSubstr("deadlock"));
  EXPECT_THAT(error_of([&] { simulate({.count = 1}, *built_in().find("direct"), cluster(1001)); }),
              HasSubstr("limit"));
  EXPECT_THAT(error_of([&] { simulate({.count = 1}, *built_in().find("ring"), cluster(1601)); }),
              HasSubstr("limit"));
}

}  // namespace
}  // namespace lockstep::timing
