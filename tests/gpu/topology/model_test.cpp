#include <map>

#include "lockstep/layout.h"
#include "lockstep/topology.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> route_names(const Topology& topology, int from, int to) {
  std::vector<std::string> names;
  for (const LinkId link : topology.route(from, to)) names.push_back(topology.link_name(link));
  return names;
}

Topology cluster(std::string_view preset, int nodes) { return Topology::preset(preset, {.nodes = nodes}); }

// How many hops of the layout's rings cross each link.
std::map<LinkId, int> ring_loads(const Topology& topology, const Layout& layout) {
  std::map<LinkId, int> loads;
  for (const RingOrder& ring : layout.rings) {
    for (int i = 0; i < layout.ranks; ++i) {
      const int next = ring.rank_at((i + 1) % layout.ranks);
      for (const LinkId link : topology.route(layout.gpu_of(ring.rank_at(i)), layout.gpu_of(next)))
        ++loads[link];
    }
  }
  return loads;
}

TEST(Presets, HaveTheirMachinesDevices) {
  const std::map<std::string, std::vector<int>> expected = {
      {"dgx-h100", {8, 8, 28, 8}}, {"dgx-a100", {8, 8, 28, 8}},    {"dgx-b200", {8, 8, 28, 8}},
      {"dgx-b300", {8, 8, 28, 8}}, {"gb300-nvl72", {4, 4, 6, 72}}, {"dgx-1", {8, 4, 16, 8}},
      {"pcie-8", {8, 2, 0, 8}},    {"gb200-nvl72", {4, 4, 6, 72}}};
  for (const std::string& name : Topology::preset_names()) {
    const Topology t = Topology::preset(name);
    EXPECT_EQ((std::vector{t.gpus_per_node(), t.nics_per_node(), t.nvlink_pairs(), t.total_gpus()}),
              expected.at(name))
        << name;
  }
  EXPECT_THAT(error_of([] { Topology::preset("dgx-9"); }), AllOf(HasSubstr("dgx-9"), HasSubstr("pcie-8")));
  EXPECT_THAT(error_of([] { cluster("dgx-1", 131073); }), HasSubstr("2^20"));
  EXPECT_THAT(error_of([] { cluster("dgx-1", 0); }), HasSubstr("nodes is 0"));
}

TEST(Presets, TakeAnotherGpuModel) {
  const Topology blackwell = Topology::preset("DGX_H100", {.gpu = "B200"});
  EXPECT_EQ(blackwell.link(blackwell.route(0, 1)[0]).bandwidth_gbs, 900);
  EXPECT_EQ(blackwell.gpu().memory_bandwidth_gbs, 8000);
  EXPECT_EQ(Topology::preset("gb200-nvl72", {.gpu = "l40s"}).nvlink_pairs(), 0);
  EXPECT_EQ(gpu_model("NVIDIA A100-SXM4-40GB").name, "a100-40gb");
  EXPECT_EQ(gpu_model("NVIDIA A100-PCIE-40GB").nvlinks, 0);
  EXPECT_EQ(gpu_model("Tesla V100-PCIE-32GB").nvlinks, 0);
  EXPECT_THAT(error_of([] { gpu_model("h1000"); }), AllOf(HasSubstr("h1000"), HasSubstr("v100")));
}

TEST(Routes, FollowNvlinkThenPcie) {
  EXPECT_THAT(route_names(cluster("dgx-h100", 2), 9, 15),
              ElementsAre("node1/gpu1->nvswitch", "node1/nvswitch->gpu7"));
  const Topology mesh = cluster("dgx-1", 2);
  EXPECT_THAT(route_names(mesh, 4, 0), ElementsAre("node0/gpu4->gpu0"));
  EXPECT_THAT(route_names(mesh, 0, 5),
              ElementsAre("node0/gpu0->pcie0", "node0/pcie0->cpu0", "node0/cpu0->cpu1", "node0/cpu1->pcie2",
                          "node0/pcie2->gpu5"));
  EXPECT_TRUE(mesh.route(3, 3).empty());
  EXPECT_THAT(error_of([&] { mesh.route(0, 16); }), HasSubstr("no GPU 16"));
}

TEST(Routes, StayOnTheRailOrCrossTheSpine) {
  Blueprint blueprint = cluster("dgx-h100", 16384).blueprint();
  blueprint.network.oversubscription = 4;
  const Topology topology(blueprint);
  EXPECT_THAT(route_names(topology, 2, 10),
              ElementsAre("node0/gpu2->pcie2", "node0/pcie2->nic2", "node0/nic2->leaf0.rail2",
                          "node1/leaf0.rail2->nic2", "node1/nic2->pcie2", "node1/pcie2->gpu2"));
  EXPECT_EQ(route_names(topology, 2, 11)[4], "spine->leaf0.rail3");
  EXPECT_EQ(route_names(topology, 2, 131071)[4], "spine->leaf511.rail7");
  EXPECT_EQ(topology.link(topology.route(2, 11)[3]).bandwidth_gbs, 32 * 50 / 4);
  blueprint.network.rails = false;
  const Topology racks(blueprint);
  EXPECT_EQ(racks.route(2, 11).size(), 6);
  EXPECT_EQ(racks.link(racks.find_link("leaf3->spine")).bandwidth_gbs, 8 * 32 * 50 / 4);
}

