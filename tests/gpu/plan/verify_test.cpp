#include "gpu/plan/sample_plans.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

using enum Collective;
using enum Precision;

Verdict proved(const Call& call, const Plans& plans, const VerifyOptions& options = {}) {
  Verdict verdict = verify(call, plans, options);
  EXPECT_TRUE(verdict.ok) << name(call.collective) << " on " << plans.size() << ": " << problems_of(verdict);
  return verdict;
}

std::string refused(const Call& call, const Plans& plans, const VerifyOptions& options = {}) {
  const Verdict verdict = verify(call, plans, options);
  EXPECT_FALSE(verdict.ok);
  return problems_of(verdict);
}

// The problems of a one-rank plan with two scratch chunks.
std::string refused_alone(Collective collective,
                          const std::function<void(PlanBuilder&, LaneBuilder)>& write) {
  return refused({collective}, plans_of(1, [&](PlanBuilder& builder, LaneBuilder lane, int) {
                   builder.allocate_scratch(2);
                   write(builder, lane);
                 }));
}

std::string refused_steps(Collective collective, const std::vector<Step>& steps) {
  return refused_alone(collective, [&](PlanBuilder&, LaneBuilder lane) {
    for (const Step& step : steps) lane.add(step);
  });
}

Step move(Operands sources, Operands destinations, std::int64_t width = 1) {
  return {Action::move, std::move(sources), std::move(destinations), width};
}
Step finish(Operands sources, Operands destinations) {
  return {Action::finish, std::move(sources), std::move(destinations)};
}

TEST(Verify, ProvesSamplesForManyRankCounts) {
  for (int ranks = 1; ranks <= 35; ++ranks) {
    EXPECT_EQ(proved({all_reduce}, ring_all_reduce(ranks)).reference_tree, ranks <= 2);
    EXPECT_TRUE(
        proved({all_reduce}, direct_all_reduce(ranks)).gives_reference_bits(Type::f16, Op::premul_sum));
    for (const Collective form : {reduce_scatter, reduce_scatter_v})
      proved({form}, staged_reduce_scatter(ranks));
    for (const Collective form : {all_gather, all_gather_v}) proved({form}, ring_all_gather(ranks));
    for (const Collective form : {all_to_all, all_to_all_v}) proved({form}, pairwise_all_to_all(ranks));
    proved({barrier}, dissemination_barrier(ranks));
  }
}

TEST(Verify, HoldsStepsThroughTheSwitchToWhatItCanDo) {
  const auto all_gathers = [](const std::function<void(LaneBuilder, int)>& send) {
    return plans_of(3, [&](PlanBuilder&, LaneBuilder lane, int rank) {
      send(lane, rank);
      lane.repeat(3, [&](const Index& i) { lane.copy(from(i), {output(i)}); });
    });
  };
  proved({all_gather}, all_gathers([](LaneBuilder lane, int) { lane.multicast(input(0), to(0)); }));
  EXPECT_THAT(
      refused({all_gather}, all_gathers([](LaneBuilder lane, int) {
                lane.add({.sources = {input(0)}, .destinations = {to(1), to(0), to(2)}, .multicasts = true});
              })),
      HasSubstr("of every rank, in order"));
  EXPECT_THAT(refused({all_gather}, all_gathers([](LaneBuilder lane, int rank) {
                        lane.multicast(input(0), to(0));
                        lane.copy(input(0), {to(rank)});
                      })),
              HasSubstr("channel 0 both through the switch and without it"));
  const Plans adds_into_wide = plans_of(3, [](PlanBuilder& plan, LaneBuilder lane, int rank) {
    plan.allocate_scratch(1, wide);
    lane.switch_finish(input(rank), {scratch(0, wide)});
  });
  EXPECT_THAT(refused({reduce_scatter}, adds_into_wide), HasSubstr("has a wide destination"));

  const Plans each_adds_all =
      plans_of(3, [](PlanBuilder&, LaneBuilder lane, int) { lane.switch_finish(input(0), {output(0)}); });
  EXPECT_THAT(refused({all_reduce}, each_adds_all, {.placement = Placement::out_of_place}),
              HasSubstr("bits may differ"));
  const Plans each_adds_its_own = plans_of(
      3, [](PlanBuilder&, LaneBuilder lane, int rank) { lane.switch_finish(input(rank), {output(0)}); });
  EXPECT_TRUE(proved({reduce_scatter}, each_adds_its_own).reduces_in_switch);
}

