// Loads, stores and fences. A volatile access is a relaxed one of system scope.
#include <cstring>

#include "instructions/memory_access.h"

namespace lockstep::ptx {
namespace {

using emulated::Order;

template <class T, int count>
void gather(Group& group, const Instruction& it, Lanes lanes, const std::byte* const* from) {
  for (int i = 0; i < count; ++i) {
    u64* const out = group.out(it, i);
    each(lanes, [&](int lane) {
      T value;
      std::memcpy(&value, from[lane] + i * sizeof value, sizeof value);
      out[lane] = to_bits(value);
    });
  }
}

template <class T, int count>
void scatter(Group& group, const Instruction& it, Lanes lanes, std::byte* const* to) {
  const u64* in[count];
  for (int i = 0; i < count; ++i) in[i] = group.in(it, i);
  for_each_lane(lanes, [&](int lane) {
    T values[count];
    for (int i = 0; i < count; ++i) values[i] = static_cast<T>(in[i][lane]);
    std::memcpy(to[lane], values, sizeof values);
  });
}

// A strong access goes through a buffer, since the emulator makes it as the host's own atomic.
struct Buffered {
  explicit Buffered(const Places& places, Lanes lanes) {
    for_each_lane(lanes, [&](int lane) {
      at[lane] = (places.visible >> lane & 1) != 0 ? values[lane] : places.at[lane];
    });
  }

