// The plan executor. Each block runs one lane of one rank for one slice of the tiles.
//
// Between two barriers the block makes one turn's moves. Meanwhile its first warp signals for the turn
// before, and looks whether the next can start. Where signals have fences, that warp moves no data.
#include "kernels/group_member.h"
#include "kernels/lane_control.h"
#include "kernels/packets.h"

namespace lockstep::kernels {

// These are calls, so that all types share them, and each has the registers to itself.
LOCKSTEP_DEVICE_CALL void start_lane(LaneControl& control, const Arguments& arguments) {
  control.start(arguments);
}
LOCKSTEP_DEVICE_CALL void pass_on(LaneControl& control, bool starts) { control.pass_on(starts); }
LOCKSTEP_DEVICE_CALL bool prepare(LaneControl& control, std::uint32_t task) {
  return control.prepare(reinterpret_cast<Task*>(shared_at(task)));
}

LOCKSTEP_DEVICE_CALL void copy_in_memory(std::uint32_t place, std::uint32_t element_bytes,
                                         std::uint32_t spared) {
  const Task& task = task_at(place);
  side_by_side(
      task.moves, thread_index() - spared, thread_count() - spared,
      [&](std::uint32_t move, const Share& share) { copy_packs(move_of(task, move, element_bytes), share); });
}

template <class Element>
LOCKSTEP_DEVICE_CALL void reduce_in_memory(std::uint32_t place, Reduction reduction, std::uint32_t spared) {
  const Task& task = task_at(place);
  for (std::uint32_t move = 0; move < task.moves; ++move) {
    reduce_packs<Element, true>(move_of(task, move, Element::bytes),
                                {thread_index() - spared, thread_count() - spared}, reduction,
                                task.kind == Task::plain_sum);
  }
}

// False if the rank has to give up.
template <class Element>
LOCKSTEP_DEVICE bool make_moves(const Arguments& arguments, std::uint32_t place) {
  const Task& task = task_at(place);
  const Task::Kind kind = task.kind;
  if (task.packets != ProgramStep::no_packets) {
    if (kind == Task::plain_copy) return copy_whole_packets(arguments, place);
    return kind == Task::copy ? copy_packets(arguments, place) : reduce_packets<Element>(arguments, place);
  }
  const bool copies = kind == Task::copy || kind == Task::plain_copy;
  const std::uint32_t spared = arguments.spared_threads;
  if (thread_index() >= spared)
    copies ? copy_in_memory(place, Element::bytes, spared)
           : reduce_in_memory<Element>(place, arguments.reduction, spared);
  return true;
}

template <class Element>
LOCKSTEP_DEVICE void execute(const Arguments& arguments) {
  const bool controls = thread_index() < warp_size();
  LaneControl control;
  if (controls) start_lane(control, arguments);
  std::uint32_t place = 0;  // Of the task in hand.
  for (bool is_moving = false, is_going = true;;) {
    if (is_moving) {
      const Task& task = task_at(place);
      if (task.kind >= Task::end)
        return task.kind == Task::drain ? drain_proxy_fifo(arguments, task.rank) : void();
      if (task.kind != Task::idle) is_going = make_moves<Element>(arguments, place);
    }
    const std::uint32_t next_place = arguments.shared.second_task - place;
    bool is_ready = !is_moving || next_place != place;
    if (controls && is_ready) is_ready = prepare(control, next_place);
    const bool stalls = barrier_any(!is_ready || !is_going);
    if (stalls && !is_moving) return;
    is_moving = !stalls;
    if (is_moving) place = next_place;
    if (controls) pass_on(control, is_moving);
  }
}

LOCKSTEP_COLLECTIVE_KERNELS(execute)

}  // namespace lockstep::kernels