TEST(Verify, ProvesARingOf1024) {
  EXPECT_FALSE(proved({all_reduce}, ring_all_reduce(1024)).needs_even_pieces);
}

TEST(Verify, KnowsEachRootAndShift) {
  const auto pull = [](auto source_of) {
    return plans_of(
        3, [=](PlanBuilder&, LaneBuilder lane, int rank) { lane.copy(source_of(rank), {output(0)}); });
  };
  const Operand all_inputs = input(0).of(Index::counter()).for_each(3);
  const std::vector<std::pair<Collective, Plans>> cases{
      {broadcast, pull([](int) { return input(0).of(1); })},
      {scatter, pull([](int rank) { return input(rank).of(1); })},
      {scatter_v, pull([](int rank) { return input(rank).of(1); })},
      {send_recv, pull([](int rank) { return input(0).of((rank + 2) % 3); })},
      {gather, plans_of(3, [](PlanBuilder&, LaneBuilder lane,
                              int rank) { lane.copy(input(0), {output(rank).of(1)}); })},
      {reduce, plans_of(3, [&](PlanBuilder&, LaneBuilder lane, int rank) {
         if (rank == 1) lane.finish({all_inputs}, {output(0)});
       })}};
  for (const auto& [collective, plans] : cases) {
    proved({.collective = collective, .root = 1, .shift = 1}, plans);
    refused({.collective = collective, .root = 2, .shift = 2}, plans);
  }
}

TEST(Verify, ReportsWhoseMemoryIsTouched) {
  const Verdict ring = proved({all_reduce}, ring_all_reduce(4));
  const Verdict direct = proved({all_reduce}, direct_all_reduce(4));
  const Verdict staged = proved({reduce_scatter}, staged_reduce_scatter(4));
  EXPECT_TRUE(!ring.touches_peer_buffers && !ring.touches_peer_scratch);
  EXPECT_TRUE(direct.touches_peer_buffers && !direct.touches_peer_scratch);
  EXPECT_TRUE(!staged.touches_peer_buffers && staged.touches_peer_scratch);
}

TEST(Verify, ReportsOrderAndRoundingApart) {
  const Verdict all_narrow = proved({all_reduce}, doubling_all_reduce(8, narrow, narrow));
  EXPECT_TRUE(all_narrow.reference_tree && !all_narrow.wide_partials);
  EXPECT_TRUE(all_narrow.gives_reference_bits(Type::f32, Op::sum));
  EXPECT_FALSE(all_narrow.gives_reference_bits(Type::bf16, Op::sum));
  EXPECT_TRUE(all_narrow.gives_reference_bits(Type::bf16, Op::max));

  const Verdict narrow_inputs = proved({all_reduce}, doubling_all_reduce(8, narrow, wide));
  EXPECT_TRUE(narrow_inputs.wide_partials && !narrow_inputs.wide_inputs &&
              !narrow_inputs.same_input_rounding);
  EXPECT_TRUE(narrow_inputs.gives_reference_bits(Type::f16, Op::avg));
  EXPECT_FALSE(narrow_inputs.gives_reference_bits(Type::f16, Op::premul_sum));

  const Call premul{all_reduce, Type::f16, Op::premul_sum};
  EXPECT_THAT(refused(premul, doubling_all_reduce(8, narrow, wide)), HasSubstr("rounds other products"));
  EXPECT_TRUE(
      proved(premul, doubling_all_reduce(8, wide, wide)).gives_reference_bits(premul.type, premul.op));
}

