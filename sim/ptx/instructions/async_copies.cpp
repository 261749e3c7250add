// cp.async, from global to shared memory. A copy may happen at any time from its start to the wait that
// covers it, so the race detector sees it at both. Its bytes move at the wait, and until then any access to
// its target is reported.
#include "instructions/memory_access.h"

namespace lockstep::ptx {
namespace {

using emulated::Order;

constexpr std::size_t word_bytes = 4;  // The smallest copy.

std::span<CopyInFlight> words_at(PtxBlock& block, const std::byte* address, std::size_t bytes) {
  const std::size_t offset = address - block.shared, first = offset / word_bytes;
  return std::span(block.copies_in_flight).subspan(first, (offset + bytes - 1) / word_bytes + 1 - first);
}

CopyQueue& queue_of(Group& group, int lane) {
  group.warp.copy_queues.resize(warp_lanes);
  return group.warp.copy_queues[lane];
}

// A copy that only fills with zeroes needs no valid source. One with a bad source becomes such a copy, if the
// machine goes on.
void check_source(emulator::Block& block, CopyQueue::Copy& copy) try {
  if (copy.source.size == 0) return;
  emulator::check_access(block, copy.source, copy.target.size);
  const emulator::Allocation& allocation = *block.scheduler.arena.find(copy.source.address);
  if (allocation.mapped != nullptr)
    copy.source.address = emulator::translate(block, allocation, copy.source, 0).address;
} catch (const emulator::Failure& why) {
  if (why.kind != emulator::FindingKind::bad_access) throw;
  block.scheduler.findings.report(why);
  copy.source.size = 0;
}

void report_early_access(PtxBlock& block, const CopyInFlight& copy, const emulator::Touch& touch) {
  emulator::Findings& findings = block.scheduler.findings;
  if (!findings.is_new(emulator::FindingKind::race, copy.location, touch.site)) return;
  const emulator::Party earlier = block.party(copy.thread, copy.location, "cp.async"),
                        later = block.party(touch.thread, touch.site, touch.writes ? "write" : "read");
  findings.report({driver::launch_failed,
                   fmt::format("race on {}:\n  earlier: {}\n  later:   {}\n  the thread that started the "
                               "copy has not waited for it",
                               block.scheduler.arena.find(touch.address)->describe(touch.address),
                               earlier.describe(), later.describe()),
                   emulator::FindingKind::race,
                   {earlier, later}});
}

// Operands: the source, how many bytes of it are read, and whether it is ignored.
void start_copies(Group& group, const Instruction& it, Lanes lanes) {
  PtxBlock& block = group.warp.block;
  const Places targets(group, it, lanes, {.writes = true});
  block.copies_in_flight.resize(aligned_up(block.job.task.shared_bytes, word_bytes) / word_bytes);
  for_each_lane(targets.visible, [&](int lane) {
    CopyQueue& queue = queue_of(group, lane);
    CopyQueue::Copy copy{targets.touch(lane), targets.touch(lane), queue.committed};
    copy.source.address = reinterpret_cast<const void*>(group.in(it, 0)[lane]);
    copy.source.size =
        (group.predicate(it, 2) >> lane & 1) != 0 ? 0 : static_cast<u32>(group.in(it, 1)[lane]);
    copy.source.writes = false;
    if (copy.source.size > copy.target.size) {
      emulator::reject(driver::launch_failed, "a cp.async of {} bytes has a source of {}\n  by {}",
                       copy.target.size, copy.source.size, group.describe(it, 1U << lane));
    }
    check_source(block, copy);
    std::ranges::fill(words_at(block, targets.at[lane], copy.target.size),
                      CopyInFlight{it.location, copy.target.thread});
    queue.copies.push_back(copy);
  });
  group.note_progress();
  group.spend_turn();
}

void finish_copy(Group& group, CopyQueue::Copy& copy) {
  auto* const target = const_cast<std::byte*>(copy.target.begin());
  std::ranges::fill(words_at(group.warp.block, target, copy.target.size), CopyInFlight{});
  check_source(*group.block, copy);
  emulator::check_access(*group.block, copy.target, copy.target.size);
  std::fill(std::copy_n(copy.source.begin(), copy.source.size, target), target + copy.target.size,
            std::byte{0});
  group.scheduler().count_weak(copy.source);
  ++group.scheduler().progress;
}

void commit_copies(Group& group, const Instruction& /*it*/, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) { ++queue_of(group, lane).committed; });
}

