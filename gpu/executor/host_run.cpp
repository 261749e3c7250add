#include "executor/host_run.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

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

  // Of the step in hand.
  bool has_moved = false;
  std::vector<net::Loan> arrivals;
  net::Loan room;  // In the output, for a message that is only copied there.
  net::Loan lent;  // Of the input or the output. The step ends once the network has let go of it.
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
  if (wiring == nullptr) arguments_.slices = 1;
  is_abandoned_.store(false, std::memory_order_relaxed);
  stalls_.clear();
}

ProgramSync HostRun::sync_of(const LaneState& lane, std::uint32_t index) const {
  ProgramSync sync = lane.program.sync(index);
  sync.semaphore = sync.semaphore * arguments_.slices + lane.round.slice;
  return sync;
}

Endpoint HostRun::locate(const LaneState& lane, const ProgramOperand& operand, std::uint32_t part) const {
  return kernels::locate(arguments_, lane.program.header(), operand, lane.round, part);
}

bool HostRun::pass_waits(LaneState& lane, const ProgramStep& step) {
  for (; lane.waits_passed < step.waits; ++lane.waits_passed) {
    const ProgramSync sync = sync_of(lane, step.first_sync + lane.waits_passed);
    if (!is_due(sync, lane.round)) continue;
    lane.awaited = sync.peer;
    if (wiring_ != nullptr) {
      if (sync.kind == SyncKind::message ? receive(lane, step, sync) : wiring_->take(lane.lane.rank, sync))
        continue;
      return false;
    }
    Semaphore& semaphore = semaphores_[sync.serial];
    if (std::atomic_ref(semaphore.signals).load(std::memory_order_acquire) == semaphore.waits) return false;
    ++semaphore.waits;
  }
  return true;
}

bool HostRun::receive(LaneState& lane, const ProgramStep& step, const ProgramSync& wait) {
  const ProgramOperand& measure = lane.program.operand(step.first_operand + step.measure);
  if (!lane.room && !step.computes && step.width == 1 && measure.memory == Area::output) {
    const Endpoint output = locate(lane, measure, 0);
    lane.room = net::lend({output.address, std::size_t{output.length} * arguments_.element_bytes});
  }
  net::Loan message = wiring_->receive(lane.lane.rank, wait, lane.room);
  if (!message) return false;
  lane.arrivals.push_back(std::move(message));
  return true;
}

void HostRun::locate_all(const LaneState& lane, const ProgramStep& step, std::uint32_t part,
                         Worker& worker) const {
  worker.endpoints.clear();
  for (std::uint32_t i = 0; i < step.sources + step.destinations; ++i) {
    const ProgramOperand& operand = lane.program.operand(step.first_operand + i);
    Endpoint& endpoint = worker.endpoints.emplace_back(locate(lane, operand, part));
    if (!endpoint.is_input) continue;
    const Extent& input = extents_[operand.owner];
    endpoint.scalar_bits = input.scalar_bits;
    if (input.scalar_address != nullptr)
      std::memcpy(&endpoint.scalar_bits, input.scalar_address, arguments_.element_bytes);
  }
}

// A message has a tile for each part of the step's width. It ends with its sender's buffer, which a step that
// has only scratch knows nothing of.
void HostRun::point_at_arrivals(LaneState& lane, const ProgramStep& step, std::uint32_t part,
                                Worker& worker) {
  const std::size_t stride = tile_length(arguments_, lane.round),
                    length = worker.endpoints[step.measure].length;
  for (std::uint32_t i = 0, next = 0; i < step.sources; ++i) {
    const ProgramOperand& operand = lane.program.operand(step.first_operand + i);
    if (operand.memory != Area::far_scratch) continue;
    net::Loan& message = lane.arrivals[next++];
    const std::size_t unit = std::size_t{arguments_.element_bytes} * operand.chunk_units;
    if (message->bytes.size() < (part * stride + length) * unit) {
      const net::Loan padded = wiring_->buffer(step.width * stride * unit);
      std::fill(net::copy(message->bytes, padded->bytes.data()), std::to_address(padded->bytes.end()),
                std::byte{0});
      message = padded;
    }
    worker.endpoints[i].address = message->bytes.data() + part * stride * unit;
  }
}

