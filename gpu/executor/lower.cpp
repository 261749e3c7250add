// A connection becomes `depth` slots in the receiver's scratch and two semaphores: data, and credit. The
// receiver gives a first credit when it starts the call, so no call writes into scratch that an earlier one
// still uses, whatever their layouts. It then returns a slot only if a later message needs it, so both
// semaphores balance. A sender that needs a proxy has as many slots again, which the same credits guard.
//
// Packets have their slots in the inbox, and need neither the first credit (kernels/epochs.h) nor the data
// semaphore. The connections of a step through the switch share their slots, at one place on all GPUs.
#include "executor/lower.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "executor/buffer_puts.h"
#include "executor/lane_code.h"
#include "kernels/limits.h"
#include "plan/unroll.h"

namespace lockstep {
namespace {

using namespace kernels;
using Key = std::array<std::int64_t, 3>;

struct KeyHash {
  std::size_t operator()(const Key& key) const {
    return (key[0] * 0x9e3779b1ULL + key[1]) * 0x85ebca6bULL + key[2];
  }
};
template <class T>
using KeyMap = std::unordered_map<Key, T, KeyHash>;

struct SemaphoreEnds {
  ProgramSync signal, wait;
};

enum class Switching : std::uint8_t { none, added, multicast };

struct Connection {
  Switching switching = Switching::none;
  std::uint32_t first_unit = 0;
  std::uint32_t senders_first_unit = 0;  // If a proxy carries it.
  std::uint32_t slot_units = 0;
  std::uint32_t messages = 0;                  // In one round.
  std::array<std::uint32_t, 2> surveyed = {};  // Of those, at the receiver and at the sender.
  std::uint64_t units = 0;                     // Of them all.
  std::uint32_t sent = 0;
  std::uint32_t received = 0;
  SemaphoreEnds data, credit;
};

// A lane's steps, between the signals that open a round and the waits that close it.
struct LaneParts {
  LaneCode opens, entry, body, exit, closes;
};

struct RankParts {
  std::int64_t narrow_units = 0;  // Wide scratch follows them.
  std::vector<LaneParts> lanes;
  std::vector<int> scratch_user;  // By unit: the only lane that touches it, or one of the two below.
};
constexpr int untouched = -1;
constexpr int shared = -2;

// Copies of one kind that follow each other in a lane may run side by side, if they reach different places.
enum class CopyKind : std::uint8_t { other, send_input, send, receive_output, receive, put };

ProgramSync only(ProgramSync sync, When when) {
  sync.when = when;
  return sync;
}

ProgramSync of_kind(ProgramSync sync, SyncKind kind) {
  sync.kind = kind;
  return sync;
}

class Lowering {
 public:
  Lowering(std::span<const Plan> plans, const Target& target, std::span<const int> only)
      : plans_(plans), only_(only), target_(target), depth_(plans[0].depth), ranks_(plans[0].ranks) {
    program_.pieces = plans[0].pieces;
    if (target.carriage == Carriage::in_buffers) puts_.emplace(plans, target.reduces, target.wide_ratio);
    for (const Plan& plan : plans) {
      ranks_[plan.rank] = {
          plan.scratch_chunks, std::vector<LaneParts>(std::max<std::size_t>(plan.lanes.size(), 1)),
          std::vector<int>(plan.scratch_chunks + plan.wide_scratch_chunks * target.wide_ratio, untouched)};
    }
  }

  Program run() {
    for (const Plan& plan : plans_) each_step(plan, &Lowering::survey);
    has_scratch_in_switch_ = has_scratch_in_switch_ && !touches_peer_scratch_;
    program_.uses_switch = program_.uses_switch || has_scratch_in_switch_;
    place_slots();
    // A pair's semaphores are numbered in an order that either of its ranks can work out alone.
    for (auto& [key, ends] : semaphores_) ends = new_semaphore(key[0], key[1]);
    for (const Plan& plan : plans_) {
      if (is_wanted(plan)) each_step(plan, &Lowering::emit);
    }
    link();
    return std::move(program_);
  }

 private:
  bool is_wanted(const Plan& plan) const {
    return only_.empty() || std::ranges::binary_search(only_, plan.rank);
  }

