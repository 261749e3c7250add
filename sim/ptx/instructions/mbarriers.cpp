// mbarrier, within a block. An object's whole state is in its eight bytes of shared memory. To the race
// detector an arrival is an atomic that releases, and a wait that succeeds is a load that acquires.
#include "instructions/memory_access.h"

namespace lockstep::ptx {
namespace {

using emulated::Order;

constexpr s64 most_count = (1 << 20) - 1;

// An arrival's token is the object as it was before.
struct Mbarrier {
  static constexpr u64 valid = 1;  // Neither zeroes nor poison have this tag.

  u64 pending : 20, expected : 20;
  s64 transactions : 21;
  u64 phase : 1, tag : 2;
};

// What an instruction adds to the counts.
struct Change {
  s64 pending = 0, expected = 0, transactions = 0;
};

// What an instruction does with its count.
enum Update : u64 {
  arrives = 1,
  drops = 2,
  expects = 4,
  completes = 8,
  must_not_end_phase = 16,
  is_release = 32,
  counts_itself = 64  // It first adds one to the arrivals that are awaited.
};

[[noreturn]] void reject_use(Group& group, const Instruction& it, int lane, std::string_view fault) {
  emulator::reject(driver::launch_failed, "{}\n  by {}", fault, group.describe(it, 1U << lane));
}

void require_shared(Group& group, const Instruction& it, Lanes lanes, const Places& places) {
  for_each_lane(lanes & ~places.skipped, [&](int lane) {
    if (!is_shared_by(*group.block, places.at[lane]))
      reject_use(group, it, lane, "an mbarrier that is not in shared memory");
  });
}

Mbarrier read_object(Group& group, const Instruction& it, const Places& places, int lane) {
  Mbarrier object;
  std::memcpy(&object, places.at[lane], sizeof object);
  if (object.tag != Mbarrier::valid) reject_use(group, it, lane, "an mbarrier that is not initialised");
  return object;
}

// Even and odd phases release through different halves of the object, so that a wait does not learn of
// threads that have already arrived for the next phase.
emulator::Touch touch_of_phase(const Places& places, int lane, u64 phase, bool synchronizes) {
  emulator::Touch touch = places.touch(lane);
  touch.size = sizeof(Mbarrier) / 2;
  touch.address = places.at[lane] + phase * touch.size;
  touch.order = synchronizes ? Order::synchronizing : Order::relaxed;
  return touch;
}

void note_change(Group& group) {
  ++group.scheduler().progress;
  group.note_progress();
  group.spend_turn();
}

// Operands: the count, and whether the object is to be valid.
void run_initialisation(Group& group, const Instruction& it, Lanes lanes) {
  const Places places(group, it, lanes, {.writes = true});
  require_shared(group, it, lanes, places);
  for_each_lane(places.visible, [&](int lane) {
    const auto count = static_cast<u32>(group.in(it, 0)[lane]);
    if (count == 0 || count > most_count)
      reject_use(group, it, lane,
                 fmt::format("an mbarrier for {} arrivals; it takes 1 to {}", count, most_count));
    const Mbarrier object{count, count, 0, 0, group.in(it, 1)[lane] != 0 ? Mbarrier::valid : 0};
    std::memcpy(places.at[lane], &object, sizeof object);
    group.scheduler().ordering.forget_releases(places.at[lane], sizeof object);
    group.scheduler().wake_pollers(places.at[lane]);
  });
  note_change(group);
}

Change change_of(u64 update, s64 count) {
  const s64 arrivals = (update & arrives) == 0 ? 0 : (update & expects) != 0 ? 1 : count;
  return {.pending = (update & counts_itself) != 0 ? 0 : -arrivals,
          .expected = (update & drops) != 0 ? -arrivals : 0,
          .transactions = (update & expects) != 0     ? count
                          : (update & completes) != 0 ? -count
                                                      : 0};
}

// Nothing if a count would leave its range.
std::optional<Mbarrier> after_change(Mbarrier object, Change change) {
  const s64 pending = object.pending + change.pending, expected = object.expected + change.expected,
            transactions = object.transactions + change.transactions;
  if (pending < 0 || expected < 0 || std::abs(transactions) > most_count) return std::nullopt;
  const bool ends_phase = pending == 0 && transactions == 0;
  object.pending = ends_phase ? expected : pending;
  object.expected = expected;
  object.transactions = transactions;
  object.phase ^= ends_phase ? 1 : 0;
  return object;
}

// Operands: the token, the count, and the bits of Update.
void run_update(Group& group, const Instruction& it, Lanes lanes) {
  const Places places(group, it, lanes, {.writes = false});
  require_shared(group, it, lanes, places);
  const u64 update = group.in(it, 2)[0];
  for_each_lane(places.visible, [&](int lane) {
    const Mbarrier before = read_object(group, it, places, lane);
    const auto count = static_cast<u32>(group.in(it, 1)[lane]);
    const std::optional<Mbarrier> after = after_change(before, change_of(update, count));
    if (!after) {
      reject_use(
          group, it, lane,
          fmt::format("a count of {} is too much for an mbarrier that awaits {} arrivals and {} transactions",
                      count, u64{before.pending}, s64{before.transactions}));
    }
    if (after->phase != before.phase && (update & must_not_end_phase) != 0)
      reject_use(group, it, lane, "an arrival with .noComplete completes its mbarrier's phase");
    std::memcpy(places.at[lane], &*after, sizeof *after);
    emulator::Touch touch = touch_of_phase(places, lane, before.phase, (update & is_release) != 0);
    touch.writes = true;
    emulator::note_atomic_store(*group.block, touch);
    group.out(it, 0)[lane] = std::bit_cast<u64>(before);
  });
  note_change(group);
}

// Operands: the result, the parity of the awaited phase, and whether it acquires. try_wait may give up at
// any time, so it is a test too, and the loop round either is parked like any poll.
void run_test(Group& group, const Instruction& it, Lanes lanes) {
  Places places(group, it, lanes, {.writes = false});
  require_shared(group, it, lanes, places);
  std::byte seen[warp_lanes][16];
  Lanes passed = places.skipped;
  for_each_lane(places.visible, [&](int lane) {
    const Mbarrier object = read_object(group, it, places, lane);
    const u64 awaited = group.in(it, 1)[lane] & 1;
    std::memcpy(seen[lane], &object, sizeof object);
    if (object.phase == awaited) return;
    passed |= 1U << lane;
    emulator::note_atomic_load(*group.block,
                               touch_of_phase(places, lane, awaited, group.in(it, 2)[lane] != 0));
  });
  group.set_predicate(it, 0, lanes, passed);
  group.spend_turn();
  places.visible &= ~passed;
  note_polls(group, it, places, seen);
}

// Both scopes that an mbarrier may have are the block.
void emit_on_object(Statement& statement, Handler handler, std::vector<Operand> values,
                    const Argument& address, Order order = Order::relaxed) {
  statement.take_one_of({"cta", "cluster"});
  emit_access(statement, handler, std::move(values), address,
              {take_space(statement), order, kernels::Scope::block, sizeof(Mbarrier)});
}

// Invalidation does not race with other mbarrier instructions, since cuda::pipeline's destructor lets one
// lane speak for its warp with nothing that orders the others. A use that does come after it is still
// reported.
void decode_initialisation(Statement& statement, bool makes_valid) {
  statement.require_arguments(makes_valid ? 2 : 1);
  emit_on_object(statement, run_initialisation,
                 {makes_valid ? statement.value(statement.arguments[1]) : statement.constant(1),
                  statement.constant(makes_valid ? 1 : 0)},
                 statement.arguments[0], makes_valid ? Order::weak : Order::relaxed);
}

void decode_test(Statement& statement) {
  const std::vector<Argument>& arguments = statement.arguments;
  statement.require(arguments.size() == 3 || arguments.size() == 4);  // The last is a time limit.
  Operand parity = statement.value(arguments[2]);
  if (!statement.take("parity")) {
    const Operand token = std::exchange(parity, statement.temporary());
    statement.emit(handler_for<u64>([](u64 a, u32) { return u64{std::bit_cast<Mbarrier>(a).phase}; }),
                   {parity, token});
  }
  const bool acquires = statement.take_one_of({"relaxed", "acquire"}) != 0;
  emit_on_object(
      statement, run_test,
      {statement.predicate_target(arguments[0]), parity.read(), statement.constant(acquires ? 1 : 0)},
      arguments[1]);
}

u64 take_update(Statement& statement) {
  const auto bits_if = [&](std::string_view modifier, u64 bits) {
    return statement.take(modifier) ? bits : 0;
  };
  const u64 update = bits_if("arrive", arrives) | bits_if("arrive_drop", arrives | drops) |
                     bits_if("expect_tx", expects) | bits_if("complete_tx", completes) |
                     bits_if("noComplete", must_not_end_phase);
  statement.require(update != 0);
  const bool is_relaxed = statement.take_one_of({"relaxed", "release"}) == 0 || (update & arrives) == 0;
  return is_relaxed ? update : update | is_release;
}

void decode_update(Statement& statement) {
  std::vector<Argument>& arguments = statement.arguments;
  const u64 update = take_update(statement);
  if ((update & arrives) == 0) arguments.insert(arguments.begin(), {.name = "_"});
  statement.require(arguments.size() == 2 || arguments.size() == 3);
  emit_on_object(statement, run_update,
                 {statement.target(arguments[0]),
                  arguments.size() == 3 ? statement.value(arguments[2]) : statement.constant(1),
                  statement.constant(update)},
                 arguments[1]);
}

void decode_mbarrier(Statement& statement) {
  statement.require(statement.take("b64"));
  if (statement.take("pending_count"))
    return compute<u64>(statement,
                        [](u64 token, u32) { return u64{std::bit_cast<Mbarrier>(token).pending}; });
  if (const int valid = statement.take_one_of({"inval", "init"}); valid >= 0)
    return decode_initialisation(statement, valid == 1);
  statement.take_one_of({"test_wait", "try_wait"}) >= 0 ? decode_test(statement) : decode_update(statement);
}

}  // namespace

void emit_arrival_of_copies(Statement& statement) {
  statement.require(statement.take("arrive") && statement.take("b64"));
  statement.require_arguments(1);
  const u64 update = arrives | is_release | (statement.take("noinc") ? u64{0} : counts_itself);
  emit_on_object(statement, run_update,
                 {statement.target({.name = "_"}), statement.constant(1), statement.constant(update)},
                 statement.arguments[0]);
}

void add_mbarriers(Families& families) { families["mbarrier"] = decode_mbarrier; }

}  // namespace lockstep::ptx
