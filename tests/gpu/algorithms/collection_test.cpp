#include "lockstep/collection.h"

#include <gmock/gmock.h>

#include "gpu/algorithms/layouts.h"
#include "gpu/algorithms/refusal.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::HasSubstr;
using testing::StartsWith;

const AlgorithmCollection defaults;
const Layout eight = Layout::flat(8);

std::string chosen(const Call& call, const Layout& layout, PeerAccess access = PeerAccess::messages,
                   bool on_host = false) {
  return defaults.decide({call, layout, access, Placement::any, on_host}).algorithm->name;
}

// A built-in as a user would write it: a plan and nothing else.
Algorithm plain_copy(const std::string& name) {
  const SharedAlgorithm original = defaults.find(name);
  return {.name = "my_" + name, .collectives = original->collectives, .plan = original->plan};
}

Selector always(const std::string& name) {
  return [name](const Request&, std::span<const Candidate>) { return Choice{name, "a whim", {3, 64}}; };
}

TEST(Collection, EightOrMoreAllReducesApplyOnOneNode) {
  int count = 0;
  for (const SharedAlgorithm& algorithm : defaults.algorithms())
    count += obstacle(*algorithm, {Call{}, eight}).empty() ? 1 : 0;
  EXPECT_GE(count, 8);
}

TEST(Collection, EveryCallHasAnAlgorithmAtAnyRankCount) {
  for (const Layout& layout : {Layout::flat(1), Layout::flat(1025), cluster(131072)}) {
    for (const Collective collective : all_collectives()) {
      const Call call{.collective = collective, .type = Type::bf16, .count = 100, .reproducible = true};
      const Request request{call, layout};
      const SharedAlgorithm algorithm = defaults.decide(request).algorithm;
      EXPECT_TRUE(is_exact(*algorithm, request));
      EXPECT_FALSE(make_plan(*algorithm, request, layout.ranks - 1).lanes.empty());
    }
  }
}

TEST(Collection, PlansStaySmallAmong131072Ranks) {
  const Layout layout = cluster(131072);
  for (const Candidate& candidate : defaults.decide({Call{}, layout}).candidates) {
    for (const Collective collective : candidate.algorithm->collectives) {
      const Call call{.collective = collective};
      if (!obstacle(*candidate.algorithm, {call, layout}).empty()) continue;
      for (const int rank : {0, 70001}) {
        std::size_t steps = 0;
        for (const Lane& lane : make_plan(*candidate.algorithm, {call, layout}, rank).lanes) {
          for (const Loop& loop : lane.loops) steps += loop.steps.size();
        }
        EXPECT_LT(steps, 300) << candidate.algorithm->name << " " << name(collective);
      }
    }
  }
}

TEST(Collection, NamesTakeParameters) {
  EXPECT_EQ(defaults.find("Tree: 4")->name, "tree:4");
  EXPECT_EQ(make_plan(*defaults.find("ring:5"), {Call{}, eight}, 0).lanes.size(), 5);
  EXPECT_EQ(make_plan(*defaults.find("tree:4"), {Call{}, eight}, 0).lanes[0].loops[0].steps[0].sources.size(),
            5);
  EXPECT_EQ(chosen({.algorithm = "hierarchical:ring:2+tree:4"}, eight), "hierarchical:ring:2+tree:4");
}

TEST(Collection, BadNamesAreRefused) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"rnig", "unknown algorithm \"rnig\"; use one of two_shot"},
           {":", "unknown algorithm"},
           {"bruck:2", "bruck takes no parameters"},
           {"tree:", "the arity is \"\"; it must be a whole number from 1 to 1023"},
           {"tree:-4", "the arity is \"-4\""},
           {"tree:4x", "the arity is \"4x\""},
           {"ring:99999999999999999999", "from 1 to 32"},
           {"hierarchical:ring", "it takes two algorithms"},
           {"hierarchical:ring+oak", "unknown algorithm \"oak\""},
           {"hierarchical:ring+hierarchical", "only two levels"}}) {
    EXPECT_THAT(refusal_of([name = text] { defaults.find(name); }), HasSubstr(message));
  }
}

TEST(Collection, NamingAnAlgorithmWhereItDoesNotApplyIsRefused) {
  const auto why = [](const Call& call, const Layout& layout) {
    return refusal_of([&] { chosen(call, layout); });
  };
  EXPECT_THAT(why({.collective = Collective::gather, .algorithm = "tree"}, eight), HasSubstr("it does only"));
  EXPECT_THAT(why({.reproducible = true, .algorithm = "ring"}, eight), HasSubstr("reference's bits"));
  EXPECT_THAT(why({.algorithm = "direct"}, Layout::flat(1025)), HasSubstr("at most 1024 ranks"));
  EXPECT_THAT(why({.algorithm = "hierarchical:one_shot+ring"}, cluster(16)),
              HasSubstr("one_shot can't run inside nodes"));
}

