// Halving and doubling: ranks 1, 2, 4, ... apart swap halves of what they hold and reduce them, and the same
// steps backwards gather the result. Each way takes log n steps and sends the data once, most of it between
// near ranks. The order is the reference's for any n, and in reproducible mode partial results are wide. Best
// for middling sizes on many ranks.
//
// The ranks form teams whose sizes are the binary digits of n, as the reference's tree does. Each team halves
// by itself and hands its sums to the next larger one, so n = 2^k + 1 sends up to twice as much.
#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "algorithms/parts/ranges.h"

namespace lockstep::algorithms {
namespace {

// The low bits of `number` backwards, as many as count to `parts`.
int reversed(int number, int parts) {
  int result = 0;
  for (int bit = 1; bit < parts; bit *= 2) result = 2 * result + ((number & bit) != 0 ? 1 : 0);
  return result;
}

class Halving {
 public:
  Halving(const Call& call, PlanBuilder& rank)
      : call_(call),
        rank_(rank),
        lane_(call, rank),
        me_(rank.rank()),
        holders_(power_below(rank.ranks())),
        partial_(call.reproducible && reduces(call.collective) ? Precision::wide : partial_precision(call)) {
    if (is_one_block(call.collective)) rank.split_blocks(holders_);
    all_ = {0, is_one_block(call.collective) ? holders_ : rank.ranks()};
    for (size_ = holders_; me_ >= first_ + size_; size_ = power_below(rank.ranks() - first_)) {
      larger_team_ = first_;
      first_ += size_;
    }
    seat_ = me_ - first_;
  }

  void plan() {
    const Row out{output(0)};
    switch (regular_form(call_.collective)) {
      case Collective::all_reduce:
        halve(out);
        return double_up();
      case Collective::reduce_scatter: {
        const Row sums = Row::in_scratch(rank_, is_holder() ? share(seat_, size_) : Range{});
        halve(sums);
        return hand_out_blocks(sums);
      }
      case Collective::reduce: {
        const Row sums = me_ == call_.root ? out : Row::in_scratch(rank_, all_);
        halve(sums);
        return gather_at_root(sums);
      }
      case Collective::all_gather:
        hand_in_blocks();
        return double_up();
      default:
        scatter_from_root();
        return double_up();
    }
  }

 private:
  bool is_holder() const { return first_ == 0; }  // Only the largest team ends up with results.

  // What a seat holds once the data is in `parts` parts.
  Range share(int seat, int parts) const {
    const std::int64_t part = reversed(seat, parts);
    const std::int64_t first = part * all_.count / parts;
    return {first, (part + 1) * all_.count / parts - first};
  }

  int holder_of(int block) const {
    return reversed(static_cast<int>(((block + 1LL) * holders_ - 1) / all_.count), holders_);
  }

  void halve(const Row& results) {
    const Row last = is_holder() ? results : Row{to(larger_team_ + seat_).as(partial_)};
    const Action last_action = is_holder() ? Action::finish : Action::move;
    const int smaller_size = power_below(rank_.ranks() - first_ - size_);
    if (size_ == 1) return lane_.run({{input(0)}, {last.at(0)}, all_.count, last_action});
    const Row sums =
        Row::in_scratch(rank_, size_ > 2 || smaller_size > 0 ? share(seat_, 2) : Range{}, partial_);
    for (int distance = 1; distance < size_; distance *= 2) {
      const Row held = distance == 1 ? Row{input(0)} : sums;
      const Operand partner =
          to(first_ + (seat_ ^ distance)).as(distance == 1 ? input_precision(call_) : partial_);
      const Range kept = share(seat_, 2 * distance);
      const Range given = share(seat_ ^ distance, 2 * distance);
      const bool ends = 2 * distance == size_ && smaller_size == 0;
      lane_.exchange({{{held.at(given.first)}, {partner}, given.count}},
                     {{{held.at(kept.first), partner},
                       {(ends ? last : sums).at(kept.first)},
                       kept.count,
                       ends ? last_action : Action::move}});
    }
    if (smaller_size == 0) return;
    const Row theirs = take_over(smaller_size);
    const Range own = share(seat_, size_);
    lane_.run({{sums.at(own.first), theirs.at(own.first)}, {last.at(own.first)}, own.count, last_action});
  }

  // Spreads the sums of the next smaller team over this one.
  Row take_over(int smaller_size) {
    const bool is_first = seat_ < smaller_size;
    const int parts = is_first ? smaller_size : 2 * power_below(seat_);
    Row row = Row::in_scratch(rank_, share(seat_, parts), partial_);
    lane_.copy({from(is_first ? me_ + size_ : me_ - parts / 2).as(partial_)}, row, share(seat_, parts));
    pass_down(row, parts, partial_);
    return row;
  }

  void pass_down(const Row& row, int parts, Precision precision) {
    for (; parts < size_; parts *= 2)
      lane_.copy(row, {to(first_ + (seat_ ^ parts)).as(precision)}, share(seat_ ^ parts, 2 * parts));
  }

  void double_up() {
    const Row out{output(0)};
    if (!is_holder()) return lane_.copy({from(me_ - holders_)}, out, all_);
    for (int distance = size_ / 2; distance >= 1; distance /= 2) {
      const int partner = me_ ^ distance;
      const Range own = share(me_, 2 * distance);
      const Range other = share(partner, 2 * distance);
      lane_.exchange({{{out.at(own.first)}, {to(partner)}, own.count}},
                     {{{from(partner)}, {out.at(other.first)}, other.count}});
    }
    if (me_ + holders_ < rank_.ranks()) lane_.copy(out, {to(me_ + holders_)}, all_);
  }

