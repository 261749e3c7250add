#include "instructions/memory_access.h"

#include <cstring>

namespace lockstep::ptx {

// A cluster is one block, in spaces and in scopes.
Space take_space(Statement& statement) {
  using enum Space;
  constexpr Space spaces[] = {generic, global, constant,  shared,    shared,
                              shared,  local,  parameter, parameter, parameter};
  return spaces[1 + statement.take_one_of({"global", "const", "shared", "shared::cta", "shared::cluster",
                                           "local", "param", "param::entry", "param::func"})];
}

std::optional<kernels::Scope> take_scope(Statement& statement) {
  const int given = statement.take_one_of({"cta", "cluster", "gpu", "gl", "sys"});
  return given < 0 ? std::nullopt : std::optional(static_cast<kernels::Scope>(given / 2));
}

void take_cache_hints(Statement& statement) {
  if (statement.take("L2::cache_hint") && !statement.arguments.empty()) statement.arguments.pop_back();
  statement.take_all_beginning("L1::");
  statement.take_all_beginning("L2::");
  statement.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
}

DraftInstruction& emit_access(Statement& statement, Handler handler, std::vector<Operand> values,
                              const Argument& address, AccessForm form) {
  if (address.kind != Argument::Kind::address)
    statement.fail(fmt::format("{} needs an address in brackets", statement.opcode));
  if (!address.name.empty()) {
    const Name base = statement.meaning(address);
    if (base.kind == Name::Kind::variable && form.space == Space::generic)
      form.space = statement.builder.program.variables[base.index].space;
  }
  values.resize(address_operand, statement.constant(0));
  values.push_back(address.name.empty() ? statement.constant(0) : statement.value({.name = address.name}));
  DraftInstruction& access = statement.emit(handler, values, std::bit_cast<u32>(form));
  access.offset = static_cast<s64>(address.literal.bits);
  return access;
}

Places::Places(Group& group, const Instruction& it, Lanes lanes, const Use& use)
    : group_(group), it_(it), use_(use), has_few_lanes_(std::popcount(lanes) <= warp_lanes / 4) {
  const auto form = std::bit_cast<AccessForm>(it.mode);
  common = {
      nullptr, form.bytes, use.writes, form.order, form.scope, group.site_of(it), group.warp.first_thread};
  if (use.scatter != nullptr && group.block->leans_on_idioms()) common.values = this;
  const u64* addresses = group.in(it, address_operand);
  if (lanes == all_lanes) {
    const u64 step = addresses[1] == addresses[0] ? 0 : form.bytes;
    u64 differences = 0;
    for (u64 lane = 0, expected = addresses[0]; lane < warp_lanes; ++lane, expected += step)
      differences |= addresses[lane] ^ expected;
    if (differences == 0) {
      locate(lanes, step != 0);
      return;
    }
  }
  while (lanes != 0) {
    const int first = std::countr_zero(lanes);
    int end = first + 1;
    while (end < warp_lanes && (lanes >> end & 1) != 0 && addresses[end] == addresses[end - 1] + form.bytes)
      ++end;
    Lanes run = all_lanes >> (warp_lanes - (end - first)) << first;
    for (Lanes rest = lanes ^ run;
         end == first + 1 && rest != 0 && addresses[std::countr_zero(rest)] == addresses[first];
         rest &= rest - 1)
      run |= rest & -rest;
    locate(run, end > first + 1);
    lanes &= ~run;
  }
}

// Lanes are checked in ascending order before any stores, so the value before a lane's may be a lower lane's.
std::uint32_t Places::changed_bytes(std::uint32_t thread) const {
  std::byte values[2][16];
  std::byte* to[warp_lanes];
  const auto value_of = [&](int lane, int slot) {
    to[lane] = values[slot];
    use_.scatter(group_, it_, Lanes{1} << lane, to);
    return values[slot];
  };
  const int lane = static_cast<int>(thread - common.thread);
  const std::byte* before = at[lane];
  for_each_lane(visible & ~(all_lanes << lane), [&](int lower) {
    if (at[lower] == at[lane]) before = value_of(lower, 0);
  });
  const std::byte* const after = value_of(lane, 1);
  std::uint32_t changed = 0;
  for (std::size_t i = 0; i < common.size; ++i) changed |= before[i] != after[i] ? 1U << i : 0;
  return changed;
}

// A run that fails as a whole is taken lane by lane, since it may only cross from one mapping to the next.
void Places::locate(Lanes run, bool is_spread) try {
  check(run, is_spread);
} catch (const emulator::Failure& why) {
  if (why.kind != emulator::FindingKind::bad_access) throw;
  if (!emulator::is_one_lane(run))
    return for_each_lane(run, [&](int lane) { locate(Lanes{1} << lane, false); });
  group_.scheduler().findings.report(why);
  alignas(16) static std::byte nowhere[16];  // The machine's lock guards it.
  std::memset(nowhere, emulator::poison_byte, sizeof nowhere);
  at[std::countr_zero(run)] = nowhere;
  visible &= ~run;
  multicast &= ~run;
  skipped |= run;
}

u64 Places::translate(const emulator::Touch& whole, Lanes run) {
  const emulator::Block& block = *group_.block;
  const emulator::Allocation* allocation = block.scheduler.arena.find(whole.address);
  if (allocation == nullptr) return reinterpret_cast<std::uintptr_t>(whole.address);
  const emulator::Landing landing = allocation->mapped == nullptr
                                        ? emulator::Landing{const_cast<std::byte*>(whole.begin()), 1, false}
                                        : emulator::translate(block, *allocation, whole, use_.copy);
  if (use_.reach == (landing.is_multicast ? Reach::unicast : Reach::multicast)) {
    emulator::reject_access(block, whole,
                            landing.is_multicast
                                ? "a multicast range takes only stores and multimem instructions"
                                : "a multimem instruction needs a multicast range",
                            allocation->describe(whole.address));
  }
  if (landing.is_multicast) multicast |= run;
  copies = std::max(copies, landing.copies);
  return reinterpret_cast<std::uintptr_t>(landing.address);
}

void Places::check(Lanes run, bool is_spread) {
  Group& group = group_;
  const Instruction& it = it_;
  const Space space = std::bit_cast<AccessForm>(it.mode).space;
  emulator::Block& block = *group.block;
  const int first = std::countr_zero(run);
  const std::size_t step = is_spread ? common.size : 0;
  emulator::Touch whole = common;
  whole.thread += first;
  whole.count = is_spread ? std::popcount(run) : 1;
  u64 address = group.in(it, address_operand)[first] + it.offset;

  // For memory that is known by offsets.
  const auto require_inside = [&](s64 offset, std::size_t size, const char* memory) {
    const bool is_aligned = (offset & static_cast<s64>(common.size - 1)) == 0;
    if (offset >= 0 && offset + whole.span() <= size && is_aligned) return;
    u32 part = 0;
    while (is_aligned && offset >= 0 && offset + (part + 1) * common.size <= size) ++part;
    emulator::reject_access(block, whole.part(part), is_aligned ? "out of bounds" : "misaligned",
                            fmt::format("byte {} of {} bytes of {}",
                                        offset + static_cast<s64>(part * common.size), size, memory));
  };
  const auto lay_out = [&](u64 begin) {
    each(run, [&](int lane) { at[lane] = reinterpret_cast<std::byte*>(begin + (lane - first) * step); });
  };
  const auto offset = static_cast<s32>(address);
  const bool may_be_private = space == Space::generic || space == Space::parameter;
  if (space == Space::local || (may_be_private && window_of(address + INT32_MAX) == local_window)) {
    const s64 dynamic_offset = s64{offset} - DynamicStack::first_offset;
    if (dynamic_offset < 0 || group.warp.dynamic_stacks.empty()) {
      require_inside(offset, group.frame_end(), "local memory");
      return each(run, [&](int lane) { at[lane] = group.warp.local(offset + (lane - first) * step, lane); });
    }
    if (!emulator::is_one_lane(run))
      return for_each_lane(run, [&](int lane) { check(Lanes{1} << lane, false); });
    std::vector<std::byte>& stack = group.warp.dynamic_stacks[first].bytes;
    require_inside(dynamic_offset, stack.size(), "local memory from alloca");
    return lay_out(reinterpret_cast<std::uintptr_t>(stack.data()) + dynamic_offset);
  }
  if (may_be_private && window_of(address) == parameter_window) {
    std::vector<std::byte>& parameters = block.job.task.data;
    require_inside(offset, parameters.size(), "the kernel's parameters");
    if (common.writes) emulator::reject_access(block, whole, "read-only memory", "the kernel's parameters");
    return lay_out(reinterpret_cast<std::uintptr_t>(parameters.data()) + offset);
  }
  if (space == Space::shared) {
    require_inside(s64{offset} - first_shared_address, block.job.task.shared_bytes, "shared memory");
    address = reinterpret_cast<std::uintptr_t>(block.shared) + offset - first_shared_address;
  } else if (use_.reach == Reach::multicast || block.scheduler.arena.has_virtual()) {
    whole.address = reinterpret_cast<const void*>(address);
    address = translate(whole, run);
  }
  lay_out(address);
  visible |= run;
  whole.address = at[first];
  if (common.values != nullptr && has_few_lanes_ && emulator::is_one_lane(run) && common.size <= 8 &&
      common.order == emulated::Order::weak && space != Space::shared) {
    const emulator::Allocation* allocation = block.scheduler.arena.find(whole.address);
    whole.may_be_flag = allocation != nullptr && allocation->holds(whole.address, common.size) &&
                        (block.scheduler.ordering.is_flag(whole.address) || changed_bytes(whole.thread) == 0);
    // After a fence it may be an unlock.
    whole.updates = whole.may_be_flag && block.scheduler.ordering.is_flag(whole.address) &&
                    block.knowledge.threads[whole.thread].fenced != nullptr;
  }
  if (it.is_look && block.leans_on_idioms()) whole.may_be_flag = whole.updates = true;
  if (!group.warp.block.copies_in_flight.empty()) require_no_copy_in_flight(group.warp.block, whole);
  if (is_spread || emulator::is_one_lane(run) || !common.writes) {
    whole.readers = is_spread || emulator::is_one_lane(run) ? 0 : run;
    emulator::check_access(block, whole, common.size);
  } else {
    for_each_lane(run, [&](int lane) { emulator::check_access(block, touch(lane), common.size); });
  }
  if (whole.updates && whole.writes) emulator::note_plain_release(block, whole);
  if (common.order == emulated::Order::weak && space != Space::shared) block.scheduler.count_weak(whole);
  if (Tally* const tally = group.warp.block.tally.get()) {
    for_each_lane(run, [&](int lane) {
      common.writes ? tally->store(touch(lane))
                    : tally->load(touch(lane), use_.copy > 0 || (!is_spread && lane != first));
    });
  }
}

u64 add_polls(Group& group, const Instruction& it, const Places& places, const std::byte (*values)[16],
              u64 digest) {
  const auto size = static_cast<u8>(places.common.size);
  digest ^= reinterpret_cast<std::uintptr_t>(&it) ^ u64 { places.visible } << 32;
  const std::byte* last = nullptr;
  for_each_lane(places.visible, [&](int lane) {
    if (std::exchange(last, places.at[lane]) == places.at[lane]) return;
    emulator::Thread::Poll& poll = group.polls.emplace_back(emulator::Thread::Poll{last, size});
    std::memcpy(poll.value.data(), values[lane], size);
    for (const u64 word : {reinterpret_cast<u64>(last), std::bit_cast<std::array<u64, 2>>(poll.value)[0],
                           std::bit_cast<std::array<u64, 2>>(poll.value)[1]})
      digest = std::rotl((digest ^ word) * 0x9e3779b97f4a7c15, 29);
  });
  group.has_polled_outside = group.has_polled_outside || group.scheduler().arena.find(last)->is_exposed();
  return digest;
}

void note_polls(Group& group, const Instruction& it, const Places& places, const std::byte (*values)[16]) {
  if (places.visible != 0) group.note_poll(it, add_polls(group, it, places, values, 0));
}

}  // namespace lockstep::ptx