TEST(Collection, UsersAlgorithmsTakeParametersAndServeInHierarchies) {
  Algorithm mine = plain_copy("ring");
  mine.variants = {"2"};
  mine.with_parameters = [](std::string_view text, const AlgorithmCollection&) {
    Algorithm variant = plain_copy("ring");
    variant.estimate_us = [time = parse_parameter(text, "the time", 1, 9)](const Request&) { return time; };
    return variant;
  };
  const AlgorithmCollection collection = CollectionBuilder().add_defaults().add(mine).build();
  EXPECT_EQ(collection.decide({Call{}, eight}).algorithm->name, "my_ring:2");
  EXPECT_FALSE(collection.find("hierarchical:my_ring+tree")->proved);
  EXPECT_THAT(refusal_of([] { defaults.find("my_ring"); }), HasSubstr("unknown"));
}

TEST(Collection, BuilderRefusesIncompleteAndRepeatedAlgorithms) {
  EXPECT_THAT(refusal_of([] { CollectionBuilder().add({.name = "empty"}); }),
              HasSubstr("needs a name, a plan"));
  EXPECT_THAT(refusal_of([] { CollectionBuilder().add_defaults().add(*defaults.find("ring")); }),
              HasSubstr("already has"));
  EXPECT_THAT(refusal_of([] {
                CollectionBuilder().build().decide({Call{}, eight});
              }),
              HasSubstr("has none for it"));
}

TEST(Selector, FallbackIsAskedOnlyWhenTheFirstPasses) {
  const Selector large_only = [](const Request& request, std::span<const Candidate> candidates) {
    return request.call.count > 100 ? always("tree:5")(request, candidates) : std::nullopt;
  };
  const AlgorithmCollection collection =
      CollectionBuilder().add_defaults().selector(large_only).fallback_selector(always("bruck")).build();
  const Decision large = collection.decide({Call{.count = 101}, eight});
  EXPECT_EQ(large.algorithm->name, "tree:5");
  EXPECT_EQ(large.shape.threads, 64);
  EXPECT_EQ(collection.decide({Call{.count = 100}, eight}).algorithm->name, "bruck");
  EXPECT_THAT(refusal_of([&] {
                collection.decide({Call{.count = 101, .reproducible = true}, eight});
              }),
              HasSubstr("the selector chose tree:5"));
}

TEST(Selector, LimitsRuleOutTheCheapest) {
  const Decision decision =
      defaults.decide({Call{.count = 1}, eight, PeerAccess::buffers},
                      [](const Algorithm& it) { return it.name == "one_shot" ? "no room" : ""; });
  EXPECT_EQ(decision.algorithm->name, "direct/packets");
  EXPECT_THAT(explain(decision), testing::ContainsRegex("one_shot +no room"));
}

TEST(Selector, ExplainsANamedAlgorithmToo) {
  EXPECT_THAT(
      explain(defaults.compare({Call{.count = 1, .algorithm = "tree:3"}, eight})),
      AllOf(StartsWith("chose tree:3: the call names it\n"), testing::ContainsRegex("tree:3 +[0-9.]+ us"),
            testing::ContainsRegex("ring +[0-9.]+ us"), testing::ContainsRegex("two_shot +not all ranks")));
}

TEST(CostModel, NoCopiesWinWhereRanksShareMemory) {
  for (const int n : {2, 3, 8, 64}) {
    for (const bool on_host : {false, true}) {
      const Layout layout = on_host ? Layout::flat(n) : one_gpu(n);
      for (const Collective collective : all_collectives()) {
        if (collective == Collective::barrier) continue;
        for (std::size_t count = 1; count < 1 << 29; count *= 16) {
          Call call{.collective = collective, .count = count};
          if (has_counts(collective))
            call.counts.assign(collective == Collective::all_to_all_v ? n * n : n, count);
          EXPECT_EQ(chosen(call, layout, PeerAccess::buffers, on_host),
                    collective == Collective::all_reduce ? "two_shot" : "direct")
              << describe(call) << " on " << n << (on_host ? " host ranks" : " ranks");
        }
      }
    }
  }
}

