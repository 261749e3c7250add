// The interpreter's loop, and how lanes part, call, wait and meet again.
#include <algorithm>
#include <cstring>
#include <utility>

#include "executor/float_mode.h"
#include "ptx/warp.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

constexpr std::size_t deepest_calls = 4096, deepest_named_calls = 12;
constexpr std::uint32_t longest_deferral = 1 << 14;  // In accesses and rounds of loops.
constexpr std::uint32_t longest_spin_period = 1024, rounds_before_parking = 2;

}  // namespace

Group::Group(Warp& its_warp) : warp(its_warp) {
  block = &warp.block;
  seems_to_spin = true;
}

std::string Group::describe(const Instruction& it, Lanes lanes) const {
  return block->describe(thread_of(std::countr_zero(lanes)), site_of(it));
}

const Location* Group::site_of(const Instruction& it) const {
  const Location* const caller = frames_.back().called_from;
  return caller == nullptr ? it.location : warp.block.program.called_from(it.location, caller);
}

std::size_t Group::state_digest() const {
  std::size_t digest = 0;
  for (const Row& row : warp.registers)
    for_each_lane(lanes_, [&](int lane) { digest = (digest ^ row.lane[lane]) * 0x9e3779b97f4a7c15 + 1; });
  return digest ^ std::hash<std::string_view>()(
                      {reinterpret_cast<const char*>(warp.memory.data()), warp.memory.size()});
}

void Group::start(const Code& kernel, Lanes lanes) {
  lanes_ = lanes;
  push_frame(kernel, nullptr);
}

void Group::bind() {
  const Frame& frame = frames_.back();
  registers_ = warp.registers.data() + frame.registers;
  predicates_ = warp.predicates.data() + frame.predicates;
  constants_end_ = frame.code->constants.data() + frame.code->constants.size();
}

template <bool tallies>
void Group::run_straight() {
  const Lanes lanes = lanes_;
  const Lanes* const predicates = predicates_;
  std::uint64_t executed = 0;
  while (std::less()(next_, stop_)) {
    const Instruction& it = *next_++;
    executed += it.weight;
    const Lanes doing = lanes & (predicates[it.guard] ^ it.flip);
    if constexpr (tallies)
      warp.block.tally->before(it, {lanes, warp.first_thread}, doing, frames_.back().registers);
    if (doing != 0) it.run(*this, it, doing);
    if constexpr (tallies) warp.block.tally->after();
  }
  scheduler().counters.instructions += executed * std::popcount(lanes);
}

void Group::tally_meeting(Lanes members) const {
  if (!warp.block.tally) return;
  emulator::Chain common;
  warp.block.tally->arrive({members, warp.first_thread}, common);
  warp.block.tally->leave({members, warp.first_thread}, common, false);
}

void Group::resume() {
  const DefaultFloatMode float_mode;
  const std::uint32_t length = accesses_left;
  if (std::exchange(has_parked_, false)) polls.clear();
  for (pause_ = Pause::none; pause_ == Pause::none;) {
    reconverge();
    warp.block.tally ? run_straight<true>() : run_straight<false>();
  }
  if (warp.block.tally && lanes_ != 0) hops = warp.block.tally->hops_of(thread_of(std::countr_zero(lanes_)));
  if (pause_ == Pause::turn_over) end_turn(length);
}

bool Group::join_runnable_sibling() {
  const auto is_plain = [](const Group& it) {
    return it.half_stored == 0 && it.deferred_.empty() && it.polls.empty();
  };
  for (const auto& other : warp.groups) {
    if (other.get() == this || other->state != State::runnable || other->next_ != next_ || !is_plain(*this) ||
        !is_plain(*other) || other->frames_ != frames_)
      continue;
    other->lanes_ |= std::exchange(lanes_, 0);
    other->rounds_to_spend = std::max(other->rounds_to_spend, rounds_to_spend);
    state = State::ended;
    return true;
  }
  return false;
}

// Hardware may run the lanes of a warp apart at any time, and must let each run in the end.
void Group::end_turn(std::uint32_t length) {
  emulator::Random& random = scheduler().random;
  if (join_runnable_sibling()) return;
  kept_waiting_ = deferred_.empty() ? 0 : kept_waiting_ + length;
  const bool keeps_lines =
      block->leans_on_idioms();  // Then eight neighbours, which store a line, stay together.
  if (kept_waiting_ > longest_deferral ||
      (random.one_in(scheduler().split_odds) && (!keeps_lines || deferred_.empty()))) {
    const auto drawn = static_cast<Lanes>(random.next());
    if (const Lanes some = lanes_ & (keeps_lines ? (drawn & 0x01010101) * 0xff : drawn);
        some != 0 && deferred_.empty() && half_stored == 0)
      keep_only(some, next_);
    part_from_deferred();
  }
  scheduler().make_runnable(*this);
}

