#include "workload/traces/trace_placement.h"

#include <algorithm>
#include <numeric>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {
namespace {

constexpr std::size_t largest_tensor_group = 8;

// Or 0, if its ranks are not evenly spaced.
int stride_of(const Group& group) {
  const int stride = group.size() > 1 ? group[1] - group[0] : 1;
  for (std::size_t i = 1; i < group.size(); ++i) {
    if (group[i] - group[i - 1] != stride) return 0;
  }
  return stride;
}

// Megatron's and DeviceMesh's descriptions are such as "TENSOR_MODEL_PARALLEL_GROUP" and "mesh_dp_shard".
Activity role_of(const ProcessGroup& group, int world_size) {
  constexpr std::pair<std::string_view, Activity> roles[] = {
      {"data", Activity::dp},     {"dp", Activity::dp},        {"fsdp", Activity::dp},
      {"shard", Activity::dp},    {"replicate", Activity::dp}, {"tensor", Activity::tp},
      {"tp", Activity::tp},       {"context", Activity::tp},   {"cp", Activity::tp},
      {"pipeline", Activity::pp}, {"pp", Activity::pp},        {"embedding", Activity::pp},
      {"expert", Activity::ep},   {"ep", Activity::ep}};
  for (const auto& [word, role] : roles) {
    for (const std::string_view part : split(group.description, '_')) {
      if (same_name(part, word)) return role;
    }
  }
  const bool is_inner = std::ssize(group.ranks) < world_size && group.ranks.size() <= largest_tensor_group &&
                        stride_of(group.ranks) == 1;
  return is_inner ? Activity::tp : Activity::dp;
}

// The groups of the same shape that fill the cluster, with the place of this one. An uneven group is alone.
std::pair<std::vector<Group>, std::size_t> peers_of(const Group& group, bool is_message, int ranks) {
  const int stride = std::abs(stride_of(group)), size = static_cast<int>(group.size());
  if (stride == 0) return {{group}, 0};
  // Messages go with those of the same stage only.
  const int span = is_message ? ranks : stride * size;
  if (ranks % span != 0 || (!is_message && group[0] % span >= stride)) return {{group}, 0};
  std::vector<Group> groups;
  std::size_t place = 0;
  for (int block = is_message ? group[0] / stride * stride : 0; block < ranks; block += span) {
    for (int first = block; first < block + stride; ++first) {
      Group moved = group;
      for (int& rank : moved) rank += first - group[0];
      if (first == group[0]) place = groups.size();
      if (std::ranges::max(moved) < ranks) groups.push_back(std::move(moved));
    }
  }
  return {std::move(groups), place};
}

}  // namespace

Activity activity_of(const TracedCall& call, const JobTrace& trace) {
  if (call.collective == Collective::send_recv) return Activity::pp;
  return call.collective == Collective::all_to_all ? Activity::ep
                                                   : role_of(trace.groups()[call.group], trace.world_size());
}

TracePlacement::TracePlacement(const JobTrace& trace, const Cluster& cluster, Traffic& traffic)
    : trace_(trace),
      ranks_(cluster.ranks()),
      traffic_(traffic),
      span_(trace.world_size()),
      scales_(trace.groups().size()) {
  const int world = trace.world_size();
  std::vector<int> spans(scales_.size());
  for (const Meeting& meeting : trace.meetings()) {
    const Group& group = trace.groups()[meeting.call.group].ranks;
    if (spans[meeting.call.group] == 0 && activity_of(meeting.call, trace) == Activity::dp &&
        std::ssize(group) < world)
      spans[meeting.call.group] = stride_of(group) * static_cast<int>(group.size());
  }
  if (const int widest_span = spans.empty() ? 0 : std::ranges::max(spans);
      widest_span > 0 && world % widest_span == 0)
    span_ = widest_span;
  new_span_ = static_cast<int>(std::int64_t{span_} * ranks_ / world);
  if (ranks_ == world) return;
  int unit = world / span_;  // The ranks that one more data-parallel replica adds.
  for (std::size_t i = 0; i < scales_.size(); ++i) {
    const ProcessGroup& group = trace.groups()[i];
    const bool is_world = std::ssize(group.ranks) == world && role_of(group, world) == Activity::dp;
    scales_[i] = is_world || spans[i] == span_;
    const int extent = group.ranks.back() - group.ranks[0];
    if (!is_world && extent < span_)
      unit = std::lcm(unit, world / span_ * std::max(stride_of(group.ranks), 1) *
                                (scales_[i] ? 1 : static_cast<int>(group.ranks.size())));
  }
  if (std::ranges::count(scales_, true) == 0)
    refuse(
        "the trace has no data-parallel collective, so its {} ranks can't become {}; leave --nodes out, or "
        "trace two replicas or more",
        world, ranks_);
  if (ranks_ % unit != 0) {
    refuse(
        "the trace's {} ranks can't become {}: only its data parallelism is scaled, which takes a multiple "
        "of {}",
        world, ranks_, unit);
  }
}

Group TracePlacement::group_of(const Meeting& meeting) const {
  const Group& traced = trace_.groups()[meeting.call.group].ranks;
  Group group;
  if (meeting.call.collective == Collective::send_recv) {
    const int own = trace_.ranks()[meeting.members[0].trace].rank;
    const auto next = std::ranges::upper_bound(traced, own);
    group = {rank_of(own), rank_of(meeting.call.peer >= 0 ? meeting.call.peer
                                   : next != traced.end() ? *next
                                                          : *(next - 2))};
    if (!meeting.call.sends) std::swap(group[0], group[1]);
  } else if (scales_[meeting.call.group]) {
    const std::int64_t size = std::ssize(traced) * ranks_ / trace_.world_size();
    for (int i = 0; i < size; ++i) group.push_back(rank_of(traced[0]) + i * stride_of(traced));
  } else {
    for (const int rank : traced) group.push_back(rank_of(rank));
    std::ranges::sort(group);
  }
  group.erase(std::unique(group.begin(), group.end()), group.end());
  return group;
}

// A traced rank stands for those that are not, so its calls wait for the slowest group of their kind.
int TracePlacement::add_route(const Group& group, Pattern::Kind kind, bool is_whole) {
  const auto [groups, place] = peers_of(group, kind == Pattern::Kind::message, ranks_);
  const auto [phase, is_new] = phases_.try_emplace({kind, groups[0]});
  if (is_new) phase->second = traffic_.add_phase({kind}, groups);
  return is_whole ? traffic_.add_route(phase->second, place, 1) : traffic_.add_route(phase->second);
}

int TracePlacement::transfer_of(const Meeting& meeting) {
  using enum Collective;
  const TracedCall& call = meeting.call;
  const bool is_between_pairs =
      call.collective == all_to_all || call.collective == gather || call.collective == scatter;
  const Pattern::Kind kind = call.collective == send_recv ? Pattern::Kind::message
                             : is_between_pairs           ? Pattern::Kind::dispatch
                                                          : Pattern::Kind::ring;
  const bool is_whole = std::ssize(trace_.ranks()) == trace_.world_size() && ranks_ == trace_.world_size();
  const auto [route, is_new] = routes_.try_emplace(
      {call.group, kind, call.collective == send_recv ? meeting.members[0].trace : 0, call.peer, call.sends},
      -1);
  if (is_new) {
    if (const Group group = group_of(meeting); group.size() > 1)
      route->second = add_route(group, kind, is_whole);
  }
  return route->second < 0
             ? -1
             : traffic_.transfer(route->second, activity_of(call, trace_), call.collective, call.bytes);
}

}  // namespace lockstep::workload