// All who get the same bytes get one message, which is a part of the caller's own buffers wherever that has
// them.
void HostRun::move_with_messages(LaneState& lane, const ProgramStep& step, Worker& worker) {
  const ProgramOperand* const operands = &lane.program.operand(step.first_operand);
  const std::size_t stride = tile_length(arguments_, lane.round);
  std::array<net::Loan, 2> messages;  // Narrow, and wide.
  std::array<std::size_t, 2> filled{};
  for (std::uint32_t part = 0; part < step.width; ++part) {
    locate_all(lane, step, part, worker);
    std::pmr::vector<Endpoint>& endpoints = worker.endpoints;
    const std::size_t length = endpoints[step.measure].length;
    if (length == 0) continue;
    point_at_arrivals(lane, step, part, worker);
    const bool copies = !step.computes && !(arguments_.reduction.scales && endpoints[0].is_input);
    for (std::uint32_t i = copies ? 0 : step.sources;
         step.forwards && step.width == 1 && !lane.lent && i < endpoints.size(); ++i) {
      if (operands[i].memory > Area::output) continue;
      messages[0] = lane.lent =
          net::lend({endpoints[i].address, filled[0] = length * arguments_.element_bytes});
    }
    std::size_t kept = step.sources;
    for (std::uint32_t i = step.sources; i < endpoints.size(); ++i) {
      if (operands[i].memory == Area::far_scratch) {
        const std::size_t kind = operands[i].wide ? 1 : 0,
                          unit = std::size_t{arguments_.element_bytes} * operands[i].chunk_units;
        if (filled[kind] > part * stride * unit) continue;
        if (!messages[kind]) messages[kind] = wiring_->buffer(step.width * stride * unit);
        endpoints[i].address = messages[kind]->bytes.data() + part * stride * unit;
        std::fill(messages[kind]->bytes.data() + filled[kind], endpoints[i].address, std::byte{0});
        filled[kind] = (part * stride + length) * unit;
      }
      endpoints[kept++] = endpoints[i];
    }
    if (kept > step.sources) worker.mover.move(step, std::span(endpoints).first(kept), length);
  }
  for (std::uint32_t i = step.sources, next = step.first_sync + step.waits;
       i < step.sources + step.destinations; ++i) {
    if (operands[i].memory != Area::far_scratch) continue;
    while (lane.program.sync(next).kind != SyncKind::message) ++next;
    net::Loan& message = messages[operands[i].wide ? 1 : 0];
    if (!message) message = net::lend({});
    if (message->keeper && message.use_count() == 1)
      message->bytes = message->bytes.first(filled[operands[i].wide ? 1 : 0]);
    const ProgramSync sync = sync_of(lane, next++);
    lane.awaited = sync.peer;
    wiring_->send(lane.lane.rank, sync, message, lane.program.header().depth);
  }
  lane.arrivals.clear();
  lane.room = nullptr;
}

void HostRun::signal(const LaneState& lane, const ProgramStep& step) {
  for (std::uint32_t i = 0; i < step.signals; ++i) {
    const ProgramSync sync = sync_of(lane, step.first_sync + step.waits + i);
    if (!is_due(sync, lane.round) || sync.kind == SyncKind::message) continue;
    if (wiring_ != nullptr) {
      wiring_->signal(lane.lane.rank, sync);
    } else {
      const std::atomic_ref signals(semaphores_[sync.serial].signals);
      signals.store(signals.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }
  }
}

// Runs the lane's next step, unless it would have to wait.
bool HostRun::advance(LaneState& lane, Worker& worker) {
  const ProgramStep step = lane.program.step(lane.lane.first_step + lane.step);
  if (!pass_waits(lane, step)) return false;
  if (step.forwards || !lane.arrivals.empty()) {
    if (!std::exchange(lane.has_moved, true)) move_with_messages(lane, step, worker);
    if (lane.lent.use_count() > 1) return false;
    lane.lent = nullptr;
    lane.has_moved = false;
  } else {
    for (std::uint32_t part = 0; step.sources > 0 && part < step.width; ++part) {
      locate_all(lane, step, part, worker);
      worker.mover.move(step, worker.endpoints, worker.endpoints[step.measure].length);
    }
  }
  signal(lane, step);
  lane.waits_passed = 0;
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
    for (std::uint32_t i = 0; i < part->lanes * arguments_.slices; ++i)
      lanes.push_back({view, view.lane(i % part->lanes), first_round(arguments_, i / part->lanes)});
  }
  const auto recall = [&](std::pmr::vector<LaneState>* unfinished) {
    for (const LaneState& lane : *unfinished) {
      for (const net::Loan* loan : {&lane.room, &lane.lent}) {
        if (*loan) wiring_->recall(*loan);
      }
    }
  };
  const std::unique_ptr<std::pmr::vector<LaneState>, decltype(recall)> recalls(&lanes, recall);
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
