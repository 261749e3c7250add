// The built-in algorithms are marked `proved` on the strength of these tests.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "gpu/algorithms/layouts.h"
#include "lockstep/collection.h"

namespace lockstep {
namespace {

const AlgorithmCollection collection;

// Returns whether the algorithm applies.
bool prove(const Algorithm& algorithm, const Request& request) {
  if (!obstacle(algorithm, request).empty()) return false;
  const Call& call = request.call;
  std::vector<Plan> plans;
  plans.reserve(request.ranks());
  for (int rank = 0; rank < request.ranks(); ++rank) plans.push_back(make_plan(algorithm, request, rank));
  const Verdict verdict = verify(call, plans);
  const std::string where =
      fmt::format("{}: {} {} {} root {} on {} ranks in {} nodes{}", algorithm.name, name(call.collective),
                  name(call.type), name(call.op), call.root, request.ranks(), request.layout.nodes(),
                  call.reproducible ? ", reproducible" : "");
  EXPECT_TRUE(verdict.ok) << where << ": " << verdict.problems[0].text();
  if (!verdict.ok) return true;
  EXPECT_FALSE(verdict.needs_even_pieces) << where;
  EXPECT_TRUE(!verdict.touches_peer_scratch || request.access >= PeerAccess::scratch) << where;
  EXPECT_TRUE(!verdict.touches_peer_buffers || request.access == PeerAccess::buffers) << where;
  if (reduces(call.collective)) {
    EXPECT_TRUE(verdict.gives_same_bits(call.type, call.op)) << where;
    // The verifier takes a sum through the switch in rank order, which the switch does not promise.
    EXPECT_EQ(is_exact(algorithm, request),
              !request.has_switch && verdict.gives_reference_bits(call.type, call.op))
        << where;
  }
  if (needs_wide_partials(call)) {
    EXPECT_TRUE(algorithm.keeps_partials_wide && verdict.keeps_partials_wide(call.op)) << where;
  }
  return true;
}

// The kinds of reduction that plans and their bits can tell apart.
const std::vector<Call> reductions = {
    {.type = Type::f32},
    {.type = Type::f16, .op = Op::premul_sum},
    {.type = Type::bf16, .reproducible = true},
    {.type = Type::bf16, .op = Op::avg},
    {.type = Type::f16, .op = Op::premul_sum, .reproducible = true},
};

// Those that need wide partial results.
const std::vector<Call> wide_reductions = {
    {.type = Type::f16, .op = Op::avg},           {.type = Type::u8, .op = Op::avg},
    {.type = Type::f8e4m3, .op = Op::premul_sum}, {.type = Type::bf16, .wide_partials = true},
    {.type = Type::f8e5m2, .reproducible = true},
};

// One proof for each collective, with a root and a kind of reduction that follow from `turn`, and another for
// each reduction with wide partial results.
void prove_each_collective(const Algorithm& algorithm, const Layout& layout, int turn,
                           PeerAccess access = PeerAccess::messages) {
  for (const Collective collective : algorithm.collectives) {
    for (const std::vector<Call>* kinds : {&reductions, &wide_reductions}) {
      if (kinds == &wide_reductions && !reduces(collective)) continue;
      Call call = (*kinds)[turn % kinds->size()];
      call.collective = collective;
      call.root = turn / kinds->size() % layout.ranks;
      call.shift = turn;
      if (prove(algorithm, {call, layout, access})) continue;
      call.reproducible = false;
      EXPECT_TRUE(prove(algorithm, {call, layout, access})) << obstacle(algorithm, {call, layout, access});
    }
  }
}

PeerAccess least_access(const Algorithm& algorithm) {
  if (algorithm.protocol == Protocol::packets) return PeerAccess::scratch;
  return algorithm.native ? PeerAccess::buffers : PeerAccess::messages;
}

std::vector<std::string> names() {
  std::vector<std::string> all = {"ring:3", "ring:paired", "tree:1", "tree:3", "tree:8"};
  for (const SharedAlgorithm& algorithm : collection.algorithms()) all.push_back(algorithm->name);
  return all;
}

class BuiltIn : public testing::TestWithParam<std::string> {};

TEST_P(BuiltIn, IsProvedForUpTo64Ranks) {
  const SharedAlgorithm algorithm = collection.find(GetParam());
  EXPECT_TRUE(algorithm->proved);
  for (int n = 1; n <= 64; ++n) {
    prove_each_collective(*algorithm, Layout::flat(n), 7 * n, least_access(*algorithm));
    if (n > 9) continue;
    for (int turn = 0; turn < n * reductions.size(); ++turn)
      prove_each_collective(*algorithm, Layout::flat(n), turn, least_access(*algorithm));
  }
}

TEST_P(BuiltIn, IsProvedOnRealTopologies) {
  const SharedAlgorithm algorithm = collection.find(GetParam());
  int turn = 0;
  for (const Layout& layout :
       {cluster(8, "dgx-1"), cluster(5, "dgx-1"), cluster(16, "dgx-1"), cluster(8, "pcie-8"), cluster(24),
        nodes_of({3, 8, 5}), nodes_of({2, 1}), one_gpu(6)})
    prove_each_collective(*algorithm, layout, turn += 11, least_access(*algorithm));
}

INSTANTIATE_TEST_SUITE_P(Algorithms, BuiltIn, testing::ValuesIn(names()), [](const auto& test) {
  std::string text = test.param;
  std::replace(text.begin(), text.end(), ':', '_');
  return text;
});

TEST(Proofs, NvlsThroughTheSwitch) {
  const SharedAlgorithm algorithm = collection.find("nvls");
  for (const int n : {3, 4, 7, 8, 72}) {
    for (const Collective collective : algorithm->collectives) {
      const Call call{.collective = collective, .type = n % 2 == 0 ? Type::f32 : Type::bf16};
      const Layout layout = Layout::flat(n);
      EXPECT_TRUE(prove(*algorithm,
                        {.call = call, .layout = layout, .access = PeerAccess::scratch, .has_switch = true}));
    }
  }
}

TEST(Proofs, DirectInPeersBuffers) {
  for (int n = 1; n <= 64; ++n)
    prove_each_collective(*collection.find("direct"), Layout::flat(n), 7 * n, PeerAccess::buffers);
}

TEST(Proofs, HierarchicalWithAnyTwoAlgorithms) {
  const std::vector<Layout> layouts = {
      nodes_of({4, 4, 4}), nodes_of({3, 5, 4}), nodes_of({1, 4, 2, 7}), nodes_of({2, 2, 1}),
      Layout::of(Topology::preset("dgx-1", {.nodes = 3}), std::vector{0, 8, 17, 1, 9, 16})};
  const std::vector<std::string> parts = {"direct",   "ring:2",     "halving_doubling", "recursive_doubling",
                                          "binomial", "tree",       "double_tree",      "bruck",
                                          "pairwise", "centralized"};
  int turn = 0;
  for (const std::string& inside : parts) {
    for (const std::string& between : parts) {
      const SharedAlgorithm algorithm = collection.find(fmt::format("hierarchical:{}+{}", inside, between));
      EXPECT_TRUE(algorithm->proved);
      for (const Layout& layout : layouts) prove_each_collective(*algorithm, layout, turn += 3);
      ++turn;
    }
  }
}

TEST(Proofs, HierarchicalOnUpTo64RanksOfACluster) {
  const std::vector<std::string>& variants = collection.find("hierarchical")->variants;
  for (int n = 9; n <= 64; ++n) {
    const Layout layout = cluster(n);
    for (int i = 0; i < variants.size(); ++i)
      prove_each_collective(*collection.find("hierarchical:" + variants[i]), layout, 7 * n + i);
    prove_each_collective(*collection.find("hierarchical"), layout, 7 * n);
  }
}

TEST(Proofs, NodeTreeOnClustersOfAnyShape) {
  const SharedAlgorithm algorithm = collection.find("node_tree");
  for (int nodes = 2; nodes <= 9; ++nodes) {
    for (const Layout& layout :
         {cluster(8 * nodes - nodes % 3), cluster(8 * nodes, "pcie-8"), nodes_of(std::vector(nodes, 1))})
      prove_each_collective(*algorithm, layout, nodes);
  }
  prove_each_collective(*algorithm, nodes_of({1, 8, 1, 8, 2, 1}), 0);
}

TEST(Proofs, HierarchicalWhereOnlyOneNodeSharesAGpu) {
  const Topology topology = Topology::preset("dgx-1", {.nodes = 2});
  for (const std::vector<int>& gpus :
       {std::vector{0, 1, 2, 3, 8, 8, 8, 8}, std::vector{0, 0, 0, 0, 8, 9, 10, 11}})
    prove_each_collective(*collection.find("hierarchical"), Layout::of(topology, gpus), 25);
}

TEST(Proofs, NearAThousandRanks) {
  struct Case {
    const char* algorithm;
    Collective collective;
    int ranks;
  };
  using enum Collective;
  for (const Case& large : std::vector<Case>{{"ring", all_reduce, 1024},
                                             {"halving_doubling", all_reduce, 1001},
                                             {"halving_doubling", reduce_scatter, 1025},
                                             {"recursive_doubling", all_reduce, 1000},
                                             {"binomial", reduce, 1023},
                                             {"tree:1023", all_reduce, 1024},
                                             {"tree:5", all_reduce, 999},
                                             {"double_tree", all_reduce, 1000},
                                             {"bruck", all_gather, 997},
                                             {"bruck", barrier, 1000},
                                             {"scattered", all_to_all, 300},
                                             {"centralized", all_reduce, 1025},
                                             {"centralized", reduce, 2049},
                                             {"centralized", broadcast, 1025}}) {
    const Call call{.collective = large.collective, .root = large.ranks - 1};
    EXPECT_TRUE(prove(*collection.find(large.algorithm), {call, Layout::flat(large.ranks)}));
  }
  EXPECT_TRUE(prove(*collection.find("hierarchical:direct+double_tree"), {Call{}, cluster(1000)}));
  EXPECT_TRUE(
      prove(*collection.find("hierarchical:direct+binomial"), {Call{.reproducible = true}, cluster(1000)}));
}

}  // namespace
}  // namespace lockstep