  void each_step(const Plan& plan, void (Lowering::*visit)(const UnrolledStep&)) {
    rank_ = plan.rank;
    for (lane_ = 0; lane_ < std::ssize(plan.lanes); ++lane_) {
      copy_kind_ = CopyKind::other;
      for (LaneCursor cursor(plan.lanes[lane_], rank_); !cursor.done(); cursor.advance())
        (this->*visit)(cursor.step());
    }
  }

  Key key_of(bool sends, std::int64_t peer, std::int64_t channel) const {
    return sends ? Key{rank_, peer, channel} : Key{peer, rank_, channel};
  }

  LaneParts& lane() { return ranks_[rank_].lanes[lane_]; }
  int chunk_units(const Place& place) const {
    return place.precision == Precision::wide ? target_.wide_ratio : 1;
  }

  std::int64_t scratch_unit(const Place& place) const {
    const std::int64_t base = place.precision == Precision::wide ? ranks_[place.rank].narrow_units : 0;
    return base + place.index * chunk_units(place);
  }

  std::span<int> scratch_users(const Place& place, std::int64_t width) {
    return std::span(ranks_[place.rank].scratch_user)
        .subspan(scratch_unit(place), width * chunk_units(place));
  }

  SemaphoreEnds new_semaphore(int from, int to) {
    std::uint32_t& used = pair_semaphores_[{from, to, 0}];
    ProgramSync sync{.semaphore = used++, .serial = program_.semaphores++, .far = !target_.reaches(from, to)};
    program_.pair_semaphores = std::max(program_.pair_semaphores, used);
    SemaphoreEnds ends{sync, sync};
    ends.signal.peer = to;
    ends.signal.forwarded = target_.forwards && target_.forwards(from, to);
    ends.wait.peer = from;
    return ends;
  }

  bool may_switch(const UnrolledStep& step, bool of_destinations) const {
    return !target_.sends_packets && (of_destinations ? step.multicasts && target_.multicasts
                                                      : step.reduces_in_switch && target_.adds_in_switch);
  }

  void survey(const UnrolledStep& step) {
    if (!is_move(step.action))
      semaphores_.try_emplace(key_of(step.action == Action::signal, step.peer, step.channel));
    for (const bool writes : {false, true}) {
      for (const Place& place : writes ? step.destinations : step.sources) {
        if (place.space == Space::connection) {
          survey_message(step, place, writes);
        } else if (place.space == Space::scratch) {
          survey_scratch(step, place, may_switch(step, writes));
        } else if (target_.sends_packets) {
          survey_buffer(step, place);
        }
      }
    }
  }

  void survey_message(const UnrolledStep& step, const Place& place, bool sends) {
    Connection& connection = connections_[key_of(sends, place.rank, place.index)];
    const auto units = static_cast<std::uint32_t>(step.width * chunk_units(place));
    connection.slot_units = std::max(connection.slot_units, units);
    connection.units += sends ? units : 0;
    connection.messages = std::max(connection.messages, ++connection.surveyed[sends ? 1 : 0]);
    if (!may_switch(step, sends)) return;
    connection.switching = sends ? Switching::multicast : Switching::added;
    program_.uses_switch = true;
  }

  // Only its own GPU and the switch reach the switch's memory.
  void survey_scratch(const UnrolledStep& step, const Place& place, bool is_switched) {
    for (int& user : scratch_users(place, step.width)) {
      user = place.rank == rank_ && (user == untouched || user == lane_) ? lane_ : shared;
      shares_chunks_ = shares_chunks_ || user == shared;
    }
    has_scratch_in_switch_ = has_scratch_in_switch_ || is_switched;
    touches_peer_scratch_ = touches_peer_scratch_ || (place.rank != rank_ && !is_switched);
  }

  // In place, any chunk of the input may be the same piece of the output.
  void survey_buffer(const UnrolledStep& step, const Place& place) {
    for (std::int64_t chunk = place.index; chunk < place.index + step.width; ++chunk) {
      const int user = piece_users_.try_emplace({rank_, chunk % program_.pieces, 0}, lane_).first->second;
      shares_chunks_ = shares_chunks_ || user != lane_ || place.rank != rank_;
    }
  }

