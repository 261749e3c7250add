#include "lockstep/verify.h"

#include <bit>
#include <numeric>
#include <set>

#include "plan/plan_shape.h"
#include "plan/symbolic_memory.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

constexpr std::int64_t largest_size_limit = std::int64_t{1} << 28;  // Chunks and trees have 30-bit numbers.
constexpr std::int64_t tree_work_factor = 8;                        // Times the size limit.

// Which of three properties, of order and of rounding, a type and operator need.
bool keeps_bits(Type type, Op op, bool tree, bool partials, bool inputs) {
  if (!depends_on_order(type, op)) return true;
  if (wide_size_of(type) == size_of(type)) return tree;
  return tree && partials && (inputs || op != Op::premul_sum);
}

// A plan that is right when no two counts are equal is right for all counts.
std::vector<std::size_t> distinct_counts(Collective collective, std::size_t ranks) {
  std::vector<std::size_t> counts(collective == Collective::all_to_all_v ? ranks * ranks : ranks);
  std::iota(counts.begin(), counts.end(), 1);
  return counts;
}

Place shifted(Place place, std::int64_t offset) {
  place.index += offset;
  return place;
}

// One symbolic run of a plan, and the checks on what it leaves.
class Proof {
 public:
  // The plans must have passed check_shape.
  Proof(const Call& call, std::span<const Plan> plans, const VerifyOptions& options)
      : call_(call),
        ranks_(static_cast<int>(plans.size())),
        options_(options),
        reduces_(reduces(call.collective)),
        map_(call, plans),
        schedule_(plans, options.size_limit, options.step_numbers),
        expressions_(ranks_, options.size_limit * tree_work_factor),
        memory_(map_, schedule_, expressions_, options.placement, reduces_) {}

  // Throws a Refusal for a wrong plan.
  Verdict run() {
    schedule_.run([this](const Turn& turn) {
      for (std::int64_t offset = 0; offset < turn.step.width; ++offset) move(turn, offset);
    });
    check_races();
    if (call_.collective == Collective::barrier) check_barrier();
    check_outputs();
    verdict_.ok = true;
    return verdict_;
  }

 private:
  void move(const Turn& turn, std::int64_t offset) {
    const UnrolledStep& step = turn.step;
    values_.clear();
    for (std::size_t i = 0; i < step.sources.size(); ++i) {
      values_.push_back(turn.sources[i] ? Value{turn.sources[i]->pop()}
                                        : memory_.read(turn.event, shifted(step.sources[i], offset)));
      note_owner(turn.event, step.sources[i]);
    }
    Value value = combine(turn, offset, values_);
    if (step.reduces_in_switch && ranks_ > 1) note_switch_sum(turn, offset, value);
    if (step.action == Action::finish) value = finish(turn, offset, value);
    for (std::size_t i = 0; i < step.destinations.size(); ++i) {
      const Place& place = step.destinations[i];
      const Value stored = reduces_ && place.precision == Precision::narrow ? value.stored_narrow() : value;
      if (turn.destinations[i]) {
        turn.destinations[i]->push(stored.bits);
      } else {
        memory_.write(turn.event, shifted(place, offset), stored, shifted(step.sources[0], offset));
      }
      note_owner(turn.event, place);
    }
    check_lengths(turn, offset, value);
  }

  // A switch need not add in the same order twice.
  void note_switch_sum(const Turn& turn, std::int64_t offset, Value sum) {
    verdict_.reduces_in_switch = true;
    if (switch_sums_.insert(expressions_[sum].chunk).second || call_.collective != Collective::all_reduce)
      return;
    verdict_.same_tree = false;
    if (options_.require_same_bits)
      refuse_move(turn, offset,
                  "has the switch add " + describe_data(sum) + " again, so the ranks' bits may differ");
  }

  void note_owner(Event event, const Place& place) {
    if (place.space == Space::connection || place.rank == schedule_.rank_of(event)) return;
    (place.space == Space::scratch ? verdict_.touches_peer_scratch : verdict_.touches_peer_buffers) = true;
  }

