#include <rapidcheck/shrink/Shrink.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "fuzz/families/cases.h"

namespace lockstep::fuzz {
namespace {

using harness::Case;
using harness::CaseCall;

// A smaller case has another schedule and other values, so it may need a few seeds to fail again.
constexpr std::uint64_t other_seeds = 6;

template <class Visit>
void each_lower(std::size_t value, std::size_t least, const Visit& visit) {
  if (value <= least) return;
  rc::Seq<std::size_t> lower = rc::shrink::towards(value, least);
  while (const rc::Maybe<std::size_t> next = lower.next()) visit(*next);
}

// The calls keep their inputs, which by default follow from their positions.
Case with_calls(const Case& whole, const std::vector<int>& kept) {
  Case result = whole;
  result.calls.clear();
  result.delays.clear();
  for (const int index : kept) {
    const int position = static_cast<int>(result.calls.size());
    CaseCall& step = result.calls.emplace_back(whole.calls[index]);
    if (!step.seed && index != position) step.seed = index;
    for (const harness::Delay& delay : whole.delays) {
      if (delay.call == index) result.delays.push_back({delay.rank, position, delay.duration_us});
    }
  }
  if (result.job) renumber_calls(*result.job, kept);
  return result;
}

Case with_ranks(const Case& whole, int first, int ranks, int but = -1) {
  std::vector<int> kept(ranks);
  std::iota(kept.begin(), kept.end(), first);
  std::erase(kept, but);
  return with_some_ranks(whole, kept);
}

class CaseShrinker {
 public:
  explicit CaseShrinker(const Case& whole) : whole_(whole) {}

  std::vector<Case> run() {
    smaller_ = with_fewer_faults(whole_);
    if (whole_.settings.threads > 1) edit([](Case& it) { it.settings.threads = 1; });
    drop_calls_and_ranks();
    const std::size_t bold = smaller_.size();
    std::ranges::move(with_a_simpler_job(whole_), std::back_inserter(smaller_));
    simplify_machine();
    for (std::size_t i = 0; i < whole_.calls.size(); ++i) simplify_call(i);
    // Before the counts, since long buffers are what makes a rare value turn up under any seed.
    for (std::uint64_t seed = 1; seed <= other_seeds; ++seed) {
      for (std::size_t i = 0; i < bold; ++i) smaller_.emplace_back(Case(smaller_[i])).seed = seed;
    }
    for (std::size_t i = 0; i < whole_.calls.size(); ++i) shorten_call(i);
    if (whole_.seed > 1) edit([](Case& it) { it.seed = 1; });
    return std::move(smaller_);
  }

 private:
  void edit(const std::function<void(Case&)>& change) { change(smaller_.emplace_back(whole_)); }
  CaseCall& edited_call(std::size_t index) { return smaller_.emplace_back(whole_).calls[index]; }

  void drop_calls_and_ranks() {
    std::vector<int> all(whole_.calls.size());
    std::iota(all.begin(), all.end(), 0);
    rc::Seq<std::vector<int>> subsets = rc::shrink::removeChunks(all);
    while (const rc::Maybe<std::vector<int>> kept = subsets.next()) {
      if (!kept->empty()) smaller_.push_back(with_calls(whole_, *kept));
    }
    for (int ranks = 1; ranks < whole_.ranks; ranks += 1 + ranks / 16) {
      smaller_.push_back(with_ranks(whole_, 0, ranks));
      smaller_.push_back(with_ranks(whole_, whole_.ranks - ranks, ranks));
    }
    for (int but = 1; whole_.job && but < std::min(whole_.ranks - 1, 16); ++but)
      smaller_.push_back(with_ranks(whole_, 0, whole_.ranks, but));
  }