  void place_slots() {
    std::vector<std::uint64_t> used, in_inbox(ranks_.size());
    for (const RankParts& rank : ranks_) used.push_back(rank.scratch_user.size());
    std::uint64_t in_switch = has_scratch_in_switch_ ? std::ranges::max(used) : 0;
    if (has_scratch_in_switch_) std::ranges::fill(used, 0);
    KeyMap<std::uint32_t> switch_slots;  // By the rank that uses the switch, and the channel.
    for (auto& [key, connection] : connections_) {
      const auto take_slots = [&, units = connection.slot_units](std::uint64_t& from) {
        return static_cast<std::uint32_t>(std::exchange(from, from + std::uint64_t{units} * depth_));
      };
      if (connection.switching == Switching::none) {
        connection.first_unit = take_slots((target_.sends_packets ? in_inbox : used)[key[1]]);
      } else {
        const Key group{key[connection.switching == Switching::added ? 1 : 0], key[2], 0};
        if (!switch_slots.contains(group)) switch_slots[group] = take_slots(in_switch);
        connection.first_unit = switch_slots[group];
      }
      connection.data = new_semaphore(key[0], key[1]);
      connection.credit = new_semaphore(key[1], key[0]);
      if (connection.data.signal.forwarded) connection.senders_first_unit = take_slots(used[key[0]]);
    }
    program_.scratch_units = std::ranges::max(used);
    program_.slot_units = std::max(in_switch, std::ranges::max(in_inbox));
    if (target_.sends_packets) count_packets();
  }

  void count_packets() {
    std::vector<std::array<std::uint64_t, 2>> traffic(ranks_.size());
    for (auto& [key, connection] : connections_) {
      connection.credit.signal.kind = SyncKind::relaxed;
      program_.laps = std::max<std::uint32_t>(program_.laps, divide_up(connection.messages, depth_));
      for (const int end : {0, 1})
        program_.packet_units = std::max(program_.packet_units, traffic[key[end]][end] += connection.units);
    }
  }

  // Keeps this lane off the owner's memory until the owner's first lane has started, and that lane from
  // ending until this one is done: once a call for inputs and outputs, and once a round for scratch.
  void guard(int owner, bool every_round) {
    if (!guards_.emplace(Key{rank_, lane_, owner * 2 + every_round}, true).second) return;
    const When first = every_round ? When::within_margins : When::first_round;
    const When last = every_round ? When::within_margins : When::last_round;
    const SemaphoreEnds open = new_semaphore(owner, rank_);
    const SemaphoreEnds done = new_semaphore(rank_, owner);
    ranks_[owner].lanes[0].opens.signal(only(open.signal, first));
    lane().entry.wait(only(open.wait, first));
    lane().exit.signal(only(done.signal, last));
    ranks_[owner].lanes[0].closes.wait(only(done.wait, last));
  }

  ProgramOperand buffer_operand(const Place& place) {
    if (target_.domains[place.rank] != target_.domains[rank_]) {
      guard(place.rank, false);
      program_.touches_peer_buffers = true;
    }
    return extent_operand(place);
  }

  ProgramOperand extent_operand(const Place& place) {
    const Side side = place.space == Space::input ? Side::input : Side::output;
    const std::int64_t block = target_.extent_per_block ? place.index / program_.pieces : 0;
    const auto [entry, is_new] =
        extents_.emplace(Key{place.rank, side == Side::input, block}, extents_.size());
    if (is_new) program_.extents.push_back({static_cast<int>(place.rank), side, block});
    return {.memory = side == Side::input ? Area::input : Area::output,
            .owner = entry->second,
            .first = static_cast<std::uint32_t>(place.index - block * program_.pieces)};
  }

  ProgramOperand scratch_operand(const Place& place, std::int64_t owner, std::int64_t unit) const {
    return {.memory = Area::scratch,
            .wide = chunk_units(place) > 1,
            .chunk_units = static_cast<std::uint16_t>(chunk_units(place)),
            .owner = static_cast<std::uint32_t>(owner),
            .first = static_cast<std::uint32_t>(unit)};
  }