TEST(CostModel, FollowsSizeAndTopology) {
  const Call small{.count = 16};
  const Call large{.count = 1 << 28};
  EXPECT_EQ(chosen(small, cluster(8), PeerAccess::buffers), "one_shot");
  EXPECT_EQ(chosen(large, cluster(8), PeerAccess::buffers), "two_shot");
  EXPECT_THAT(chosen(large, cluster(8, "dgx-1")), StartsWith("ring"));
  EXPECT_THAT(chosen(large, cluster(64)), AnyOf("ring:paired", StartsWith("hierarchical")));
  EXPECT_EQ(chosen(large, cluster(131072)), "node_tree");
  EXPECT_THAT(chosen(small, cluster(131072)), AnyOf(HasSubstr("tree"), HasSubstr("recursive_doubling")));
  // Halving would cut the data into 1,024 pieces, which each take a turn in every round.
  EXPECT_EQ(chosen({.type = Type::bf16, .count = 1 << 28, .reproducible = true}, cluster(1024)),
            "recursive_doubling");
  EXPECT_EQ(chosen({.count = 1 << 18}, cluster(64, "dgx-1")), "hierarchical");
}

TEST(CostModel, FollowsTheTopologyInAllToAll) {
  const Call small{.collective = Collective::all_to_all, .count = 1};
  const Call large{.collective = Collective::all_to_all, .count = 1 << 20};
  EXPECT_EQ(chosen(small, cluster(1024)), "scattered");
  const auto has_few_blocks = [](const Algorithm& it) { return it.name == "scattered" ? "no room" : ""; };
  EXPECT_EQ(defaults.decide({small, cluster(1024), PeerAccess::messages}, has_few_blocks).algorithm->name,
            "direct");
  EXPECT_EQ(chosen(large, cluster(512)), "scattered");
  EXPECT_EQ(chosen(large, cluster(8), PeerAccess::buffers), "direct");
  EXPECT_EQ(chosen(large, cluster(8, "dgx-1")), "relay");
}

TEST(CostModel, EstimatesFromPlansAreNearTheWrittenOnes) {
  for (const char* name :
       {"ring", "halving_doubling", "recursive_doubling", "pairwise", "tree", "centralized"}) {
    for (const std::size_t count : {1, 1 << 26}) {
      const Call call{.count = count};
      const Layout layout = Layout::flat(32);
      const double ratio =
          estimate_us(plain_copy(name), {call, layout}) / estimate_us(*defaults.find(name), {call, layout});
      EXPECT_THAT(ratio, AllOf(testing::Gt(0.4), testing::Lt(2.5))) << name << " " << count;
    }
  }
}

// Rank 0's two pieces cross over in rank 1's output, and back, so they must be of one length.
PlanSet crossed_broadcast() {
  PlanSet set{.name = "crossed",
              .collective = Collective::broadcast,
              .ranks = 2,
              .placement = Placement::out_of_place};
  for (const int me : {0, 1}) {
    PlanBuilder rank(me, 2);
    rank.split_blocks(2);
    LaneBuilder lane = rank.add_lane();
    lane.copy(input(0).of(0), {output(1)});
    lane.copy(output(1), {output(0)});
    lane.copy(input(1).of(0), {output(1)});
    set.plans.push_back(rank.take());
  }
  return set;
}

TEST(PlanFiles, ApplyOnlyWhereTheyAreProved) {
  const Algorithm algorithm = algorithm_from(parse_plan_text(plan_text(crossed_broadcast()), "crossed.json"));
  EXPECT_TRUE(algorithm.proved && algorithm.even_pieces);
  const Layout two = Layout::flat(2);
  const Call call{.collective = Collective::broadcast, .count = 4};
  const Request fitting{call, two, PeerAccess::buffers, Placement::out_of_place};
  EXPECT_EQ(CollectionBuilder().add(algorithm).build().decide(fitting).algorithm->name, "crossed");
  PlanSet again = crossed_broadcast();
  again.plans = {make_plan(algorithm, fitting, 0), make_plan(algorithm, fitting, 1)};
  EXPECT_EQ(plan_text(again), plan_text(crossed_broadcast()));

  const auto why = [&](const Call& other) {
    return obstacle(algorithm, {other, two, fitting.access, fitting.placement});
  };
  EXPECT_EQ(why({.collective = Collective::broadcast, .count = 3}),
            "it needs a count that is a multiple of 2");
  EXPECT_EQ(why({.collective = Collective::broadcast, .root = 1}), "it is for root 0");
  EXPECT_EQ(why({}), "it does only broadcast");
  EXPECT_EQ(obstacle(algorithm, {call, eight}), "it is for 2 ranks");
  EXPECT_EQ(obstacle(algorithm, {call, two, PeerAccess::buffers}), "it runs only out of place");
  EXPECT_THAT(obstacle(algorithm, {call, two, PeerAccess::scratch, fitting.placement}),
              HasSubstr("inputs and outputs"));
}

TEST(PlanFiles, WrongOnesAreRefused) {
  PlanSet set = crossed_broadcast();
  set.plans[1].lanes[0].loops[0].steps.pop_back();
  EXPECT_THAT(refusal_of([&] { algorithm_from(set); }), StartsWith("plan \"crossed\" is wrong: rank 1"));
}

}  // namespace
}  // namespace lockstep