TEST(Routes, CrossAnNvlinkDomainWithoutTheNetwork) {
  const Topology racks = cluster("gb200-nvl72", 36);
  EXPECT_THAT(route_names(racks, 1, 71), ElementsAre("node0/gpu1->nvswitch", "node17/nvswitch->gpu3"));
  EXPECT_THAT(route_names(racks, 71, 72), testing::Contains("node17/nic3->leaf0.rail3"));
  EXPECT_TRUE(racks.can_access_peer(1, 71));
  EXPECT_FALSE(racks.can_access_peer(71, 72));
}

TEST(Links, AreFoundByTheirNames) {
  const Topology topology = cluster("pcie-8", 33);
  for (LinkId link = 0; link < topology.links(); ++link)
    ASSERT_EQ(topology.find_link(topology.link_name(link)), link);
  EXPECT_THAT(error_of([&] { topology.find_link("node33/gpu0->pcie0"); }), HasSubstr("no link"));
}

TEST(PeerAccess, EndsAtTheSocketWithoutNvlink) {
  const auto peers = [](const Topology& topology) {
    std::vector<int> found;
    for (int gpu = 0; gpu < topology.total_gpus(); ++gpu) {
      if (topology.can_access_peer(0, gpu)) found.push_back(gpu);
    }
    return found;
  };
  EXPECT_THAT(peers(cluster("dgx-1", 2)), ElementsAre(1, 2, 3, 4));
  Blueprint blueprint = cluster("pcie-8", 2).blueprint();
  EXPECT_THAT(peers(Topology(blueprint)), ElementsAre(1, 2, 3));
  blueprint.pcie_peers = PciePeers::same_switch;
  EXPECT_THAT(peers(Topology(blueprint)), ElementsAre(1));
}

// Saved profiles hold fingerprints, so a change of this value makes them all stale.
TEST(Fingerprint, IsStable) { EXPECT_EQ(Topology::preset("dgx-1").fingerprint(), "7c6bdc1cc56ce888"); }

TEST(Fingerprint, FollowsHardwareAndNotNames) {
  const Topology topology = cluster("dgx-1", 2);
  Blueprint blueprint = topology.blueprint();
  blueprint.name = blueprint.devices[0].name = "mine";
  EXPECT_EQ(Topology(blueprint).fingerprint(), topology.fingerprint());
  blueprint.cables[3].bandwidth_gbs /= 2;
  EXPECT_NE(Topology(blueprint).fingerprint(), topology.fingerprint());
  EXPECT_NE(topology.with_nodes(3).fingerprint(), topology.fingerprint());
  EXPECT_NE(Layout::of(topology, std::vector{0, 1}).fingerprint(),
            Layout::of(topology, std::vector{0, 2}).fingerprint());
  EXPECT_NE(Layout::flat(2).fingerprint(), Layout::flat(3).fingerprint());
}

TEST(Layout, RingsFillEveryNvlinkOfTheCubeMesh) {
  const Topology topology = Topology::preset("dgx-1");
  const Layout layout = Layout::of(topology, 8);
  EXPECT_EQ(layout.rings.size(), 6);
  const std::map<LinkId, int> loads = ring_loads(topology, layout);
  EXPECT_EQ(loads.size(), 32);
  for (const auto& [link, rings] : loads)
    EXPECT_EQ(topology.link(link).bandwidth_gbs, 25 * rings) << topology.link_name(link);
  EXPECT_NEAR(layout.ring_gbs, 150 * efficiency(LinkKind::nvlink), 1e-9);
}

TEST(Layout, RingsUseEachNicOnceAndKeepToTheRails) {
  for (const char* preset : {"dgx-h100", "dgx-a100", "dgx-1", "pcie-8"}) {
    const Topology topology = cluster(preset, 4);
    int ports = 0;
    for (const auto& [link, rings] : ring_loads(topology, Layout::of(topology, 32))) {
      if (topology.link(link).kind != LinkKind::network) continue;
      EXPECT_EQ(rings, 1) << preset << topology.link_name(link);
      EXPECT_THAT(topology.link_name(link), HasSubstr("nic"));
      ++ports;
    }
    EXPECT_EQ(ports, 4 * 2 * topology.nics_per_node()) << preset;
  }
}

TEST(Layout, APcieRingCrossesTheSocketsOnce) {
  const Topology topology = Topology::preset("pcie-8");
  const Layout layout = Layout::of(topology, std::vector{0, 4, 2, 6, 1, 5, 3, 7});
  for (const auto& [link, rings] : ring_loads(topology, layout))
    EXPECT_EQ(rings, 1) << topology.link_name(link);
}