  // Packets order nothing, so a plan whose lanes or ranks share memory keeps its data semaphores.
  void add_syncs(const Connection& connection, std::uint32_t message, bool sends) {
    if (connection.data.signal.forwarded && target_.carriage == Carriage::messages) {
      waits_.push_back(of_kind(sends ? connection.data.signal : connection.data.wait,
                               sends ? SyncKind::permit : SyncKind::message));
      if (sends) signals_.push_back(of_kind(connection.data.signal, SyncKind::message));
      return;
    }
    const bool signals_data = !target_.sends_packets || shares_chunks_;
    if (sends) {
      if (message == 0) waits_.push_back(only(connection.credit.wait, When::first_round));
      if (message == 0 && target_.sends_packets) waits_.back().kind = SyncKind::permit;
      waits_.push_back(connection.credit.wait);
      if (message < depth_)
        waits_.back().skip_first = (depth_ - message + connection.messages - 1) / connection.messages;
      if (signals_data) signals_.push_back(connection.data.signal);
    } else {
      if (message == 0 && !target_.sends_packets)
        lane().opens.signal(only(connection.credit.signal, When::first_round));
      if (signals_data) waits_.push_back(connection.data.wait);
      signals_.push_back(connection.credit.signal);
      signals_.back().skip_last = (message + depth_) / connection.messages;
    }
    // A message that the switch adds lies with its sender, which may free its memory once it has left the
    // call.
    if (connection.switching != Switching::added || message + 1 < connection.messages) return;
    sends ? lane().closes.wait(only(connection.credit.wait, When::last_round))
          : signals_.push_back(only(connection.credit.signal, When::last_round));
  }

  ProgramOperand slot_operand(const Place& place, bool sends) {
    Connection& connection = connections_.at(key_of(sends, place.rank, place.index));
    const std::uint32_t message = sends ? connection.sent++ : connection.received++;
    add_syncs(connection, message, sends);
    ProgramOperand operand = scratch_operand(place, sends ? place.rank : rank_, connection.first_unit);
    if (sends && connection.data.signal.forwarded) {
      operand = scratch_operand(place, rank_, connection.senders_first_unit);
      operand.receiver = place.rank + 1;
      operand.receiver_first = connection.first_unit;
    }
    const bool is_direct = target_.carriage == Carriage::direct || target_.carriage == Carriage::in_buffers;
    if (connection.data.signal.far && !(is_direct && connection.data.signal.forwarded))
      operand.memory = Area::far_scratch;
    if (target_.sends_packets) operand.memory = Area::inbox;
    if (connection.switching != Switching::none) {
      operand.memory = Area::switched;
      operand.owner = rank_;
    }
    operand.sender = sends ? rank_ : place.rank;
    operand.slot_units = connection.slot_units;
    operand.message = message;
    operand.messages_per_round = connection.messages;
    return operand;
  }

  ProgramOperand operand(const Place& place, std::int64_t width, bool is_destination) {
    if (place.space == Space::connection) return slot_operand(place, is_destination);
    if (place.space != Space::scratch) return buffer_operand(place);
    const std::span<int> users = scratch_users(place, width);
    if ((place.rank != rank_ || lane_ != 0) && std::ranges::count(users, shared) > 0) guard(place.rank, true);
    ProgramOperand operand = scratch_operand(place, place.rank, scratch_unit(place));
    if (has_scratch_in_switch_) operand.memory = Area::switched;
    return operand;
  }

  // Returns how many it has added: through the switch, one stands for all.
  std::uint16_t add_operands(const UnrolledStep& step, bool are_destinations) {
    const std::size_t first = operands_.size();
    for (const Place& place : are_destinations ? step.destinations : step.sources)
      operands_.push_back(operand(place, step.width, are_destinations));
    if (may_switch(step, are_destinations) && operands_[first].memory == Area::switched) {
      operands_.resize(first + 1);
      operands_[first].memory = Area::multicast;
      operands_[first].owner = rank_;
      program_.adds_in_switch = program_.adds_in_switch || !are_destinations;
    }
    return operands_.size() - first;
  }

  // Joining holds back the earlier copies' signals until the later ones' waits are over. That is safe if a
  // connection has room for a whole round, so that no credit is needed within one.
  CopyKind copy_kind(const UnrolledStep& step, const ProgramStep& shape) const {
    if (!target_.joins_copies || shape.computes || step.destinations.size() != 1 || step.width != 1)
      return CopyKind::other;
    const Place &from = step.sources[0], &to = step.destinations[0];
    const bool receives = from.space == Space::connection, sends = to.space == Space::connection;
    if (receives == sends) {
      const bool puts =
          from.space == Space::input && from.rank == rank_ && to.space == Space::output && to.rank != rank_;
      return puts ? CopyKind::put : CopyKind::other;
    }
    if (operands_[sends ? 1 : 0].messages_per_round > depth_ || (sends ? from : to).rank != rank_)
      return CopyKind::other;
    if (sends)
      return from.space == Space::input     ? CopyKind::send_input
             : from.space == Space::scratch ? CopyKind::send
                                            : CopyKind::other;
    return to.space == Space::output ? CopyKind::receive_output : CopyKind::receive;
  }