void Group::defer(Path path) {
  const auto later = std::find_if(deferred_.begin() + frames_.back().deferred, deferred_.end(),
                                  [&](const Path& it) { return it.at <= path.at; });
  if (later != deferred_.end() && later->at == path.at) {
    later->lanes |= path.lanes;
  } else {
    deferred_.insert(later, path);
  }
}

void Group::keep_only(Lanes lanes, const Instruction* others_at) {
  if (lanes == lanes_) return;
  defer({others_at, lanes_ & ~lanes});
  lanes_ = lanes;
  stop_ = nullptr;
}

void Group::take_deferred() {
  while (frames_.back().deferred == deferred_.size()) frames_.pop_back();
  next_ = deferred_.back().at;
  lanes_ = deferred_.back().lanes;
  deferred_.pop_back();
}

void Group::reconverge() {
  const auto has_deferred = [&] { return deferred_.size() > frames_.back().deferred; };
  if (has_deferred() && deferred_.back().at <= next_ && half_stored == 0) {
    defer({next_, lanes_});
    take_deferred();
  }
  stop_ = has_deferred() && deferred_.back().at > next_
              ? deferred_.back().at
              : code().instructions.data() + code().instructions.size();
  bind();
}

void Group::part_from_deferred() {
  kept_waiting_ = 0;
  if (deferred_.empty()) return;
  Group& other = warp.new_group();
  other.slow = slow;
  other.rounds_to_spend = std::max(other.rounds_to_spend, rounds_to_spend);
  other.frames_ = frames_;
  other.deferred_.swap(deferred_);
  other.take_deferred();
  scheduler().make_runnable(other);
  for (Frame& frame : frames_) frame.deferred = 0;
}

void Group::branch(const Instruction& it, Lanes lanes) {
  keep_only(lanes, next_);
  next_ = &it + it.offset;
  if (it.offset == 0) return wait(it, State::looping);
  if (it.offset < 0) spend_turn();
}

void Group::repeat_for(const Instruction& it, Lanes lanes) { keep_only(lanes_ & ~lanes, &it); }

void Group::linger_in(const Instruction& it) {
  next_ = &it;
  interrupt(Pause::waiting);
  scheduler().linger(*this);
}

// What was never set is poison, and not what an earlier run left, so that a seed repeats.
void Group::push_frame(const Code& callee, const Instruction* call) {
  Frame frame{&callee, call, 0, 0, 0, static_cast<std::uint32_t>(deferred_.size())};
  if (!frames_.empty()) {
    frame.registers = frames_.back().registers + code().registers;
    frame.predicates = frames_.back().predicates + code().predicates;
    frame.local = aligned_up(frame_end(), callee.frame_alignment);
    if (block->job.task.kernel->is_foreign)
      frame.called_from = frames_.size() < deepest_named_calls ? site_of(*call) : frames_.back().called_from;
  }
  frames_.push_back(frame);
  const auto grow = [](auto& file, std::size_t size) { file.resize(std::max(file.size(), size)); };
  grow(warp.registers, frame.registers + callee.registers);
  grow(warp.predicates, frame.predicates + callee.predicates);
  grow(warp.memory, std::size_t{frame_end()} * warp_lanes);
  bind();
  predicates_[always] |= lanes_;
  predicates_[never] &= ~lanes_;
  for (const std::int32_t slot : callee.unset_predicates) predicates_[slot] &= ~lanes_;
  for (const std::int32_t slot : callee.unset_registers)
    for_each_lane(lanes_, [&](int lane) { registers_[slot].lane[lane] = poison; });
  for (std::uint32_t offset = frame.local; offset < frame_end(); offset += local_row_bytes)
    for_each_lane(lanes_,
                  [&](int lane) { std::memset(warp.local(offset, lane), poison & 0xff, local_row_bytes); });
  next_ = callee.instructions.data();
  stop_ = nullptr;
}

void Group::copy_slots(const std::vector<FrameSlot>& from, std::uint32_t from_base,
                       const std::vector<FrameSlot>& to, std::uint32_t to_base) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    for (std::uint32_t done = 0; done < std::min(from[i].bytes, to[i].bytes); done += local_row_bytes) {
      for_each_lane(lanes_, [&](int lane) {
        std::memcpy(warp.local(to_base + to[i].offset + done, lane),
                    warp.local(from_base + from[i].offset + done, lane), local_row_bytes);
      });
    }
  }
}

void Group::call(const Instruction& it, Lanes lanes, const Code& callee) {
  const CallSite& given = code().calls[it.mode];
  if (given.arguments.size() != callee.signature.arguments.size() ||
      given.results.size() != callee.signature.results.size())
    emulator::reject(driver::launch_failed,
                     "a call's arguments or results are not those of its function\n  by {}",
                     describe(it, lanes));
  if (frames_.size() == deepest_calls ||
      aligned_up(frame_end(), callee.frame_alignment) + callee.frame_bytes > most_local_bytes) {
    emulator::reject(driver::illegal_address,
                     "stack overflow: a thread may be {} calls deep, with {} of local memory\n  by {}",
                     deepest_calls, format_size(most_local_bytes), describe(it, lanes));
  }
  keep_only(lanes, next_);
  const std::uint32_t caller = frame_begin();
  push_frame(callee, &it);
  copy_slots(given.arguments, caller, callee.signature.arguments, frame_begin());
}