// The mode is how many of the latest groups may stay in flight. The one that is still open counts.
void wait_for_copies(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    CopyQueue& queue = queue_of(group, lane);
    auto copy = queue.copies.begin();
    for (; copy != queue.copies.end() && queue.committed - copy->group >= it.mode; ++copy)
      finish_copy(group, *copy);
    queue.copies.erase(queue.copies.begin(), copy);
  });
}

u32 literal_of(Statement& statement, const Argument& argument) {
  statement.require(argument.kind == Argument::Kind::literal && argument.literal.bits < UINT32_MAX);
  return argument.literal.bits;
}

Operand source_address(Statement& statement, const Argument& address) {
  statement.require(address.kind == Argument::Kind::address && !address.name.empty());
  const Operand sum = statement.temporary();
  statement.emit(handler_for<u64, u64>([](u64 base, u64 offset, u32) { return base + offset; }),
                 {sum, statement.value({.name = address.name}), statement.constant(address.literal.bits)});
  return sum.read();
}

bool is_predicate(Statement& statement, const Argument& argument) {
  if (argument.kind != Argument::Kind::name) return false;
  const Name name = statement.meaning(argument);
  return name.kind == Name::Kind::in_register && statement.builder.draft.registers[name.index].is_predicate;
}

// A fourth argument is the size of the source, or a predicate that says to ignore it.
void decode_copy(Statement& statement) {
  const std::vector<Argument>& arguments = statement.arguments;
  statement.require(take_space(statement) == Space::shared && statement.take("global"));
  take_cache_hints(statement);
  statement.require(arguments.size() == 3 || arguments.size() == 4);
  const u32 bytes = literal_of(statement, arguments[2]);
  statement.require(bytes == 4 || bytes == 8 || bytes == 16);
  const bool may_ignore = is_predicate(statement, arguments.back());
  emit_access(
      statement, start_copies,
      {source_address(statement, arguments[1]), statement.value(may_ignore ? arguments[2] : arguments.back()),
       may_ignore ? statement.predicate(arguments.back()) : Operand{never}},
      arguments[0], {Space::shared, Order::weak, kernels::Scope::system, static_cast<u8>(bytes)});
}

void decode_async(Statement& statement) {
  statement.require(statement.take("async") && !statement.take("bulk"));
  if (statement.take("commit_group")) {
    statement.emit(commit_copies, {});
  } else if (statement.take("wait_group")) {
    statement.require_arguments(1);
    statement.emit(wait_for_copies, {}, literal_of(statement, statement.arguments[0]) + 1);
  } else if (statement.take("wait_all")) {
    statement.emit(commit_copies, {});
    statement.emit(wait_for_copies, {}, 0);
  } else if (statement.take("mbarrier")) {  // The copies end here, and the arrival releases them.
    statement.emit(wait_for_copies, {}, 0);
    emit_arrival_of_copies(statement);
  } else {
    decode_copy(statement);
  }
}

}  // namespace

void require_no_copy_in_flight(PtxBlock& block, const emulator::Touch& touch) {
  for (u32 i = 0; i < touch.count; ++i) {
    const emulator::Touch one = touch.part(i);
    if (!is_shared_by(block, one.begin()) || !is_shared_by(block, one.begin() + one.size - 1)) return;
    for (const CopyInFlight& copy : words_at(block, one.begin(), one.size)) {
      if (copy.location != nullptr) report_early_access(block, copy, one);
    }
  }
}

void add_async_copies(Families& families) { families["cp"] = decode_async; }

}  // namespace lockstep::ptx