  void join_if_possible(const UnrolledStep& step, const ProgramStep& shape) {
    const CopyKind kind = copy_kind(step, shape);
    const bool follows = std::exchange(copy_kind_, kind) == kind;
    if (kind == CopyKind::other) return;
    const auto reach = [&](const Place& place, bool is_destination) {
      const bool is_read = !is_destination && place.space != Space::connection;
      return is_read || reached_.insert({place.rank, place.index, is_destination}).second;
    };
    const auto reaches_new_places = [&] {
      return reach(step.sources[0], false) && reach(step.destinations[0], true);
    };
    if (follows && moves_ < max_step_moves && reaches_new_places()) {
      lane().body.join_last_two();
      program_.most_moves = std::max(program_.most_moves, ++moves_);
      program_.most_operands = std::max(program_.most_operands, 2 * moves_);
      return;
    }
    reached_.clear();
    reaches_new_places();
    moves_ = 1;
  }

  // Takes from the move what a NIC can do for it, and returns that as pairs of a source and a destination.
  std::vector<ProgramOperand> extract_puts(const UnrolledStep& step, bool& has_landed) {
    const Place& source = step.sources[0];
    std::optional<Place> landed;
    if (source.space == Space::connection && target_.forwards(source.rank, rank_))
      landed = puts_->landing(source.rank, rank_, source.index, operands_[0].message);
    has_landed = landed.has_value();
    if (landed) operands_[0] = extent_operand(*landed);
    const std::optional<Place> origin = puts_->origin(rank_, step);
    std::vector<ProgramOperand> pairs, kept(operands_.begin(), operands_.begin() + std::ssize(step.sources));
    for (std::size_t i = step.sources.size(); const Place& place : step.destinations) {
      ProgramOperand own = operands_[i++];
      if (landed && place.space == Space::output && place.index == landed->index) continue;
      const bool may_put = own.receiver != 0 && !own.wide;
      const auto landing =
          may_put ? puts_->landing(rank_, place.rank, place.index, own.message) : std::nullopt;
      if (may_put && (origin || landing)) {
        ProgramOperand target = own;
        target.owner = place.rank;
        target.first = own.receiver_first;
        if (landing) target = extent_operand(*landing);
        target.receiver = std::exchange(own.receiver, 0);
        pairs.insert(pairs.end(), {origin ? extent_operand(*origin) : own, target});
        if (origin) continue;
      }
      kept.push_back(own);
    }
    operands_ = std::move(kept);
    return pairs;
  }

  void emit_with_puts(const ProgramStep& shape, std::span<const ProgramOperand> puts) {
    copy_kind_ = CopyKind::other;
    LaneCode& body = lane().body;
    if (puts.empty() && shape.destinations == 0)
      return body.move({.moves = 1, .packets = ProgramStep::no_packets, .width = 1}, {}, waits_, signals_);
    if (puts.empty()) return body.move(shape, operands_, waits_, signals_);
    if (shape.destinations > 0) body.move(shape, operands_, std::exchange(waits_, {}), {});
    body.move({.sources = 1,
               .destinations = 1,
               .moves = static_cast<std::uint16_t>(puts.size() / 2),
               .packets = ProgramStep::no_packets,
               .forwards = true,
               .only_forwards = true,
               .width = shape.width},
              puts, waits_, signals_);
  }

