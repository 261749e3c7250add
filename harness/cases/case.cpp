#include "harness/cases/case.h"

#include <algorithm>
#include <utility>

namespace lockstep::harness {

std::string_view name(Pattern pattern) {
  constexpr const char* names[] = {"random", "ramp", "whole", "hostile", "listed", "constant", "large"};
  return names[static_cast<int>(pattern)];
}

bool can_be_messages(Collective collective) {
  return !reduces(collective) && collective != Collective::barrier;
}

std::vector<std::string> disagreeable_fields(const Call& call, int ranks) {
  const bool fits_any_role = call.collective == Collective::all_reduce ||
                             call.collective == Collective::reduce ||
                             call.collective == Collective::broadcast;
  if (!fits_any_role || ranks < 2 || call.count == 0) return {};
  std::vector<std::string> fields = {"count", "collective", "algorithm"};
  if (call.op != Op::premul_sum) fields.emplace_back("type");
  if (reduces(call.collective)) fields.insert(fields.end(), {"op", "reproducible", "wide_partials"});
  if (has_root(call.collective)) fields.emplace_back("root");
  return fields;
}

bool can_be_registered(const CaseCall& step) {
  const Collective collective = step.call.collective;
  return !has_root(collective) && !has_counts(collective) && collective != Collective::barrier &&
         !step.disagree && step.in_place.values.size() < 2 && step.offset.values.size() < 2 &&
         step.output_offset.values.size() < 2;
}

Call call_by(const CaseCall& step, int rank, int ranks) {
  Call call = step.call;
  if (!step.disagree || (step.disagree->rank == rank) == step.disagree->by_others) return call;
  const std::string& field = step.disagree->field;
  if (field == "count") call.count = step.disagree->is_zero ? 0 : call.count - 1;
  if (field == "collective")
    call.collective =
        call.collective == Collective::broadcast ? Collective::all_reduce : Collective::broadcast;
  if (field == "algorithm") call.algorithm = call.algorithm == "direct" ? "ring" : "direct";
  if (field == "type") call.type = call.type == Type::u8 ? Type::i8 : Type::u8;
  if (field == "op") call.op = call.op == Op::max ? Op::min : Op::max;
  if (field == "reproducible") call.reproducible = !call.reproducible;
  if (field == "wide_partials") call.wide_partials = !call.wide_partials;
  if (field == "root") call.root = (call.root + 1) % ranks;
  return call;
}

std::size_t group_end(const Case& test_case, std::size_t first) {
  const std::optional<int> group = test_case.calls[first].group;
  std::size_t end = first + 1;
  while (group && end < test_case.calls.size() && test_case.calls[end].group == group) ++end;
  return end;
}

std::size_t graph_end(const Case& test_case, std::size_t first) {
  const std::optional<int> capture = test_case.calls[first].capture;
  std::size_t end = group_end(test_case, first);
  while (capture && end < test_case.calls.size() && test_case.calls[end].capture == capture) ++end;
  return end;
}

Case restricted_to(Case test_case, std::span<const int> ranks) {
  const int before = std::exchange(test_case.ranks, static_cast<int>(ranks.size()));
  test_case.job.reset();
  if (test_case.ranks == before && std::ranges::is_sorted(ranks)) return test_case;
  const auto renumber = [&](int& rank) {
    const auto found = std::ranges::find(ranks, rank);
    rank = found != ranks.end() ? static_cast<int>(found - ranks.begin()) : rank % test_case.ranks;
  };
  const auto cut = [&](auto& values) {
    if (std::ssize(values) != before) return;
    const auto all = std::exchange(values, {});
    for (const int rank : ranks) values.push_back(all[rank]);
  };
  for (CaseCall& step : test_case.calls) {
    Call& call = step.call;
    renumber(call.root);
    if (step.disagree) renumber(step.disagree->rank);
    cut(step.inputs);
    for (int rank = 0; rank < std::ssize(step.inputs); ++rank) {
      if (has_counts(call.collective) ||
          step.inputs[rank].size() !=
              buffer_elements(call, test_case.ranks, rank, Side::input) * size_of(call.type))
        step.inputs.clear();
    }
    if (step.pattern == Pattern::listed && step.inputs.empty()) step.pattern = Pattern::random;
    step.expect_crc32.clear();
    cut(step.scalars);
    cut(step.in_place.values);
    cut(step.offset.values);
    cut(step.output_offset.values);
    if (step.before) cut(step.before->colors);
    if (call.collective != Collective::all_to_all_v) {
      cut(call.counts);
      continue;
    }
    const std::vector<std::size_t> matrix = std::exchange(call.counts, {});
    for (const int from : ranks) {
      for (const int to : ranks) call.counts.push_back(matrix[from * before + to]);
    }
  }
  for (Delay& delay : test_case.delays) renumber(delay.rank);
  return test_case;
}

std::vector<int> place_ranks(const Case& test_case) {
  const int ranks = test_case.ranks;
  const int nodes = test_case.topology ? std::min(test_case.topology->nodes(), ranks) : 1;
  const int gpus = test_case.topology            ? test_case.topology->gpus_per_node()
                   : test_case.settings.gpus > 0 ? test_case.settings.gpus
                                                 : 8;
  std::vector<int> placement;
  for (int node = 0; node < nodes; ++node) {
    const int here = ranks / nodes + (node < ranks % nodes ? 1 : 0);
    for (int i = 0; i < here; ++i) placement.push_back(node * gpus + i % gpus);
  }
  return placement;
}

}  // namespace lockstep::harness
