#include "executor/host_run.h"

#include <algorithm>
#include <cstring>

#include "executor/float_mode.h"
#include "executor/host_move.h"
#include "executor/stack_room.h"

namespace lockstep {

using namespace kernels;

struct HostRun::LaneState {
  bool done() const { return round.number == round.count || lane.steps == 0; }

  ProgramView program;
  ProgramLane lane;
  Round round;
  std::uint32_t step = 0;
  std::uint32_t waits_passed = 0;
  int awaited = -1;
};

struct HostRun::Worker {
  HostMover mover;
  std::pmr::vector<Endpoint> endpoints;
};

void HostRun::prepare(std::shared_ptr<const Program> program, Type type, const Arguments& arguments,
                      std::span<const Extent> extents, HostWiring* wiring) {
  program_ = std::move(program);
  type_ = type;
  arguments_ = arguments;
  extents_.assign(extents.begin(), extents.end());
  wiring_ = wiring;
  semaphores_.assign(wiring == nullptr ? program_->semaphores : 0, {});
  arguments_.staged_extents = extents_.data();
  arguments_.slices = 1;
  is_abandoned_.store(false, std::memory_order_relaxed);
  stalls_.clear();
}

bool HostRun::pass_waits(LaneState& lane, const ProgramStep& step) {
  for (; lane.waits_passed < step.waits; ++lane.waits_passed) {
    const ProgramSync sync = lane.program.sync(step.first_sync + lane.waits_passed);
    if (!is_due(sync, lane.round)) continue;
    lane.awaited = sync.peer;
    if (wiring_ != nullptr) {
      if (wiring_->take(lane.lane.rank, sync)) continue;
      return false;
    }
    Semaphore& semaphore = semaphores_[sync.serial];
    if (std::atomic_ref(semaphore.signals).load(std::memory_order_acquire) == semaphore.waits) return false;
    ++semaphore.waits;
  }
  lane.waits_passed = 0;
  return true;
}

void HostRun::move(const LaneState& lane, const ProgramStep& step, Worker& worker) {
  for (std::uint32_t part = 0; step.sources > 0 && part < step.width; ++part) {
    worker.endpoints.clear();
    for (std::uint32_t i = 0; i < step.sources + step.destinations; ++i) {
      const ProgramOperand operand = lane.program.operand(step.first_operand + i);
      Endpoint& endpoint =
          worker.endpoints.emplace_back(locate(arguments_, lane.program.header(), operand, lane.round, part));
      if (!endpoint.is_input) continue;
      const Extent& input = extents_[operand.owner];
      endpoint.scalar_bits = input.scalar_bits;
      if (input.scalar_address != nullptr)
        std::memcpy(&endpoint.scalar_bits, input.scalar_address, arguments_.element_bytes);
    }
    worker.mover.move(step, worker.endpoints);
    const std::uint32_t length = worker.endpoints[step.measure].length;
    for (std::uint32_t i = step.sources; step.forwards && length > 0 && i < worker.endpoints.size(); ++i) {
      const ProgramOperand operand = lane.program.operand(step.first_operand + i);
      if (operand.receiver != 0)
        wiring_->forward(proxy_op_of(arguments_, operand, worker.endpoints[i], length));
    }
  }
}

// Runs the lane's next step, unless it would have to wait.
bool HostRun::advance(LaneState& lane, Worker& worker) {
  const ProgramStep step = lane.program.step(lane.lane.first_step + lane.step);
  if (!pass_waits(lane, step)) return false;
  move(lane, step, worker);
  for (std::uint32_t i = 0; i < step.signals; ++i) {
    const ProgramSync sync = lane.program.sync(step.first_sync + step.waits + i);
    if (!is_due(sync, lane.round)) continue;
    if (wiring_ != nullptr) {
      wiring_->signal(lane.lane.rank, sync);
    } else {
      const std::atomic_ref signals(semaphores_[sync.serial].signals);
      signals.store(signals.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }
  }
  if (++lane.step == lane.lane.steps) {
    lane.step = 0;
    ++lane.round.number;
  }
  return true;
}

std::vector<HostRun::Stall> HostRun::run(std::span<const int> ranks, const net::Wait& wait) {
  StackRoom<16 << 10> room;
  std::pmr::vector<LaneState> lanes(&room);
  for (const int rank : ranks) {
    const auto part = std::ranges::lower_bound(program_->parts, rank, {}, &Program::Part::domain);
    const ProgramView view(part->bytes.data());
    for (std::uint32_t i = 0; i < part->lanes; ++i)
      lanes.push_back({view, view.lane(i), first_round(arguments_, 0)});
  }
  const DefaultFloatMode float_mode;
  const HostMover::Kind kind(type_, arguments_.reduction);
  Worker worker{HostMover(kind), std::pmr::vector<Endpoint>(&room)};
  worker.endpoints.reserve(program_->most_operands);
  const auto must_stop = [&] {
    return is_abandoned_ || (wait.stop != nullptr && wait.stop->should_stop(false));
  };
  ++threads_inside_;
  wait.until([&] {
    bool moved = false;
    for (LaneState& lane : lanes) {
      while (!lane.done() && !must_stop() && advance(lane, worker)) moved = true;
    }
    std::erase_if(lanes, [](const LaneState& lane) { return lane.done(); });
    if (lanes.empty() || is_abandoned_) return net::Poll::done;
    if (moved) return net::Poll::moved;
    return wiring_ != nullptr && wiring_->progress() ? net::Poll::busy : net::Poll::idle;
  });
  if (lanes.empty()) {
    --threads_inside_;
    return {};
  }
  is_abandoned_ = true;
  std::unique_lock lock(stalls_mutex_);
  for (const LaneState& lane : lanes) stalls_.push_back({lane.lane.rank, lane.awaited});
  lock.unlock();
  --threads_inside_;
  net::Wait{wait.platform}.until([&] { return threads_inside_ == 0; });
  lock.lock();
  return stalls_;
}

}  // namespace lockstep