TEST(Layout, HoldsUnevenNodesAndSharedGpus) {
  const Layout layout = Layout::of(cluster("dgx-1", 400), std::vector{3100, 5, 17, 5, 3101, 0});
  EXPECT_EQ(layout.nodes(), 3);
  EXPECT_THAT(layout.ranks_of(0), ElementsAre(1, 3, 5));
  EXPECT_THAT(layout.ranks_of(2), ElementsAre(0, 4));
  EXPECT_EQ(layout.index_in_node(5), 2);
  EXPECT_EQ(layout.smallest_node_size(), 1);
  EXPECT_EQ(layout.largest_node_size(), 3);
  const Layout part = layout.subset(std::vector{4, 2});
  EXPECT_EQ(part.gpu_of(0), 3101);
  EXPECT_EQ(part.node_of(0), 1);
  EXPECT_THAT(error_of([&] { layout.subset(std::vector{6}); }), HasSubstr("no rank 6"));
  EXPECT_THAT(error_of([] {
                Layout::of(cluster("dgx-1", 1), std::vector{0, 8});
              }),
              HasSubstr("rank 1 is on GPU 8"));
}

TEST(Layout, KnowsWhetherRanksFillNodesInOrder) {
  const auto in_order = [](const std::vector<int>& gpus) {
    return Layout::of(cluster("dgx-1", 3), gpus).fills_nodes_in_order();
  };
  EXPECT_TRUE(in_order({1, 0, 9, 9, 23}));
  EXPECT_FALSE(in_order({0, 8, 9}));
  EXPECT_FALSE(in_order({0, 8, 1, 9}));
  EXPECT_FALSE(in_order({8, 9, 0, 1}));
}

TEST(Layout, EachNodeAloneHasItsOwnLinks) {
  const Topology topology = cluster("dgx-1", 3);
  const std::vector<std::vector<int>> nodes = {{0, 3}, {8, 13}, {16, 19}};
  const Layout all = Layout::of(topology, std::vector{0, 3, 8, 13, 16, 19});
  EXPECT_NE(all.subset(all.ranks_of(0)).ring_gbs, all.subset(all.ranks_of(1)).ring_gbs);
  for (int node = 0; node < 3; ++node)
    EXPECT_EQ(all.subset(all.ranks_of(node)).ring_gbs, Layout::of(topology, nodes[node]).ring_gbs) << node;
}

TEST(Layout, EveryRingVisitsEachRankAndNodeOnce) {
  std::uint32_t state = 1;
  for (const std::string& preset : Topology::preset_names()) {
    const Topology topology = cluster(preset, preset == "gb200-nvl72" ? 20 : 3);
    for (int ranks = 1; ranks <= 40; ++ranks) {
      std::vector<int> gpus(ranks);
      for (int& gpu : gpus) gpu = ((state = state * 1664525 + 1013904223) >> 8) % topology.total_gpus();
      const Layout layout = Layout::of(topology, gpus);
      ASSERT_FALSE(layout.rings.empty());
      for (const RingOrder& ring : layout.rings) {
        int crossings = 0;
        for (int i = 0; i < ranks; ++i) {
          ASSERT_EQ(ring.position_of(ring.rank_at(i)), i);
          crossings += i > 0 && layout.node_of(ring.rank_at(i)) != layout.node_of(ring.rank_at(i - 1));
        }
        ASSERT_EQ(crossings, layout.nodes() - 1);
      }
    }
  }
}

TEST(Layout, GivesBandwidthsAndLatencies) {
  Blueprint blueprint = cluster("dgx-h100", 16384).blueprint();
  blueprint.network.oversubscription = 2;
  const Layout all = Layout::of(Topology(blueprint), 131072);
  const double port_gbs = 50 * efficiency(LinkKind::network);
  EXPECT_NEAR(all.inside_node.all_peers_gbs, 400, 1e-9);
  EXPECT_NEAR(all.between_nodes.one_peer_gbs, port_gbs, 1e-9);
  EXPECT_NEAR(all.between_nodes.all_peers_gbs, port_gbs / 2, 1e-9);
  EXPECT_NEAR(all.between_nodes.latency_us, 4 * 0.3 + 4 * 0.5, 1e-9);
  EXPECT_NEAR(all.ring_gbs, 8 * port_gbs, 1e-9);
  EXPECT_EQ(all.subset(all.ranks_of(7)).rings.at(0).ranks, nullptr);
  // Sixteen of the flows, each a seventh of a rank's, cross between the sockets.
  EXPECT_NEAR(Layout::of(cluster("pcie-8", 1), 8).inside_node.all_peers_gbs,
              41.6 * efficiency(LinkKind::cpu) * 7 / 16, 1e-9);
  EXPECT_EQ(Layout::of(cluster("gb200-nvl72", 36), 144).nodes(), 2);
}

}  // namespace
}  // namespace lockstep::test