TEST(Verify, RanksMustGetTheSameBits) {
  const Plans rotated = plans_of(3, [](PlanBuilder&, LaneBuilder lane, int rank) {
    lane.finish({input(0).of((Index::counter() + rank) % 3).for_each(3)}, {output(0)});
  });
  EXPECT_THAT(refused({all_reduce}, rotated, {Placement::out_of_place}),
              HasSubstr("rank 1, lane 0, step 0, output chunk 0: is combined in another order"));
  const Verdict lenient = proved({all_reduce}, rotated, {Placement::out_of_place, false});
  EXPECT_FALSE(lenient.gives_same_bits(Type::f32, Op::sum));
  EXPECT_TRUE(lenient.gives_same_bits(Type::i32, Op::sum));

  const Plans one_rounds = plans_of(2, [](PlanBuilder& builder, LaneBuilder lane, int rank) {
    const Precision precision = rank == 0 ? wide : narrow;
    const Operand kept = scratch(builder.allocate_scratch(1, precision), precision);
    lane.reduce({input(0).of(0), input(0).of(1)}, {kept});
    lane.finish({kept}, {output(0)});
  });
  EXPECT_THAT(refused({all_reduce}, one_rounds, {Placement::out_of_place}),
              HasSubstr("rounds other partial results"));
}

TEST(Verify, MixedPiecesNeedAnEvenCount) {
  const Plans plans = plans_of(1, [](PlanBuilder& builder, LaneBuilder lane, int) {
    builder.split_blocks(2);
    lane.copy(input(0), {output(1)});
    lane.copy(output(1), {output(0)});
    lane.copy(input(1), {output(1)});
  });
  EXPECT_TRUE(proved({all_to_all}, plans).needs_even_pieces);
  EXPECT_THAT(refused({all_to_all_v}, plans), HasSubstr("output chunk 1: carries input chunk 0 of rank 0"));
}

TEST(Verify, CountsDecideWhichBlocksMayStandInForOthers) {
  const Plans plans = plans_of(2, [](PlanBuilder&, LaneBuilder lane, int rank) {
    lane.copy(input(0), {output(1 - rank), output(rank)});
    lane.copy(input(0).of(1 - rank), {output(1 - rank)});
  });
  proved({.collective = all_gather_v, .counts = {3, 3}}, plans);
  EXPECT_THAT(refused({.collective = all_gather_v, .counts = {3, 4}}, plans), HasSubstr("length may differ"));
  EXPECT_THAT(refused({all_gather_v}, plans), HasSubstr("length may differ"));
  proved({.collective = all_gather_v, .counts = {0}}, {Plan{}});
}

TEST(Verify, RefusesWrongSums) {
  const auto sum_of = [](const Operands& sources) {
    return refused({reduce}, plans_of(3, [&](PlanBuilder& builder, LaneBuilder lane, int rank) {
                     builder.split_blocks(2);
                     if (rank == 0) lane.finish(sources, {output(0)});
                   }));
  };
  const Operand own = input(0);
  EXPECT_EQ(
      sum_of({own, own.of(2)}),
      "rank 0, lane 0, step 0, output chunk 0: finishes a result that lacks the contribution of rank 1\n");
  EXPECT_THAT(sum_of({own, own.of(1), own.of(1)}), HasSubstr("rank 1 more than once"));
  EXPECT_THAT(sum_of({own, own.of(1), own.of(2), own}), HasSubstr("rank 0 more than once"));
  EXPECT_THAT(sum_of({own, input(1).of(1)}),
              HasSubstr("combines input chunk 0 of rank 0 with input chunk 1 of rank 1"));
  EXPECT_THAT(sum_of({input(1).of(Index::counter()).for_each(3)}), HasSubstr("for input chunk 1, not 0"));
  EXPECT_EQ(sum_of({own, own.of(1), own.of(2)}), "rank 0, output chunk 1: is never written\n");
}