  std::byte values[warp_lanes][16];
  std::byte* at[warp_lanes];
};

void load_strongly(Group& group, const Instruction& it, Lanes lanes, const Places& places,
                   decltype(gather<u8, 1>)* into_registers) {
  Buffered buffered(places, lanes);
  for_each_lane(places.visible, [&](int lane) {
    emulator::load_strongly(*group.block, places.touch(lane), buffered.values[lane]);
  });
  into_registers(group, it, lanes, buffered.at);
  note_polls(group, it, places, buffered.values);
}

// NVLink carries in one piece an aligned line that eight neighbouring lanes store, and NCCL's LL128 needs
// that.
bool arrives_whole(Group& group, const Places& places, int lane) {
  constexpr int line_lanes = 8;
  const int first = lane / line_lanes * line_lanes;
  if (places.common.size != 16 || !group.block->leans_on_idioms() ||
      static_cast<u8>(~places.visible >> first) != 0 ||
      reinterpret_cast<std::uintptr_t>(places.at[first]) % emulator::line_bytes != 0)
    return false;
  for (int i = 1; i < line_lanes; ++i) {
    if (places.at[first + i] != places.at[first] + i * places.common.size) return false;
  }
  emulator::Scheduler& scheduler = group.scheduler();
  if (!scheduler.findings.has_noted(emulator::Idiom::whole_line) && scheduler.races.enabled &&
      places.common.scope == kernels::Scope::system &&
      scheduler.arena.find(places.at[lane])->device != group.block->knowledge.device)
    scheduler.findings.note(emulator::Idiom::whole_line,
                            {group.block->party(group.thread_of(lane), places.common.site, "store")});
  return true;
}

// PTX promises that a store of one 128-bit value is seen whole, and not that one of a vector is.
enum class Stored { elements, one_value };

// One lane's vector may be left half written for a while. The instruction then runs again to finish it.
void store_strongly(Group& group, const Instruction& it, Lanes lanes, const Places& places,
                    Use::Scatter from_registers, Stored stored) {
  Buffered buffered(places, lanes);
  from_registers(group, it, lanes, buffered.at);
  const bool finishes = std::exchange(group.half_stored, 0) != 0;
  if (std::bit_cast<AccessForm>(it.mode).space != Space::shared)
    emulator::Ordering::begin_flags(group.block->knowledge, {places.visible, group.warp.first_thread});
  int before_chosen = static_cast<int>(group.scheduler().random.below(std::popcount(lanes)));
  for_each_lane(places.visible, [&](int lane) {
    const emulator::Touch touch = places.touch(lane);
    const bool may_tear = before_chosen-- == 0 && stored == Stored::elements && places.multicast == 0 &&
                          !arrives_whole(group, places, lane);
    if (!finishes && emulator::begin_strong_store(*group.block, touch, buffered.values[lane], may_tear)) {
      group.half_stored = 1U << lane;
    } else {
      emulator::end_strong_store(*group.block, touch, buffered.values[lane]);
    }
  });
  if (group.half_stored != 0) group.linger_in(it);
}

template <class T, int count>
void load(Group& group, const Instruction& it, Lanes lanes) {
  const Places places(group, it, lanes, {.writes = false});
  if (places.visible != 0) group.spend_turn();
  if (places.common.order != Order::weak) return load_strongly(group, it, lanes, places, gather<T, count>);
  gather<T, count>(group, it, lanes, places.at);
}

// A plain store to a multicast range reaches all its GPUs too.
void store_with(Group& group, const Instruction& it, Lanes lanes, Use::Scatter from_registers,
                Stored stored) {
  if (group.half_stored != 0) lanes = group.half_stored;
  for (std::size_t copy = 0; lanes != 0; ++copy) {
    const Places places(group, it, lanes, {true, Reach::either, copy, from_registers});
    if (places.visible != 0 && copy == 0) {
      ++group.scheduler().progress;
      group.note_progress();
      group.spend_turn();
    }
    places.common.order != Order::weak ? store_strongly(group, it, lanes, places, from_registers, stored)
                                       : from_registers(group, it, lanes, places.at);
    lanes = copy + 1 < places.copies ? places.multicast : 0;
  }
}

template <class T, int count>
void store(Group& group, const Instruction& it, Lanes lanes) {
  store_with(group, it, lanes, scatter<T, count>, Stored::elements);
}

void store_wide(Group& group, const Instruction& it, Lanes lanes) {
  store_with(group, it, lanes, scatter<u64, 2>, Stored::one_value);
}

template <class T>
Handler access_handler(bool stores, std::size_t count) {
  using Bits = std::make_unsigned_t<T>;
  if constexpr (sizeof(T) < 8) {
    if (count == 4) return stores ? store<Bits, 4> : load<T, 4>;
  }
  return count == 2 ? (stores ? store<Bits, 2> : load<T, 2>) : (stores ? store<Bits, 1> : load<T, 1>);
}

void decode_access(Statement& statement) {
  const bool stores = statement.opcode == "st";
  const bool is_wide = statement.take("b128");  // Its register is a vector of two halves.
  const Type type = is_wide ? Type{Type::Kind::bits, 64} : statement.take_type();
  const std::size_t count = is_wide ? 2 : 1 << (1 + statement.take_one_of({"v2", "v4"}));
  const int strength =
      statement.take_one_of({"weak", "nc", "volatile", "relaxed", stores ? "release" : "acquire"});
  const Order order = strength < 2 ? Order::weak : strength < 4 ? Order::relaxed : Order::synchronizing;
  const AccessForm form{take_space(statement), order, take_scope(statement).value_or(kernels::Scope::system),
                        static_cast<u8>(count * type.bytes())};
  statement.take("mmio");
  take_cache_hints(statement);
  statement.require_arguments(2);
  statement.require(form.bytes > 0 && form.bytes <= 16);
  const Argument& data = statement.arguments[stores ? 1 : 0];
  const std::vector<Argument> items = data.kind == Argument::Kind::list ? data.items : std::vector{data};
  if (items.size() != count)
    statement.fail(fmt::format("{} needs {} values, and has {}", statement.opcode, count, items.size()));
  std::vector<Operand> values;
  values.reserve(count);
  for (const Argument& item : items)
    values.push_back(stores ? statement.value(item, type.kind) : statement.target(item));
  const auto choose = [&]<class T>(T) {
    return stores && is_wide ? store_wide : access_handler<T>(stores, count);
  };
  const Type integer{type.is_signed() && type.bits < 64 ? type.kind : Type::Kind::bits, type.bits};
  emit_access(statement,
              type.bits > 8      ? with_integer(statement, integer, choose)
              : type.is_signed() ? choose(s8{})
                                 : choose(u8{}),
              values, statement.arguments[stores ? 0 : 1], form)
      .is_weak_load = !stores && order == Order::weak && form.bytes <= 8;
}

void run_fence(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    emulator::fence(*group.block, group.thread_of(lane), static_cast<kernels::Scope>(it.mode));
    if (group.warp.block.tally)
      group.warp.block.tally->fence(group.thread_of(lane), static_cast<kernels::Scope>(it.mode));
  });
}

// Every address of a byte is coherent with the others here, so a proxy fence has nothing to do.
void decode_fence(Statement& statement) {
  if (statement.take("proxy")) {
    statement.require(statement.take_one_of({"alias", "async"}) >= 0);
    take_space(statement);
    return;
  }
  // This one orders only for the other blocks of a cluster, and there are none.
  if (statement.take("mbarrier_init"))
    return statement.require(statement.take("release") && statement.take("cluster"));
  statement.take_one_of({"sc", "acq_rel", "acquire", "release"});
  const std::optional<kernels::Scope> scope = take_scope(statement);
  statement.require(scope.has_value());
  statement.require_arguments(0);
  statement.emit(run_fence, {}, static_cast<u32>(*scope));
}

// There is no cache to fill.
void decode_prefetch(Statement& statement) {
  take_space(statement);
  statement.take_one_of({"L1", "L2"});
  take_cache_hints(statement);
}

}  // namespace

void add_memory_instructions(Families& families) {
  families.insert({{"ld", decode_access},
                   {"ldu", decode_access},
                   {"st", decode_access},
                   {"fence", decode_fence},
                   {"membar", decode_fence},
                   {"prefetch", decode_prefetch},
                   {"prefetchu", decode_prefetch}});
}

}  // namespace lockstep::ptx