  Place origin_of(Value value) const {
    return {Space::input, Precision::narrow, expressions_[value].least_rank, expressions_[value].chunk};
  }

  std::string describe_data(Value value) const { return describe_chunk(origin_of(value), -1); }

  // Each input or output operand must be as long as the data, whatever the count.
  void check_lengths(const Turn& turn, std::int64_t offset, Value value) {
    const Place data = origin_of(value);
    for (const auto* places : {&turn.step.sources, &turn.step.destinations}) {
      for (const Place& first : *places) {
        if (first.space != Space::input && first.space != Space::output) continue;
        const Place place = shifted(first, offset);
        if (map_.piece(place) == map_.piece(data) && map_.block_length(place) == map_.block_length(data))
          continue;
        if (has_counts(call_.collective))
          memory_.reject(turn.event, place, "carries " + describe_data(value) + ", whose length may differ");
        verdict_.needs_even_pieces = true;
      }
    }
  }

  Value combine(const Turn& turn, std::int64_t offset, std::span<const Value> values) {
    if (values.size() == 1) return values[0];
    if (!reduces_) refuse_move(turn, offset, "has several sources, but the collective does not reduce");
    const std::size_t half = std::bit_floor(values.size() - 1);
    const Value left = combine(turn, offset, values.first(half));
    const Value right = combine(turn, offset, values.subspan(half));
    if (left.finished() || right.finished())
      refuse_move(turn, offset, "combines a result that is already finished");
    if (expressions_[left].chunk != expressions_[right].chunk)
      refuse_move(turn, offset, "combines " + describe_data(left) + " with " + describe_data(right));
    const Value sum = expressions_.combine(left, right);
    if (expressions_[sum].leaves > ranks_)
      refuse_move(turn, offset, "its result " + expressions_.incompleteness(sum));
    return sum;
  }

  Value finish(const Turn& turn, std::int64_t offset, Value value) {
    if (value.finished()) refuse_move(turn, offset, "finishes a result that is already finished");
    const std::string fault = expressions_.incompleteness(value);
    if (!fault.empty()) refuse_move(turn, offset, "finishes a result that " + fault);
    return value.finish();
  }

  [[noreturn]] void refuse_move(const Turn& turn, std::int64_t offset, const std::string& cause) const {
    for (const auto* places : {&turn.step.destinations, &turn.step.sources}) {
      for (const Place& place : *places) {
        if (place.space != Space::connection) memory_.reject(turn.event, shifted(place, offset), cause);
      }
    }
    schedule_.reject(turn.event, "a message with " + describe_data(values_[0]), cause);
  }

  void check_races() {
    std::vector<Problem> problems;
    for (const Conflict& conflict : schedule_.ordering().races(options_.size_limit)) {
      if (problems.size() < max_problems) problems.push_back(memory_.race(conflict));
    }
    if (!problems.empty()) throw Refusal(std::move(problems));
  }

  void check_barrier() {
    if (const auto pair = schedule_.ordering().early_leaver(ranks_, options_.size_limit)) {
      throw Refusal({.rank = pair->first,
                     .cause = fmt::format("may leave the barrier before rank {} enters it", pair->second)});
    }
  }

  void check_outputs() {
    std::vector<Problem> problems;
    for (int rank = 0; rank < ranks_; ++rank) {
      for (Place place{Space::output, Precision::narrow, rank, 0};
           map_.holds(place) && problems.size() < max_problems; ++place.index) {
        if (map_.block_length(place) == 0) continue;
        std::string fault = output_fault(place);
        if (fault.empty() && problems.empty()) fault = disagreement(place);
        if (fault.empty()) continue;
        const Event write = memory_.last_write(place);
        problems.push_back(write.exists()
                               ? memory_.problem(write, place, fault)
                               : Problem{.rank = rank, .chunk = describe_chunk(place, rank), .cause = fault});
      }
    }
    if (!problems.empty()) throw Refusal(std::move(problems));
  }