  void hand_out_blocks(const Row& sums) {
    const Range own = is_holder() ? share(me_, size_) : Range{};
    for (std::int64_t block = own.first; block < own.first + own.count; ++block)
      lane_.run({{sums.at(block)}, {block == me_ ? output(0) : to(block)}});
    if (holder_of(me_) != me_) lane_.run({{from(holder_of(me_))}, {output(0)}});
  }

  void hand_in_blocks() {
    if (holder_of(me_) != me_) lane_.run({{input(0)}, {to(holder_of(me_))}});
    const Range own = is_holder() ? share(me_, size_) : Range{};
    for (std::int64_t block = own.first; block < own.first + own.count; ++block)
      lane_.run({{block == me_ ? input(0) : from(block)}, {output(block)}});
  }

  // A root outside the largest team has an agent in it.
  int agent() const { return call_.root % holders_; }

  void gather_at_root(const Row& sums) {
    for (int distance = holders_ / 2; is_holder() && distance >= 1; distance /= 2) {
      const int partner = me_ ^ distance;
      if ((me_ ^ agent()) >= distance) return lane_.copy(sums, {to(partner)}, share(me_, 2 * distance));
      lane_.copy({from(partner)}, sums, share(partner, 2 * distance));
    }
    if (agent() == call_.root) return;
    if (me_ == agent()) lane_.copy(sums, {to(call_.root)}, all_);
    if (me_ == call_.root) lane_.copy({from(agent())}, sums, all_);
  }

  void scatter_from_root() {
    const Row out{output(0)};
    if (me_ == call_.root) lane_.copy({input(0)}, me_ == agent() ? out : Row{to(agent())}, all_);
    if (!is_holder()) return;
    const int parts = me_ == agent() ? 1 : 2 * power_below(me_ ^ agent());
    if (me_ != call_.root)
      lane_.copy({from(parts == 1 ? call_.root : me_ ^ (parts / 2))}, out, share(me_, parts));
    pass_down(out, parts, Precision::narrow);
  }

  const Call& call_;
  PlanBuilder& rank_;
  RangeLane lane_;
  int me_;
  int holders_;
  Precision partial_;
  Range all_;
  int first_ = 0;  // This rank's team: its first rank and size, and the place in it.
  int size_ = 0;
  int seat_ = 0;
  int larger_team_ = 0;  // The first rank of the one before.
};

void halving_doubling_plan(const Request& request, PlanBuilder& rank) { Halving(request.call, rank).plan(); }

bool halving_doubling_reference_order(const Request& request) {
  return request.call.reproducible || !rounds_partials(request.call) || request.ranks() <= 2;
}

// There must be one team. In all-gather and reduce-scatter, a rank that holds its own block saves a step.
bool halving_doubling_ranks_are_alike(const Request& request) {
  return request.call.collective == Collective::all_reduce && power_below(request.ranks()) == request.ranks();
}

Work halving_doubling_work(const Request& request) {
  const Call& call = request.call;
  const int n = request.ranks();
  const int holders = power_below(n);
  const bool one_block = is_one_block(call.collective);
  const double bytes = one_block ? block_bytes(call, holders) : n * block_bytes(call);
  const double passes = one_block ? 2 : 1;
  const double growth = call.reproducible && rounds_partials(call) ? 1.5 : 1;
  const int near = std::min(near_levels(request.layout), levels(holders));
  const double far_share = 1.0 / (1 << near) - 1.0 / holders;
  // For the smaller teams: their sums come in and spread, and results go back whole.
  const int smaller = power_below(n - holders);
  double extra = smaller > 0 && reduces(call.collective) ? 2.0 / smaller : 0;
  if (smaller > 0 && regular_form(call.collective) != Collective::reduce_scatter) extra += 1;
  const double extra_hops = smaller == 0 ? 0 : 1 + levels(holders / smaller);
  // A _v form goes block by block.
  const double block_hops = has_counts(call.collective) ? n * (1 + extra) : 0;
  return {.near_hops = passes * near,
          .far_hops = passes * (levels(holders) - near) + extra_hops + (one_block ? 0 : 1) + block_hops,
          .messages = passes * levels(holders) + block_hops,
          .turns = has_counts(call.collective) ? 0 : (2 * passes + extra) * (one_block ? holders : n),
          .connections = 1.0 * levels(n),
          .near_bytes = growth * passes * bytes * (1 - 1.0 / (1 << near)),
          .far_bytes = growth * bytes * (passes * far_share + extra + (one_block ? 0 : 1.0 / n)),
          .memory_bytes = growth * (4.5 * passes + 4 * extra) * bytes,
          .scratch_bytes = growth * (smaller == 0 ? 2.5 : 5) * bytes,
          .sent_inputs = 0.5,
          .sent_partials = 0.5};
}

}  // namespace

Algorithm halving_doubling() {
  using enum Collective;
  return {.name = "halving_doubling",
          .summary = "swaps halves with ranks 1, 2, 4, ... away; log steps, least bytes, reproducible",
          .collectives = {all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_gather_v,
                          reduce_scatter_v},
          .plan = halving_doubling_plan,
          .reference_order = halving_doubling_reference_order,
          .estimate_us = paced(timed(halving_doubling_work), halving_doubling_plan),
          .ranks_are_alike = halving_doubling_ranks_are_alike};
}

}  // namespace lockstep::algorithms
