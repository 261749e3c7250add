// The plan executor. Each block runs one lane of one rank for one slice of the tiles.
#include "kernels/group_member.h"
#include "kernels/move.h"
#include "kernels/proxy_post.h"
#include "lockstep/kernels/semaphore.h"

namespace lockstep::kernels {

class LaneExecutor {
 public:
  LOCKSTEP_DEVICE explicit LaneExecutor(const Arguments& arguments)
      : arguments_(arguments),
        program_(arguments.program),
        lane_(program_.lane(block_index() / arguments.slices)),
        round_(first_round(arguments, block_slice(arguments))),
        failed_(has_given_up(arguments, lane_.rank)) {
    name_rank(lane_.rank);
  }

  template <class Element>
  LOCKSTEP_DEVICE void run() {
    for (; round_.number < round_.count; ++round_.number) {
      for (std::uint32_t i = 0; i < lane_.steps; ++i) {
        if (!run_step<Element>(program_.step(lane_.first_step + i))) return;
      }
    }
    if (lane_.posts) drain_proxy_fifo(arguments_, lane_.rank);
  }

 private:
  template <class Element>
  LOCKSTEP_DEVICE bool run_step(const ProgramStep& step) {
    each_due(step.first_sync, step.waits,
             [&](const Semaphore& end, bool) { failed_ = failed_ || !wait(arguments_, end); });
    for (std::uint32_t part = 0; part < step.width; ++part) {
      list_endpoints(step, part);
      if (barrier_any(failed_)) return false;
      if (step.sources > 0) move<Element>(step);
      barrier();
      if (step.forwards && !forward(step)) return false;
    }
    each_due(step.first_sync + step.waits, step.signals, [&](const Semaphore& end, bool forwarded) {
      if (!forwarded) return signal(arguments_, end);
      failed_ = failed_ || !post_signal(arguments_, end);
    });
    return true;
  }

  LOCKSTEP_DEVICE bool forward(const ProgramStep& step) {
    const std::uint32_t length = endpoints()[step.measure].length;
    for (std::uint32_t i = step.sources + thread_index(); i < step.sources + step.destinations;
         i += thread_count()) {
      const ProgramOperand operand = program_.operand(step.first_operand + i);
      if (operand.receiver != 0 && length > 0)
        failed_ = failed_ ||
                  !post(arguments_, lane_.rank, proxy_op_of(arguments_, operand, endpoints()[i], length));
    }
    return !barrier_any(failed_);
  }

  // The threads share the syncs out, so that a step with many peers takes one round trip.
  template <class Action>
  LOCKSTEP_DEVICE void each_due(std::uint32_t first, std::uint32_t count, Action action) const {
    for (std::uint32_t i = thread_index(); i < count; i += thread_count()) {
      const ProgramSync sync = program_.sync(first + i);
      if (is_due(sync, round_))
        action({lane_.rank, sync.peer, sync.semaphore * arguments_.slices + round_.slice, sync.far},
               sync.forwarded);
    }
  }

  LOCKSTEP_DEVICE void list_endpoints(const ProgramStep& step, std::uint32_t part) const {
    for (std::uint32_t i = thread_index(); i < step.sources + step.destinations; i += thread_count()) {
      const ProgramOperand operand = program_.operand(step.first_operand + i);
      Endpoint endpoint = locate(arguments_, program_.header, operand, round_, part);
      if (endpoint.is_input && arguments_.reduction.scales) {
        endpoint.scalar_bits = load_scalar(extent(arguments_, operand.owner), arguments_.element_bytes);
      }
      endpoints()[i] = endpoint;
    }
  }

  template <class Element>
  LOCKSTEP_DEVICE void move(const ProgramStep& step) const {
    const Endpoint* sources = endpoints();
    const std::uint64_t bytes = std::uint64_t{sources[step.measure].length} * Element::bytes;
    if (bytes == 0) return;
    const Share share{thread_index(), thread_count()};
    if (step.computes || (arguments_.reduction.scales && sources[0].is_input)) {
      reduce_packs<Element, true>({sources, step.sources, step.destinations, bytes, step.finishes}, share,
                                  arguments_.reduction);
    } else {
      copy_packs({sources, 1, step.destinations, bytes, false}, share);
    }
  }

  LOCKSTEP_DEVICE static Endpoint* endpoints() { return static_cast<Endpoint*>(shared_memory()); }

  const Arguments& arguments_;
  ProgramView program_;
  ProgramLane lane_;
  Round round_;
  bool failed_;
};

template <class Element>
LOCKSTEP_DEVICE void execute(const Arguments& arguments) {
  LaneExecutor(arguments).run<Element>();
}

LOCKSTEP_COLLECTIVE_KERNELS(execute)

}  // namespace lockstep::kernels