  std::string output_fault(const Place& place) {
    const Value value = memory_.value(place);
    if (!value.defined()) return "is never written";
    const Place wanted = map_.origin(place);
    const Place held = origin_of(value);
    if (!reduces_) {
      if (held.rank == wanted.rank && held.index == wanted.index) return "";
      return fmt::format("ends with {}, not {}", describe_chunk(held, -1), describe_chunk(wanted, -1));
    }
    if (held.index != wanted.index)
      return fmt::format("ends with a result for input chunk {}, not {}", held.index, wanted.index);
    if (!value.finished()) {
      const std::string fault = expressions_.incompleteness(value);
      return "ends with a result that " + (fault.empty() ? "has passed through no finish" : fault);
    }
    verdict_.reference_tree &= expressions_[value].in_order;
    verdict_.wide_partials &= !expressions_.rounds_partials(value);
    verdict_.wide_inputs &= !expressions_.rounds_inputs(value);
    return "";
  }

  // Only an all_reduce gives one result to several ranks.
  std::string disagreement(const Place& place) {
    if (call_.collective != Collective::all_reduce) return "";
    const Place first{Space::output, Precision::narrow, 0, place.index};
    const auto differences = expressions_.compare(memory_.value(first), memory_.value(place));
    verdict_.same_tree &= !differences.tree;
    verdict_.same_partial_rounding &= !differences.partial_rounding;
    verdict_.same_input_rounding &= !differences.input_rounding;
    if (!options_.require_same_bits) return "";
    if (differences.tree) return "is combined in another order than rank 0's, so its bits may differ";
    if (differences.partial_rounding)
      return "rounds other partial results than rank 0's, so its bits may differ";
    if (differences.input_rounding && !verdict_.gives_same_bits(call_.type, call_.op)) {
      return "rounds other products of premul_sum than rank 0's, so its bits may differ";
    }
    return "";
  }

  const Call& call_;
  int ranks_;
  VerifyOptions options_;
  bool reduces_;
  ChunkMap map_;
  Schedule schedule_;
  Expressions expressions_;
  SymbolicMemory memory_;
  std::vector<Value> values_;
  std::set<std::uint32_t> switch_sums_;  // By input chunk.
  Verdict verdict_;
};

}  // namespace

std::string Problem::text() const {
  std::string place = fmt::format("rank {}", rank);
  if (lane) place += fmt::format(", lane {}", *lane);
  if (step) place += fmt::format(", step {}", *step);
  if (!chunk.empty()) place += ", " + chunk;
  return place + ": " + cause;
}

bool Verdict::gives_reference_bits(Type type, Op op) const {
  if (!is_float(type) && op == Op::avg) return wide_partials;
  return keeps_bits(type, op, reference_tree, wide_partials, wide_inputs);
}

bool Verdict::gives_same_bits(Type type, Op op) const {
  return keeps_bits(type, op, same_tree, same_partial_rounding, same_input_rounding);
}

Verdict verify(const Call& call, std::span<const Plan> plans, const VerifyOptions& options) {
  if (plans.empty() || plans.size() > max_ranks) {
    refuse("there are plans for {} ranks; there must be from 1 to {}", plans.size(), max_ranks);
  }
  if (options.size_limit < 1 || options.size_limit > largest_size_limit) {
    refuse("size_limit is {}; it must be from 1 to {}", options.size_limit, largest_size_limit);
  }
  const bool any_counts = has_counts(call.collective) && call.counts.empty();
  Call proved = call;
  if (any_counts) proved.collective = regular_form(call.collective);
  validate(proved, static_cast<int>(plans.size()));
  proved.collective = call.collective;
  if (options.placement == Placement::in_place && !allows_in_place(call.collective)) {
    refuse("{} cannot run in place", name(call.collective));
  }
  try {
    check_shape(proved, plans, options.size_limit);
    if (any_counts) proved.counts = distinct_counts(call.collective, plans.size());
    return Proof(proved, plans, options).run();
  } catch (Refusal& refusal) {
    return {.problems = std::move(refusal.problems)};
  }
}

}  // namespace lockstep
