// A thread's place in its launch, and the clocks. A cycle takes a nanosecond.
#include "instructions/lanewise.h"

namespace lockstep::ptx {
namespace {

using emulator::Dimensions;

u32 along(const Dimensions& sizes, u32 axis) { return axis == 0 ? sizes.x : axis == 1 ? sizes.y : sizes.z; }

u32 coordinate(u32 index, const Dimensions& sizes, u32 axis) {
  if (sizes.y == 1 && sizes.z == 1) return axis == 0 ? index : 0;
  return axis == 0 ? index % sizes.x : axis == 1 ? index / sizes.x % sizes.y : index / sizes.x / sizes.y;
}

const emulator::Task& task_of(const Group& group) { return group.block->job.task; }

// The mode is the axis.
template <class Read>
void read_special(Group& group, const Instruction& it, Lanes lanes) {
  u64* const out = group.out(it, 0);
  if constexpr (std::is_invocable_v<Read, Group&, u32>) {
    const u64 value = Read()(group, it.mode);
    each(lanes, [&](int lane) { out[lane] = value; });
  } else {
    each(lanes, [&](int lane) { out[lane] = Read()(group, it.mode, lane); });
  }
}

template <class Read>
Handler reading(Read /*read*/) {
  return read_special<Read>;
}

template <int shift>
void read_clock(Group& group, const Instruction& it, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) { group.out(it, 0)[lane] = group.scheduler().now_ns >> shift; });
  group.spend_turn();
  group.note_clock();
}

// Cooperative groups keep the grid's barrier there. Any other launch has none.
u64 grid_workspace(Group& group) {
  constexpr std::size_t bytes = 64;
  emulator::Job& job = group.block->job;
  if (job.task.cooperative && job.grid_workspace == nullptr)
    job.grid_workspace =
        group.scheduler().allocate_zeroed(bytes, emulator::Allocation::Kind::device, job.task.device);
  return reinterpret_cast<std::uintptr_t>(job.grid_workspace);
}

u32 program_shared_bytes(const Group& group) {
  return task_of(group).shared_bytes - group.warp.block.shared_layout.reserved_bytes;
}

std::unordered_map<std::string_view, Handler> special_registers() {
  return {
      {"%tid", reading([](Group& group, u32 axis, int lane) {
         return coordinate(group.thread_of(lane), task_of(group).block, axis);
       })},
      {"%ntid", reading([](Group& group, u32 axis) { return along(task_of(group).block, axis); })},
      {"%ctaid", reading([](Group& group, u32 axis) {
         return coordinate(group.block->knowledge.agent.block, task_of(group).grid, axis);
       })},
      {"%nctaid", reading([](Group& group, u32 axis) { return along(task_of(group).grid, axis); })},
      {"%laneid", reading([](Group&, u32, int lane) { return lane; })},
      {"%warpid", reading([](Group& group, u32) { return group.warp.first_thread / warp_lanes; })},
      {"%nwarpid",
       reading([](Group&, u32) { return emulator::GpuModel::threads_per_multiprocessor / warp_lanes; })},
      {"%smid", reading([](Group& group, u32) { return group.block->multiprocessor; })},
      {"%nsmid", reading([](Group& group, u32) { return group.scheduler().shape.multiprocessors; })},
      {"%lanemask_eq", reading([](Group&, u32, int lane) { return 1U << lane; })},
      {"%lanemask_lt", reading([](Group&, u32, int lane) { return ~(all_lanes << lane); })},
      {"%lanemask_le", reading([](Group&, u32, int lane) { return all_lanes >> (31 - lane); })},
      {"%lanemask_ge", reading([](Group&, u32, int lane) { return all_lanes << lane; })},
      {"%lanemask_gt", reading([](Group&, u32, int lane) { return ~(all_lanes >> (31 - lane)); })},
      {"%total_smem_size", reading([](Group& group, u32) { return program_shared_bytes(group); })},
      {"%dynamic_smem_size", reading([](Group& group, u32) {
         return program_shared_bytes(group) - group.warp.block.shared_layout.static_bytes;
       })},
      {reserved_shared_register, reading([](Group&, u32) { return first_shared_address; })},
      {"%envreg1", reading([](Group& group, u32) { return grid_workspace(group) >> 32; })},
      {"%envreg2", reading([](Group& group, u32) { return grid_workspace(group); })},
      {"%gridid", reading([](Group& group, u32) {
         return u64{group.block->job.agent.chain} << 32 | group.block->job.agent.sequence;
       })},
      {"%clock", read_clock<0>},
      {"%clock64", read_clock<0>},
      {"%clock_hi", read_clock<32>},
      {"%globaltimer", read_clock<0>},
      {"%globaltimer_lo", read_clock<0>},
      {"%globaltimer_hi", read_clock<32>},
  };
}

}  // namespace

std::optional<Operand> read_special_register(Statement& statement, std::string_view name) {
  static const auto& known = *new auto(special_registers());
  const std::string_view stem = name.substr(0, name.find('.')), axis = name.substr(stem.size());
  if (name == "WARP_SZ") return statement.constant(warp_lanes);
  if (!name.starts_with('%') || statement.builder.scopes.find(stem)) return std::nullopt;
  const auto special = known.find(stem);
  if (special == known.end()) {
    for (const char* beginning : {"%envreg", "%pm", "%cluster", "%ncluster", "%is_explicit", "%reserved_smem",
                                  "%aggr_smem", "%current_graph"}) {
      if (name.starts_with(beginning)) throw NotEmulated{fmt::format("the special register {}", name)};
    }
    return std::nullopt;
  }
  statement.require(axis.empty() || axis == ".x" || axis == ".y" || axis == ".z");
  const Operand value = statement.temporary();
  statement.emit(special->second, {value}, axis.empty() ? 0 : axis[1] - 'x');
  return value.read();
}

}  // namespace lockstep::ptx