TEST(Verify, RefusesWrongSteps) {
  const Operand in = input(0);
  const Operand out = output(0);
  const auto table = std::make_shared<const std::vector<int>>(1);
  const std::vector<std::tuple<Collective, std::vector<Step>, std::string>> cases{
      {all_reduce, {move({in}, {out})}, "no finish"},
      {all_reduce,
       {finish({in}, {out}), finish({out}, {out})},
       "step 1, output chunk 0: finishes a result that is already"},
      {all_reduce,
       {finish({in}, {scratch(0)}), move({scratch(0), in}, {out})},
       "combines a result that is already"},
      {all_reduce,
       {move({in}, {out}), finish({in}, {out})},
       "in place, reads input that rank 0, lane 0, step 0"},
      {all_reduce, {finish({in}, {out.as(wide)})}, "input or output as wide"},
      {all_reduce, {move({in}, {to(0).as(wide)}), finish({from(0)}, {out})}, "expects a narrow message"},
      {broadcast, {finish({in}, {out})}, "does not reduce"},
      {broadcast, {move({in, in}, {out})}, "several sources"},
      {broadcast, {move({in}, {to(0).as(wide)})}, "uses wide precision"},
      {broadcast, {move({in}, {in})}, "read only"},
      {broadcast,
       {move({scratch(1)}, {out})},
       "scratch chunk 1: reads a chunk that may not have been written"},
      {broadcast, {move({in}, {scratch(2)})}, "scratch chunk 2: is outside its buffer, which has 2"},
      {broadcast, {move({input(-1)}, {out})}, "input chunk -1: is outside"},
      {broadcast, {move({in}, {scratch(0)}, 2)}, "input chunk 1: is outside"},
      {broadcast, {move({in.of(1)}, {out})}, "rank that does not exist"},
      {broadcast, {move({in}, {to(1)})}, "names rank 1"},
      {broadcast, {move({in}, {to(0, -1)})}, "negative channel"},
      {broadcast, {move({}, {out})}, "no source"},
      {broadcast, {move({in}, {out}, 0)}, "width below 1"},
      {broadcast, {move({in.for_each(-1)}, {out})}, "negative fan"},
      {broadcast, {move({input(INT64_MAX)}, {out})}, "may pass 2^61"},
      {broadcast,
       {move({in}, {output(Index::counter().through(table)).for_each(2)})},
       "entry 1 in a table of 1"},
      {broadcast, {move({in}, {to(0), to(0)})}, "twice on one side"},
      {broadcast, {move({in}, {to(0)}), move({from(0)}, {scratch(0)}, 2)}, "of width 2, but"},
      {broadcast, {move({in}, {out, to(0)})}, "connection 0->0 channel 0: its message is never taken"},
      {broadcast, {move({in}, {out}), {Action::signal}}, "its signal is never taken"},
      {broadcast, {move({from(0)}, {out})}, "output chunk 0: deadlock: waits for a message from rank 0"},
      {barrier, {{Action::wait}}, "deadlock: waits for a signal"},
      {barrier, {{Action::signal, {in}}}, "with operands"},
      {barrier, {move({scratch(0)}, {scratch(1)})}, "a barrier has none"},
      {gather_v, {move({in}, {out}, 2)}, "a _v form"}};
  for (const auto& [collective, steps, expected] : cases)
    EXPECT_THAT(refused_steps(collective, steps), HasSubstr(expected));
}

TEST(Verify, RefusesPlansThatDoNotFitTogether) {
  const std::vector<std::pair<std::function<void(Plan&)>, std::string>> cases{
      {[](Plan& plan) { plan.rank = 0; }, "has the plan of rank 0"},
      {[](Plan& plan) { plan.pieces = 0; }, "1 or more"},
      {[](Plan& plan) { plan.depth = 3; }, "but rank 0 has 2 and 2"},
      {[](Plan& plan) { plan.scratch_chunks = -1; }, "negative number"}};
  for (const auto& [change, expected] : cases) {
    Plans plans = ring_all_reduce(2);
    change(plans[1]);
    EXPECT_THAT(refused({all_reduce}, plans), AllOf(HasSubstr("rank 1: "), HasSubstr(expected)));
  }
}

TEST(Verify, DepthBoundsWhatCanBeInFlight) {
  Plans plans = ring_all_reduce(3);
  for (Plan& plan : plans) plan.depth = 1;
  EXPECT_THAT(refused({all_reduce}, plans), HasSubstr("deadlock: waits for room, at depth 1"));
}

TEST(Verify, EachEndBelongsToOneLane) {
  EXPECT_THAT(refused_alone(barrier,
                            [](PlanBuilder& builder, LaneBuilder lane) {
                              lane.signal(0);
                              builder.add_lane().signal(0);
                            }),
              HasSubstr("lane 1, step 0, semaphore 0->0 channel 0: shares this end with rank 0, lane 0"));
}

