#include "ptx/tally.h"

#include <numeric>

namespace lockstep::ptx {
namespace {

using emulator::Allocation;
using emulator::Chain;
using emulator::for_each_lane;

template <class Action>
void for_each_flag_word(const emulator::Touch& touch, Action action) {
  const auto first = reinterpret_cast<std::uintptr_t>(touch.address);
  for (std::uintptr_t word = first / 8; word <= (first + touch.size - 1) / 8; ++word) action(word);
}

}  // namespace

Tally::Tally(const emulator::Block& block)
    : meter_(block.scheduler.meter),
      arena_(block.scheduler.arena),
      gpu_(block.job.task.device),
      launch_(meter_->launches[&block.job]),
      threads_(block.running, {.ready = launch_.start, .reached = launch_.start}),
      unused_((block.running + warp_lanes - 1) / warp_lanes) {}

Tally::~Tally() {
  settle_instructions();
  emulator::Meter::Gpu& gpu = meter_->gpus[gpu_];
  ++gpu.blocks;
  for (const ThreadTally& thread : threads_) {
    gpu.instructions += thread.instructions;
    gpu.ended.follow(thread.reached);
  }
  meter_->longest.follow(gpu.ended);
  for (const auto& [first_load, loop] : loops_) {
    emulator::LoadLoop& total = gpu.loops[{launch_.number, first_load}];
    total.loaded_bytes += loop.loaded_bytes;
    total.bytes_in_flight += std::reduce(loop.most_in_flight.begin(), loop.most_in_flight.end());
  }
}

void Tally::settle_instructions() {
  if (unsettled_ == 0) return;
  for_each_lane(running_.lanes,
                [&](int lane) { threads_[running_.first + lane].instructions += unsettled_; });
  unsettled_ = 0;
}

// ptxas drops a move, so its result is as far from being there as its source.
void Tally::before(const Instruction& it, emulator::ThreadSet lanes, Lanes doing, std::uint32_t frame) {
  if (lanes != running_) settle_instructions();
  it_ = &it;
  running_ = lanes;
  unsettled_ += it.weight;
  frame_ = frame;
  doing_ = doing;
  Lanes waiting = 0;
  for (const Unused& loaded : unused()) {
    for_each_lane(it.read_registers, [&](int operand) {
      if (loaded.place == frame + it.operands[operand]) waiting |= loaded.lanes & doing;
    });
  }
  loading_ = it.is_move ? waiting : 0;
  if (!it.is_move && waiting != 0) use_loads(waiting);
}

void Tally::after() {
  for_each_lane(it_->written_registers, [&](int operand) {
    const std::uint32_t place = frame_ + it_->operands[operand];
    const auto known = std::ranges::find(unused(), place, &Unused::place);
    if (known != unused().end()) {
      known->lanes = (known->lanes & ~doing_) | loading_;
    } else if (loading_ != 0) {
      unused().push_back({place, loading_});
    }
  });
}

void Tally::use_loads(Lanes lanes) {
  for (Unused& loaded : unused()) loaded.lanes &= ~lanes;
  std::erase_if(unused(), [](const Unused& loaded) { return loaded.lanes == 0; });
  for_each_lane(lanes, [&](int lane) { threads_[running_.first + lane].first_load = nullptr; });
}

// If so, the round of its loop that has just ended is not counted.
bool Tally::repeats_poll(ThreadTally& thread, const void* address) {
  settle_instructions();
  const auto earlier = std::ranges::find_if(
      thread.polls, [&](const Poll& poll) { return poll.instruction == it_ && poll.address == address; });
  if (earlier == thread.polls.end()) {
    thread.polls.push_back({it_, address, thread.instructions});
    return false;
  }
  thread.instructions = earlier->instructions;
  thread.polls.erase(earlier + 1, thread.polls.end());
  return true;
}

void Tally::load(const emulator::Touch& touch, bool is_echo) {
  ThreadTally& thread = threads_[touch.thread];
  const Allocation& memory = *arena_.find(touch.address);
  const bool is_strong = touch.order != emulated::Order::weak;
  const bool is_repeat = is_strong && repeats_poll(thread, touch.address);
  const bool is_remote = memory.kind == Allocation::Kind::device && memory.device != gpu_;
  if (is_remote) thread.reached.follow(thread.ready.after(2));
  if (is_strong) {
    for_each_flag_word(touch, [&](std::uintptr_t word) {
      const auto stored = meter_->flags.find(word);
      if (stored == meter_->flags.end()) return;
      const Chain seen = stored->second.after(is_remote || memory.kind == Allocation::Kind::pinned ? 1 : 0);
      thread.ready.follow(seen);
      thread.reached.follow(seen);
    });
  }
  if (memory.kind == Allocation::Kind::shared || memory.is_constant) return;
  loading_ |= Lanes{1} << touch.thread % warp_lanes;
  if (is_echo || is_repeat) return;
  if (thread.first_load == nullptr) {
    thread.first_load = it_;
    thread.bytes_in_flight = 0;
  }
  thread.bytes_in_flight += touch.size;
  Loop& loop = loops_[thread.first_load];
  loop.loaded_bytes += touch.size;
  loop.most_in_flight.resize(threads_.size());
  loop.most_in_flight[touch.thread] = std::max(loop.most_in_flight[touch.thread], thread.bytes_in_flight);
}

// A flag that nobody reads during the call, as a credit for a later one, holds nothing up.
void Tally::store(const emulator::Touch& touch) {
  ThreadTally& thread = threads_[touch.thread];
  const Allocation& memory = *arena_.find(touch.address);
  if (memory.kind != Allocation::Kind::shared) thread.polls.clear();
  const bool is_remote = memory.kind == Allocation::Kind::pinned ||
                         (memory.kind == Allocation::Kind::device && memory.device != gpu_);
  Chain arrival = thread.reached.after(is_remote ? 1 : 0);
  if (touch.order == emulated::Order::weak) {
    if (memory.kind == Allocation::Kind::device) meter_->longest.follow(arrival);
    return;
  }
  if (touch.order == emulated::Order::synchronizing && touch.scope == kernels::Scope::system)
    ++arrival.fences;
  for_each_flag_word(touch, [&](std::uintptr_t word) {
    Chain& flag = meter_->flags[word];
    touch.updates ? flag.follow(arrival) : void(flag = arrival);
  });
}

void Tally::fence(std::uint32_t thread, kernels::Scope scope) {
  if (scope != kernels::Scope::system) return;
  ++threads_[thread].reached.fences;
  threads_[thread].ready = threads_[thread].reached;
}

void Tally::arrive(emulator::ThreadSet threads, Chain& common) {
  for_each_lane(threads.lanes, [&](int lane) { common.follow(threads_[threads.first + lane].reached); });
}

void Tally::leave(emulator::ThreadSet threads, const Chain& common, bool is_barrier) {
  for_each_lane(threads.lanes, [&](int lane) {
    ThreadTally& thread = threads_[threads.first + lane];
    thread.ready = thread.reached = common;
    if (is_barrier) thread.polls.clear();
  });
}

}  // namespace lockstep::ptx