  void simplify_machine() {
    const harness::CaseSettings usual;
    if (whole_.topology) {
      edit([](Case& it) { it.topology.reset(); });
      // A node for each rank is the simplest way to keep ranks from reaching each other.
      if (whole_.topology->name() != "dgx-h100" || whole_.topology->nodes() > whole_.ranks)
        edit([](Case& it) { it.topology = Topology::preset("dgx-h100", {.nodes = it.ranks}); });
    }
    edit([](Case& it) { it.settings = {.timeout_ms = it.settings.timeout_ms}; });
    edit([](Case& it) { it.delays.clear(); });
    edit([](Case& it) { it.abort_order.clear(); });
    if (whole_.abort_order.size() > 1) edit([](Case& it) { it.abort_order.pop_back(); });
    if (whole_.delays.size() > 1) edit([](Case& it) { it.delays.pop_back(); });
    edit([](Case& it) { it.settings.own_scratch = false; });
    edit([](Case& it) { it.settings.max_blocks = 0; });
    edit([](Case& it) { it.settings.multicast.reset(); });
    edit([](Case& it) { it.settings.scratch_bytes = 0; });
    edit([](Case& it) { it.settings.first_epoch = 0; });
    edit([](Case& it) { it.settings.gpus = 0; });
    edit([](Case& it) { it.settings.launch = {}; });
    edit([](Case& it) { it.settings.device = {}; });
    edit([&](Case& it) { it.settings.guards = usual.guards; });
    edit([](Case& it) {
      for (CaseCall& step : it.calls) step.graph_replays = 0, step.capture.reset();
    });
  }

  void simplify_call(std::size_t i) {
    const CaseCall& step = whole_.calls[i];
    const Call& call = step.call;
    edited_call(i) = {.call = call, .before = step.before};
    edited_call(i).group.reset();
    edited_call(i).capture.reset();
    each_lower(step.graph_replays, 0,
               [&](std::size_t replays) { edited_call(i).graph_replays = static_cast<int>(replays); });
    edited_call(i).communicator = 0;
    edited_call(i).stream = 0;
    edited_call(i).in_stream = false;
    edited_call(i).disagree.reset();
    edited_call(i).point_to_point = false;
    edited_call(i).in_place = {};
    if (step.in_place.values.size() > 1) edited_call(i).in_place = {{true}};
    edited_call(i).offset = {};
    if (step.offset.values.size() > 1 || step.offset[0] > 1) edited_call(i).offset = {{1}};
    edited_call(i).output_offset = {};
    edited_call(i).unused_buffers = false;
    edited_call(i).device_scalars = false;
    edited_call(i).pattern = harness::Pattern::random;
    edited_call(i).seed.reset();
    edited_call(i).first_index = 0;
    edited_call(i).call.algorithm = call.algorithm.substr(0, call.algorithm.find(':'));
    edited_call(i).call.algorithm.clear();
    edited_call(i).call.reproducible = false;
    edited_call(i).call.wide_partials = false;
    edited_call(i).call.root = 0;
    edited_call(i).call.shift = 1;
    edited_call(i).call.op = Op::sum;
    if (call.type != Type::f32) edited_call(i).call.type = Type::f32;
    if (!has_counts(call.collective)) return;
    Call& regular = edited_call(i).call;
    regular.count = largest_block(call);
    regular.collective = regular_form(call.collective);
  }

  void shorten_call(std::size_t i) {
    const Call& call = whole_.calls[i].call;
    each_lower(call.count, 0, [&](std::size_t count) { edited_call(i).call.count = count; });
    if (call.counts.empty()) return;
    each_lower(largest_block(call), 0, [&](std::size_t most) {
      for (std::size_t& count : edited_call(i).call.counts) count = std::min(count, most);
    });
    for (std::size_t at = 0; at < call.counts.size() && call.counts.size() <= 16; ++at)
      edited_call(i).call.counts[at] = 0;
  }

  const Case& whole_;
  std::vector<Case> smaller_;
};

}  // namespace

std::vector<Case> smaller_cases(const Case& test_case) { return CaseShrinker(test_case).run(); }

std::vector<Json> smaller_case_files(const JsonField& test_case) {
  std::vector<Json> files;
  for (const Case& smaller : smaller_cases(harness::case_from_json(test_case)))
    files.push_back(case_to_json(smaller));
  return files;
}

}  // namespace lockstep::fuzz
