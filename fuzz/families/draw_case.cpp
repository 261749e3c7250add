#include <algorithm>
#include <numeric>

#include "fuzz/families/cases.h"
#include "fuzz/families/draw_call.h"
#include "fuzz/families/draw_machine.h"

namespace lockstep::fuzz {
namespace {

using harness::Case;
using harness::CaseCall;

// Each program leaves most features out and leans on the rest, which finds more than a little of everything
// does. An odds of 0 is never.
struct Biases {
  explicit Biases(Draw& draw)
      : streams(draw.pick({1, 1, 2, 3})),
        communicators(draw.pick({1, 1, 1, 2, 3})),
        repeat_odds(draw.pick({0, 1, 2, 2})),
        group_odds(draw.pick({0, 0, 1, 2})),
        graph_odds(draw.pick({0, 0, 0, 1, 3})),
        same_capture_odds(draw.pick({0, 1, 1, 2})),
        in_stream_odds(draw.pick({0, 1, 2})),
        disagree_odds(draw.one_in(8) ? 2 : 0) {}

  int streams, communicators, repeat_odds, group_odds, graph_odds, same_capture_odds, in_stream_odds,
      disagree_odds;
};

// A capture may hold several groups and lone calls, on several streams.
void draw_manners(Draw& draw, const Biases& biases, Case& drawn) {
  for (std::size_t first = 0, end = 0; first < drawn.calls.size(); first = end) {
    end = std::min(drawn.calls.size(), first + (draw.one_in(biases.group_odds) ? draw.between(2, 4) : 1));
    CaseCall* last = first > 0 ? &drawn.calls[first - 1] : nullptr;
    const bool goes_on = last != nullptr && last->graph_replays > 0 && draw.one_in(biases.same_capture_odds);
    const int replays = goes_on                          ? last->graph_replays
                        : draw.one_in(biases.graph_odds) ? draw.between(1, 3)
                                                         : 0;
    for (std::size_t i = first; i < end; ++i) {
      CaseCall& step = drawn.calls[i];
      if (end - first > 1) step.group = static_cast<int>(first);
      if (replays > 0 && biases.same_capture_odds != 0)
        step.capture = goes_on ? last->capture : static_cast<int>(first);
      step.graph_replays = replays;
      step.in_stream = replays == 0 && draw.one_in(biases.in_stream_odds);
      step.communicator = draw.between(0, biases.communicators - 1);
      step.stream = draw.between(0, biases.streams - 1);
    }
  }
}

void draw_disagreements(Draw& draw, const Biases& biases, Case& drawn) {
  for (CaseCall& step : drawn.calls) {
    if (step.group || step.graph_replays > 0 || step.point_to_point || !draw.one_in(biases.disagree_odds))
      continue;
    const std::vector<std::string> fields = harness::disagreeable_fields(step.call, drawn.ranks);
    if (fields.empty()) continue;
    const bool is_zero = draw.one_in(5);
    step.disagree = {draw.between(0, drawn.ranks - 1), is_zero ? "count" : draw.among(fields), is_zero,
                     draw.one_in(3)};
  }
}

Case draw_any_case(Draw& draw, const Scope& scope, bool portable) {
  Case drawn = draw_machine(draw, scope);
  draw_calls(draw, scope, drawn, portable);
  if (!portable && draw.one_in(16)) {
    drawn.abort_order.resize(draw.between(1, 3));
    std::iota(drawn.abort_order.begin(), drawn.abort_order.end(), 0);
    std::swap(drawn.abort_order[0], drawn.abort_order[draw.below(drawn.abort_order.size())]);
  }
  return drawn;
}

}  // namespace

void draw_calls(Draw& draw, const Scope& scope, Case& drawn, bool portable) {
  Biases biases(draw);
  if (portable && drawn.job &&
      draw.one_in(2)) {  // Groups and their streams are most of the drop-in's own work.
    biases.group_odds = 1;
    biases.streams = biases.in_stream_odds = 2;
  }
  Scope narrowed = scope;
  if (drawn.job && draw.one_in(8)) {  // No rank may finish an all-reduce that ranks disagree on.
    biases.disagree_odds = 1;
    if (scope.filter.collectives.empty() && scope.filter.algorithms.empty())
      narrowed.filter.collectives = {Collective::all_reduce};
  }
  const int calls = drawn.ranks > 8   ? draw.between(1, 2)
                    : draw.one_in(30) ? draw.between(6, 12)
                                      : draw.pick({1, 1, 2, 2, 3, 3, 4, 5});
  // Enough, now and then, to fill the transports' rings and to be reduced in shares.
  const std::size_t budget_bytes =
      drawn.job && draw.one_in(32) ? std::size_t{32 << 10} << draw.below(2) : draw_budget_bytes(draw, scope);
  // Each pass through scratch takes simulated time, and too many would rightly time out.
  if (std::size_t& scratch = drawn.settings.scratch_bytes; drawn.job && scratch > 0)
    scratch = std::max(scratch, budget_bytes / 4);
  CallDrawer drawer(draw, narrowed, drawn, portable);
  for (int i = 0; i < calls; ++i) {
    drawn.calls.push_back(i > 0 && draw.one_in(biases.repeat_odds)
                              ? drawer.like(drawn.calls.back(), budget_bytes)
                              : drawer.fresh(budget_bytes));
  }
  draw_manners(draw, biases, drawn);
  for (int delays = draw.pick({0, 0, 1, 2}); delays > 0; --delays)
    drawn.delays.push_back(
        {draw.between(0, drawn.ranks - 1), draw.between(0, calls - 1), draw.pick({5, 50, 300})});
  if (!portable || drawn.job) draw_disagreements(draw, biases, drawn);
  // Messages that are refused for want of room fail only their own ranks, and other threads would wait for
  // those.
  const auto is_messages = [](const CaseCall& step) { return step.point_to_point; };
  if (drawn.settings.threads > 1 && std::any_of(drawn.calls.begin(), drawn.calls.end(), is_messages))
    drawn.settings.scratch_bytes = std::max<std::size_t>(drawn.settings.scratch_bytes, 512 * drawn.ranks);
}

// Each subject takes its turn to have a case that it can run.
Case draw_case(Draw& draw, const Scope& scope) {
  const Subject subject = draw.among(scope.subjects);
  for (int attempts_left = 200;; --attempts_left) {
    Case drawn = draw_any_case(draw, scope, !is_ours(subject));
    if (attempts_left == 0 || harness::why_unsupported(subject, drawn, scope.options.launched).empty())
      return drawn;
  }
}

}  // namespace lockstep::fuzz