TEST(Verify, FindsEachKindOfRace) {
  const Step write = move({input(0)}, {scratch(0)});
  const Step read = move({scratch(0)}, {scratch(1)});
  for (const auto& kind : {std::pair{write, read}, {read, write}, {write, write}}) {
    for (const bool ordered : {false, true}) {
      const Plans plans = plans_of(1, [&](PlanBuilder& builder, LaneBuilder lane, int) {
        builder.allocate_scratch(2);
        LaneBuilder other = builder.add_lane();
        lane.copy(input(0), {output(0), scratch(0)});
        if (!ordered) other.after(lane);
        lane.add(kind.first);
        if (ordered) other.after(lane);
        other.add(kind.second);
      });
      EXPECT_EQ(problems_of(verify({broadcast}, plans)),
                ordered ? ""
                        : "rank 0, lane 1, step 1, scratch chunk 0: races with rank 0, lane 0, step 2; no "
                          "message or signal orders them\n");
    }
  }
}

TEST(Verify, LanesCanBeOrderedThroughAnotherRank) {
  const Plans plans = plans_of(2, [](PlanBuilder& builder, LaneBuilder lane, int rank) {
    if (rank == 1) return lane.finish({from(0), input(0)}, {output(0), to(0)});
    lane.copy(input(0), {to(1)});
    builder.add_lane().copy(from(1), {output(0)});
  });
  proved({all_reduce}, plans);
}

TEST(Verify, ARaceMayExistOnlyInPlace) {
  const Plans plans = plans_of(2, [](PlanBuilder& builder, LaneBuilder lane, int rank) {
    lane.copy(input(0), {to(1 - rank)});
    builder.add_lane().finish({input(0), from(1 - rank)}, {output(0)});
  });
  proved({all_reduce}, plans, {Placement::out_of_place});
  EXPECT_THAT(refused({all_reduce}, plans), HasSubstr("input chunk 0: in place, races with"));
}

TEST(Verify, OnlyAnInPlacePlanMayLeaveItsOwnBlockAlone) {
  const Plans plans = plans_of(2, [](PlanBuilder&, LaneBuilder lane, int rank) {
    lane.copy(output(rank), {output(rank).of(1 - rank)});
  });
  proved({all_gather}, plans, {Placement::in_place});
  EXPECT_THAT(refused({all_gather}, plans), HasSubstr("may not have been written"));
  const Plans unscaled =
      plans_of(1, [](PlanBuilder&, LaneBuilder lane, int) { lane.finish({output(0)}, {output(0)}); });
  refused({all_reduce}, unscaled, {Placement::in_place});
}

TEST(Verify, ABarrierMustHearFromEveryRank) {
  Plans plans = dissemination_barrier(20);
  for (Plan& plan : plans) plan.lanes[0].loops[0].steps.resize(8);
  EXPECT_EQ(refused({barrier}, plans), "rank 0: may leave the barrier before rank 1 enters it\n");
}

TEST(Verify, RefusesPlansPastTheLimit) {
  EXPECT_THAT(error_of([] { verify({all_to_all}, pairwise_all_to_all(4), {.size_limit = 120}); }),
              HasSubstr("more than 15 connections"));
  Plans plans = ring_all_reduce(1);
  plans[0].lanes[0].loops[0].count = INT64_MAX;
  EXPECT_THAT(error_of([&] { verify({all_reduce}, plans); }),
              HasSubstr("operands on all ranks; the limit is 33554432"));
  plans[0].pieces = INT64_MAX;
  EXPECT_THAT(error_of([&] { verify({all_reduce}, plans); }), HasSubstr("chunks on all ranks; the limit"));
  EXPECT_THAT(error_of([&] { verify({all_reduce}, Plans{}); }), HasSubstr("plans for 0 ranks"));
  EXPECT_THAT(error_of([&] { verify({.collective = reduce, .root = 1}, plans); }), HasSubstr("root is 1"));
}

}  // namespace
}  // namespace lockstep::test