  void emit_move(const UnrolledStep& step) {
    waits_.clear();
    signals_.clear();
    operands_.clear();
    const std::uint16_t sources = add_operands(step, false);
    add_operands(step, true);
    bool has_landed = false;
    const std::vector<ProgramOperand> puts =
        puts_ ? extract_puts(step, has_landed) : std::vector<ProgramOperand>();
    const auto destinations = static_cast<std::uint16_t>(operands_.size() - sources);
    const auto first_that = [&](auto holds, std::uint16_t otherwise) {
      const auto found = std::ranges::find_if(operands_, holds, &ProgramOperand::memory);
      return static_cast<std::uint16_t>(found == operands_.end() ? otherwise : found - operands_.begin());
    };
    const bool any_wide = std::ranges::any_of(operands_, &ProgramOperand::wide);
    const bool finishes = step.action == Action::finish;
    const ProgramStep shape{
        .sources = sources,
        .destinations = destinations,
        .measure = first_that([](Area area) { return area <= Area::output; }, 0),
        .moves = 1,
        .packets = first_that([](Area area) { return area == Area::inbox; }, ProgramStep::no_packets),
        .finishes = finishes,
        .computes = finishes || any_wide || step.sources.size() > 1,
        .forwards = std::ranges::any_of(operands_, [](auto& it) { return it.receiver != 0; }),
        .width = static_cast<std::uint32_t>(step.width)};
    if (puts.empty() && !has_landed) {
      lane().body.move(shape, operands_, waits_, signals_);
      join_if_possible(step, shape);
    } else {
      emit_with_puts(shape, puts);
    }
    program_.most_sources = std::max<std::uint32_t>(program_.most_sources, sources);
    program_.most_operands = std::max<std::uint32_t>(program_.most_operands, operands_.size());
  }

  void emit(const UnrolledStep& step) {
    if (is_move(step.action)) return emit_move(step);
    copy_kind_ = CopyKind::other;
    const bool signals = step.action == Action::signal;
    const SemaphoreEnds& ends = semaphores_.at(key_of(signals, step.peer, step.channel));
    signals ? lane().body.signal(ends.signal) : lane().body.wait(ends.wait);
  }

  void link() {
    std::map<int, std::vector<LaneCode>> domains;
    for (const Plan& plan : plans_) {
      if (!is_wanted(plan)) continue;
      std::vector<LaneParts>& lanes = ranks_[plan.rank].lanes;
      program_.most_lanes = std::max<std::uint32_t>(program_.most_lanes, lanes.size());
      for (LaneParts& parts : lanes) {
        LaneCode& code = domains[target_.domains[plan.rank]].emplace_back(std::move(parts.opens));
        code.rank = plan.rank;
        code.rank_lanes = lanes.size();
        for (const LaneCode* part : {&parts.entry, &parts.body, &parts.exit, &parts.closes})
          code.append(*part);
      }
      lanes = {};
    }
    const ProgramHeader header{.pieces = static_cast<std::uint32_t>(program_.pieces),
                               .depth = depth_,
                               .laps = program_.laps,
                               .uses_switch = program_.uses_switch};
    for (const auto& [domain, lanes] : domains) {
      program_.parts.push_back({domain, static_cast<std::uint32_t>(lanes.size()),
                                LaneCode::link(header, lanes),
                                static_cast<std::uint32_t>(std::ranges::count_if(lanes, &LaneCode::posts))});
      program_.sizes.push_back({domain, program_.parts.back().lanes, program_.parts.back().bytes.size()});
    }
  }

  std::span<const Plan> plans_;
  std::span<const int> only_;
  const Target& target_;
  std::uint32_t depth_;
  std::vector<RankParts> ranks_;
  std::map<Key, Connection> connections_;    // By from, to and channel.
  std::map<Key, SemaphoreEnds> semaphores_;  // The plans' own, likewise.
  KeyMap<std::uint32_t> pair_semaphores_;
  KeyMap<std::uint32_t> extents_;
  KeyMap<bool> guards_;
  KeyMap<int> piece_users_;  // By rank and piece: the first lane that touches it in a buffer.
  bool shares_chunks_ = false;
  bool has_scratch_in_switch_ = false;
  bool touches_peer_scratch_ = false;
  std::optional<BufferPuts> puts_;
  Program program_;

  // The copies that the lane's last step has joined.
  CopyKind copy_kind_ = CopyKind::other;
  std::uint32_t moves_ = 0;
  std::set<Key> reached_;

  // The step in hand.
  int rank_ = 0;
  int lane_ = 0;
  std::vector<ProgramSync> waits_, signals_;
  std::vector<ProgramOperand> operands_;
};

}  // namespace

Program lower(std::span<const Plan> plans, const Target& target, std::span<const int> only) {
  return Lowering(plans, target, only).run();
}

}  // namespace lockstep
