// Shuffles, votes, elections, matches and reductions among the lanes that a member mask names. The operands
// are the result, a predicate result, the mask, and then the sources.
#include "instructions/lanewise.h"

namespace lockstep::ptx {
namespace {

template <Conclude conclude>
void offer_value(Group& group, const Instruction& it, Lanes lanes) {
  Row values;
  std::copy_n(group.in(it, 3), warp_lanes, values.lane);
  group.meet_warp(it, lanes, group.in(it, 2), values, conclude);
}

void report_absent_lane(Group& group, const Instruction& it, int lane, int source, Lanes named) {
  emulator::Findings& findings = group.scheduler().findings;
  if (!findings.is_new(emulator::FindingKind::shuffle, group.site_of(it))) return;
  const emulator::Party who = group.block->party(group.thread_of(lane), group.site_of(it), "shuffle");
  const bool has_ended = group.thread_of(source) < group.block->job.task.block.volume();
  findings.report(
      {driver::launch_failed,
       fmt::format("a shuffle reads lane {}, which its mask {:#010x} names, but which {}\n  by {}", source,
                   named, has_ended ? "has exited" : "the block's last warp does not have",
                   group.describe(it, Lanes{1} << lane)),
       emulator::FindingKind::shuffle,
       {who}});
}

void note_exchange(Group& group, Lanes lanes, const Meeting& meeting) {
  emulator::Ordering::exchange_in_warp(group.block->knowledge, {meeting.members, group.thread_of(0)}, lanes);
}

// A lane that is not there gives poison. If the mask names it, the reader can't know to ignore that.
void shuffle(Group& group, const Instruction& it, Lanes lanes, const Meeting& meeting) {
  enum { up, down, butterfly, indexed };
  note_exchange(group, lanes, meeting);
  Lanes in_range = 0;
  for_each_lane(lanes, [&](int lane) {
    const int amount = static_cast<int>(group.in(it, 4)[lane] & 31),
              control = static_cast<int>(group.in(it, 5)[lane] & 0x1f1f);
    const int segment = control >> 8, least = lane & segment, bound = least | (control & 31 & ~segment);
    const int wanted = it.mode == up          ? lane - amount
                       : it.mode == down      ? lane + amount
                       : it.mode == butterfly ? lane ^ amount
                                              : least | (amount & ~segment);
    const bool is_valid = it.mode == up ? wanted >= bound : wanted <= bound;
    const int source = is_valid ? wanted : lane;
    if (const auto named = static_cast<Lanes>(group.in(it, 2)[lane]);
        ((named & ~meeting.members) >> source & 1) != 0)
      report_absent_lane(group, it, lane, source, named);
    group.out(it, 0)[lane] = (meeting.members >> source & 1) != 0 ? meeting.values->lane[source] : poison;
    in_range |= Lanes{is_valid} << lane;
  });
  group.set_predicate(it, 1, lanes, in_range);
}

void vote(Group& group, const Instruction& it, Lanes lanes, const Meeting& meeting) {
  enum { all, any, uniform };
  note_exchange(group, lanes, meeting);
  Lanes ballot = 0;
  for_each_lane(meeting.members,
                [&](int lane) { ballot |= static_cast<Lanes>(meeting.values->lane[lane]) << lane; });
  for_each_lane(lanes, [&](int lane) { group.out(it, 0)[lane] = ballot; });
  const bool holds =
      it.mode == any ? ballot != 0 : ballot == meeting.members || (it.mode == uniform && ballot == 0);
  group.set_predicate(it, 1, lanes, holds ? all_lanes : 0);
}

void offer_vote(Group& group, const Instruction& it, Lanes lanes) {
  Row values;
  for_each_lane(lanes, [&](int lane) { values.lane[lane] = group.predicate(it, 3) >> lane & 1; });
  group.meet_warp(it, lanes, group.in(it, 2), values, vote);
}

// The mode is 1 if all must match.
template <class T>
void match(Group& group, const Instruction& it, Lanes lanes, const Meeting& meeting) {
  note_exchange(group, lanes, meeting);
  Lanes same = 0;
  for_each_lane(lanes, [&](int lane) {
    same = 0;
    for_each_lane(meeting.members, [&](int other) {
      same |= Lanes{static_cast<T>(meeting.values->lane[other]) == static_cast<T>(meeting.values->lane[lane])}
              << other;
    });
    group.out(it, 0)[lane] = it.mode == 0 || same == meeting.members ? same : 0;
  });
  group.set_predicate(it, 1, lanes, same == meeting.members ? all_lanes : 0);
}

template <class T>
void reduce_lanes(Group& group, const Instruction& it, Lanes lanes, const Meeting& meeting) {
  note_exchange(group, lanes, meeting);
  s64 total = static_cast<T>(meeting.values->lane[std::countr_zero(meeting.members)]);
  for_each_lane(meeting.members & (meeting.members - 1), [&](int lane) {
    const s64 value = static_cast<T>(meeting.values->lane[lane]);
    const s64 results[] = {total + value, std::min(total, value), std::max(total, value),
                           total & value, total | value,          total ^ value};
    total = results[it.mode];
  });
  for_each_lane(lanes, [&](int lane) { group.out(it, 0)[lane] = total; });
}

void emit_among_lanes(Statement& statement, Handler handler, int mode, std::size_t sources) {
  const std::vector<Argument>& arguments = statement.arguments;
  statement.require(mode >= 0 && statement.take("sync"));
  statement.require_arguments(sources + 2);
  const Argument sink{.name = "_"};
  const bool has_both = arguments[0].items.size() == 2;
  std::vector<Operand> operands{statement.target(has_both ? arguments[0].items[0] : arguments[0]),
                                statement.predicate_target(has_both ? arguments[0].items[1] : sink),
                                statement.value(arguments.back())};
  for (std::size_t i = 1; i <= sources; ++i) operands.push_back(statement.value(arguments[i]));
  statement.emit(handler, operands, mode);
}

void decode_shuffle(Statement& statement) {
  statement.require(statement.take("b32"));
  emit_among_lanes(statement, offer_value<shuffle>, statement.take_one_of({"up", "down", "bfly", "idx"}), 3);
}

void decode_match(Statement& statement) {
  const Handler handler =
      statement.take_type().bits == 64 ? offer_value<match<u64>> : offer_value<match<u32>>;
  emit_among_lanes(statement, handler, statement.take_one_of({"any", "all"}), 1);
}

void decode_lane_reduction(Statement& statement) {
  const Type type = statement.take_type();
  statement.require(type.is_integer() && type.bits == 32);
  emit_among_lanes(statement,
                   type.is_signed() ? offer_value<reduce_lanes<s32>> : offer_value<reduce_lanes<u32>>,
                   statement.take_one_of({"add", "min", "max", "and", "or", "xor"}), 1);
}

void decode_vote(Statement& statement) {
  const std::vector<Argument>& arguments = statement.arguments;
  const int mode = statement.take_one_of({"all", "any", "uni", "ballot"});
  const bool is_ballot = mode == 3;
  statement.require(mode >= 0 && statement.take("sync") && statement.take(is_ballot ? "b32" : "pred"));
  statement.require_arguments(3);
  const Argument sink{.name = "_"};
  statement.emit(offer_vote,
                 {statement.target(is_ballot ? arguments[0] : sink),
                  statement.predicate_target(is_ballot ? sink : arguments[0]), statement.value(arguments[2]),
                  statement.predicate(arguments[1])},
                 mode);
}

// PTX promises only that one mask always gives one leader. Here that is its first lane.
void elect(Group& group, const Instruction& it, Lanes lanes, const Meeting& meeting) {
  for_each_lane(lanes, [&](int lane) { group.out(it, 0)[lane] = std::countr_zero(meeting.members); });
  group.set_predicate(it, 1, lanes, meeting.members & -meeting.members);
}

void stand_for_election(Group& group, const Instruction& it, Lanes lanes) {
  group.meet_warp(it, lanes, group.in(it, 2), *reinterpret_cast<const Row*>(group.in(it, 2)), elect);
}

void decode_election(Statement& statement) { emit_among_lanes(statement, stand_for_election, 0, 0); }

void give_active_mask(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) { group.out(it, 0)[lane] = lanes; });
}

void decode_active_mask(Statement& statement) {
  statement.require(statement.take("b32"));
  compute(statement, 0, give_active_mask);
}

}  // namespace

void add_warp_instructions(Families& families) {
  families.insert({{"shfl", decode_shuffle},
                   {"match", decode_match},
                   {"redux", decode_lane_reduction},
                   {"vote", decode_vote},
                   {"elect", decode_election},
                   {"activemask", decode_active_mask}});
}

}  // namespace lockstep::ptx