// The return is a function's last instruction, so none of its lanes are still deferred.
void Group::return_from_call() {
  if (!warp.dynamic_stacks.empty())
    for_each_lane(lanes_, [&](int lane) { warp.dynamic_stacks[lane].note_return(call_depth()); });
  const Frame ended = frames_.back();
  frames_.pop_back();
  copy_slots(ended.code->signature.results, ended.local, code().calls[ended.call->mode].results,
             frame_begin());
  next_ = ended.call + 1;
  stop_ = nullptr;
}

void Group::exit(Lanes lanes) {
  lanes_ &= ~lanes;
  stop_ = nullptr;
  if (lanes_ == 0 && deferred_.empty()) {
    state = State::ended;
    interrupt(Pause::waiting);
  } else if (lanes_ == 0) {
    take_deferred();
  }
  warp.block.end_lanes(warp, lanes);
}

void Group::wait(const Instruction& it, State why) {
  part_from_deferred();
  index = thread_of(std::countr_zero(lanes_));
  site = site_of(it);
  state = why;
  interrupt(Pause::waiting);
}

void Group::sleep(Lanes lanes, std::uint64_t duration_ns) {
  keep_only(lanes, next_);
  wait(next_[-1], State::sleeping);
  scheduler().sleep(*this, duration_ns);
}

void Group::wait_at_barrier(const Instruction& it, Lanes lanes, std::uint32_t barrier, Conclude conclude) {
  keep_only(lanes, next_);
  wait(it, State::at_barrier);
  awaited_ = barrier;
  is_counted_ = false;
  conclude_ = conclude;
}

void Group::meet_warp(const Instruction& it, Lanes lanes, const std::uint64_t* members, const Row& values,
                      Conclude conclude) {
  // Parts of a warp may each name themselves. The masks are read first, since a result may replace them.
  std::pair<Lanes, Lanes> parts[warp_lanes];
  int count = 0;
  bool are_all_here = true;
  for (Lanes rest = lanes; rest != 0; rest &= ~parts[count++].first) {
    const auto named = static_cast<Lanes>(members[std::countr_zero(rest)]);
    Lanes alike = 0;
    for_each_lane(rest,
                  [&](int lane) { alike |= Lanes{static_cast<Lanes>(members[lane]) == named} << lane; });
    if ((alike & ~named) != 0)
      emulator::reject(driver::launch_failed, "a thread is not in its own member mask, {:#010x}\n  by {}",
                       named, describe(it, alike & ~named));
    parts[count] = {alike, named};
    are_all_here = are_all_here && (named & warp.live) == alike;
  }
  if (are_all_here) {
    for (int i = 0; i < count; ++i) {
      tally_meeting(parts[i].first);
      conclude(*this, it, parts[i].first, {parts[i].first, &values});
    }
    return;
  }
  repeat_for(it, lanes & ~parts[0].first);
  keep_only(parts[0].first, next_);
  if (!warp.offered) warp.offered = std::make_unique<Row>();
  for_each_lane(lanes_, [&](int lane) { warp.offered->lane[lane] = values.lane[lane]; });
  wait(it, State::at_warp_barrier);
  awaited_ = parts[0].second;
  conclude_ = conclude;
  warp.try_to_meet(awaited_);
}

void Group::note_progress() {
  polls.clear();
  anchor_ = since_anchor_ = period_ = clock_reads_ = 0;
  rounds_to_spend = rounds_before_parking;
  has_polled_outside = false;
  awaited_rank = -1;
}

void Group::note_poll(const Instruction& it, std::uint64_t digest) {
  clock_reads_ = 0;
  if (digest != anchor_) {
    if (++since_anchor_ < period_) return;
    anchor_ = digest;
    period_ = std::clamp(2 * period_, 2U, longest_spin_period);
  } else if (rounds_to_spend > 0) {
    --rounds_to_spend;
  } else {
    wait(it, State::parked);
    scheduler().park(*this);
    since_anchor_ = 0;
    has_parked_ = true;
    return;
  }
  since_anchor_ = 0;
  polls.clear();
}

// A loop that only watches the clock would take a turn for every few nanoseconds.
void Group::note_clock() {
  constexpr std::uint32_t reads_at_full_speed = 16, longest_nap_bits = 16;
  if (++clock_reads_ > reads_at_full_speed) sleep(lanes_, 1 << std::min(clock_reads_ / 4, longest_nap_bits));
}

}  // namespace lockstep::ptx
