#include "fuzz/families/draw_call.h"

#include <algorithm>
#include <utility>

#include "harness/backends/library_session.h"
#include "vocabulary/fail.h"

namespace lockstep::fuzz {

using harness::CaseCall;
using harness::Pattern;

namespace {

PeerAccess access_in_job(const harness::CaseJob& job) {
  const bool is_near = job.machines() == 1 && job.transport.empty() && job.are_gpus_linked;
  return is_near ? PeerAccess::scratch : PeerAccess::messages;
}

}  // namespace

Collective draw_collective(Draw& draw, const Scope& scope) {
  if (!scope.filter.collectives.empty()) return draw.among(scope.filter.collectives);
  if (!scope.filter.algorithms.empty())
    return draw.among(scope.options.algorithms().find(draw.among(scope.filter.algorithms))->collectives);
  if (scope.filter.ops.empty() && !draw.one_in(3)) return draw.among(all_collectives());
  return draw.one_in(4) ? draw.pick({Collective::reduce, Collective::reduce_scatter})
                        : Collective::all_reduce;
}

std::size_t draw_budget_bytes(Draw& draw, const Scope& scope) {
  const bool is_slow =
      std::any_of(scope.subjects.begin(), scope.subjects.end(), [](Subject it) { return is_emulated(it); });
  const std::size_t usual = std::size_t{1024} << draw.below(is_slow ? 4 : 10);
  return draw.one_in(40) ? 16 * usual : usual;
}

CallDrawer::CallDrawer(Draw& draw, const Scope& scope, const harness::Case& machine, bool portable)
    : draw_(draw),
      scope_(scope),
      machine_(machine),
      ranks_(machine.ranks),
      portable_(portable),
      layout_(harness::layout_of(machine)),
      access_(machine.job ? access_in_job(*machine.job) : harness::emulated_access(machine)) {}

void CallDrawer::draw_signature(Call& call, Collective collective) {
  call = {.collective = collective};
  if (has_root(collective)) call.root = draw_.between(0, ranks_ - 1);
  if (collective == Collective::send_recv) call.shift = draw_.between(-ranks_, 2 * ranks_);
  if (collective == Collective::barrier) return;
  call.type = draw_.among(scope_.filter.types, all_types());
  if (!reduces(collective)) return;
  call.reproducible = !portable_ && draw_.one_in(4);
  // Sums of floats show the order of adding, which most other reductions hide.
  const bool is_float_sum = scope_.filter.types.empty() && scope_.filter.ops.empty() && draw_.one_in(3);
  if (is_float_sum) call.type = draw_.pick({Type::f32, Type::f32, Type::f64, Type::f16, Type::bf16});
  call.wide_partials = (call.type == Type::f16 || call.type == Type::bf16) && draw_.one_in(3);
  for (int attempt = 0; attempt < 1000; ++attempt) {
    call.op =
        is_float_sum ? draw_.pick({Op::sum, Op::sum, Op::avg}) : draw_.among(scope_.filter.ops, all_ops());
    if (supports(call.type, call.op)) return;
    if (!scope_.filter.ops.empty()) call.type = draw_.among(scope_.filter.types, all_types());
  }
  refuse("--op and --type leave no call: {} has no {}", name(call.type), name(call.op));
}

// On or beside a size at which some code changes its ways.
std::size_t CallDrawer::draw_count(const Call& call, std::size_t most) {
  if (!scope_.filter.counts.empty()) return draw_.among(scope_.filter.counts);
  if (draw_.one_in(6)) return draw_.below(ranks_ + 2);
  if (draw_.one_in(4)) return draw_.below(most + 1);
  const std::size_t ranks = ranks_;
  const std::size_t scratch = machine_.settings.scratch_bytes;
  const std::size_t packet_bytes = scratch / 4 / (64 * ranks) * 16;     // One pass through the packet area.
  const std::size_t power_of_two = std::size_t{16} << draw_.below(17);  // Packs, lines, sweeps and tiles.
  const std::size_t bytes = draw_.pick<std::size_t>(
      {16, 128, power_of_two, power_of_two, packet_bytes, scratch * 3 / 4, scratch / 8});
  std::size_t edge = bytes * draw_.pick<std::size_t>({1, 1, 2, 3, ranks, ranks}) / size_of(call.type);
  while (edge > most) edge /= 2;
  return std::max<std::size_t>(edge + draw_.below(3), 2) - 1;
}

void CallDrawer::draw_counts(Call& call, std::size_t budget_bytes) {
  if (call.collective == Collective::barrier) return;
  const bool is_ragged = has_counts(call.collective);
  const std::size_t blocks = std::max(block_count(call, ranks_, call.root, Side::input),
                                      block_count(call, ranks_, call.root, Side::output));
  const std::size_t copies = blocks > 1 && has_root(call.collective) ? ranks_ : ranks_ * blocks;
  const std::size_t most = std::max<std::size_t>(budget_bytes / copies / size_of(call.type), 4);
  if (!is_ragged) {
    call.count = draw_count(call, most);
    return;
  }
  call.counts.resize(call.collective == Collective::all_to_all_v ? blocks * blocks : blocks);
  const int empty_odds = draw_.pick({0, 2, 5});
  for (std::size_t& count : call.counts) count = draw_.one_in(empty_odds) ? 0 : draw_count(call, most);
}

void CallDrawer::draw_buffers(CaseCall& step) {
  const Call& call = step.call;
  step = {call};
  if (call.collective == Collective::barrier) return;
  step.pattern = draw_.pick(
      {Pattern::random, Pattern::random, Pattern::hostile, Pattern::hostile, Pattern::whole, Pattern::large});
  step.device_scalars = call.op == Op::premul_sum && draw_.one_in(2);
  step.unused_buffers = has_root(call.collective) && draw_.one_in(3);
  const int placed_alone = portable_ ? 1 : ranks_;
  for (int left = allows_in_place(call.collective) ? draw_.pick({0, 0, 1, placed_alone}) : 0; left > 0;
       --left)
    step.in_place.values.push_back(!draw_.one_in(4));
  const auto draw_offsets = [&](std::vector<std::size_t>& offsets, int how_many) {
    offsets.resize(how_many);
    for (std::size_t& offset : offsets) offset = draw_.below(16 / size_of(call.type) + 1);
  };
  draw_offsets(step.offset.values, draw_.pick({0, 0, 0, 1, ranks_}));
  draw_offsets(step.output_offset.values, draw_.one_in(8) ? draw_.pick({1, ranks_}) : 0);
}

std::string CallDrawer::draw_algorithm_name(Collective collective) {
  std::vector<const Algorithm*> able;
  for (const SharedAlgorithm& algorithm : scope_.options.algorithms().algorithms()) {
    if (std::count(algorithm->collectives.begin(), algorithm->collectives.end(), collective) == 0) continue;
    const bool has_own_code =
        algorithm->native || algorithm->protocol == Protocol::packets || algorithm->name == "nvls";
    able.insert(able.end(), has_own_code ? 4 : 1, algorithm.get());
  }
  const Algorithm& algorithm = *draw_.among(able);
  if (!algorithm.with_parameters || draw_.one_in(2)) return algorithm.name;
  if (algorithm.name != "hierarchical") return fmt::format("{}:{}", algorithm.name, draw_.between(1, 4));
  const std::string inside = draw_.among(scope_.options.algorithms().algorithms())->name;
  return fmt::format("hierarchical:{}+{}", inside, draw_.among(able)->name);
}

bool CallDrawer::applies(const CaseCall& step) const {
  try {
    const SharedAlgorithm algorithm = scope_.options.algorithms().find(step.call.algorithm);
    const Placement placement = step.in_place.values.empty() ? Placement::out_of_place : Placement::any;
    return obstacle(*algorithm, {step.call, layout_, access_, placement}).empty();
  } catch (const Error&) {
    return false;  // Parameters that the algorithm does not take.
  }
}

void CallDrawer::draw_algorithm(CaseCall& step) {
  const std::vector<std::string>& listed = scope_.filter.algorithms;
  std::string& algorithm = step.call.algorithm;
  algorithm.clear();
  step.point_to_point = listed.empty() && harness::can_be_messages(step.call.collective) && draw_.one_in(5);
  if (portable_ || step.point_to_point || (listed.empty() && draw_.one_in(machine_.job ? 2 : 5))) return;
  for (int attempt = 0; attempt < 8; ++attempt) {
    algorithm = listed.empty() ? draw_algorithm_name(step.call.collective) : draw_.among(listed);
    if (listed.empty() && draw_.one_in(3)) algorithm += draw_.one_in(8) ? "/simple" : "/packets";
    if (applies(step)) return;
  }
  algorithm.clear();
}

CaseCall CallDrawer::fresh(std::size_t budget_bytes) {
  CaseCall step;
  for (int attempt = 0; attempt < 64; ++attempt) {
    draw_signature(step.call, draw_collective(draw_, scope_));
    draw_counts(step.call, budget_bytes);
    draw_buffers(step);
    draw_algorithm(step);
    if (scope_.filter.algorithms.empty() || !step.call.algorithm.empty()) return step;
  }
  step.call.algorithm = draw_.among(scope_.filter.algorithms);  // The library will say why not.
  return step;
}

CaseCall CallDrawer::like(CaseCall step, std::size_t budget_bytes) {
  const CaseCall original = step;
  Call& call = step.call;
  Call other;
  draw_signature(other, call.collective);
  const std::uint64_t change = draw_.below(8);
  if (change == 0) draw_counts(call, budget_bytes);
  if (change == 1) std::tie(call.root, call.shift) = std::pair(other.root, other.shift);
  if (change == 2 && supports(call.type, other.op)) call.op = other.op;
  if (change == 3 && supports(other.type, call.op) && size_of(other.type) <= 2 * size_of(call.type))
    call.type = other.type;
  if (change == 4) call.reproducible = other.reproducible;
  if (change == 5) draw_algorithm(step);
  if (change == 6 && reduces(call.collective)) call.wide_partials = !call.wide_partials;
  step.device_scalars = step.device_scalars && call.op == Op::premul_sum;
  const bool keeps_to_the_list = scope_.filter.algorithms.empty() && call.algorithm.empty();
  return keeps_to_the_list || (!call.algorithm.empty() && applies(step)) ? step : original;
}

}  // namespace lockstep::fuzz
