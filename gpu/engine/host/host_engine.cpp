#include "engine/host/host_engine.h"

#include <algorithm>
#include <cstring>

#include "engine/host/host_p2p_batch.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

// Tiles of at most 16 sweeps stay in a core's second-level cache.
constexpr std::uint64_t sweep_bytes = 8 << 10;
constexpr std::uint64_t network_sweep_bytes = 32 << 10;  // Each tile is a message, with a price of its own.
constexpr std::size_t default_scratch_bytes = 1 << 20;
constexpr std::size_t default_scratch_bytes_among_processes = 4 << 20;

// Threads that are launched together get new semaphores with each call, as many as it needs.
std::uint32_t standing_semaphores(const CommContext& comm) { return comm.is_one_launch_set() ? 0 : 128; }

LaunchShape shape_of(const Work& work, const kernels::Arguments& arguments) {
  return {static_cast<int>(work.code.program->most_lanes * arguments.slices), 1};
}

std::uint64_t rounds_of(const kernels::Arguments& arguments) {
  return divide_up(arguments.tiling.tiles, arguments.slices);
}

}  // namespace

std::size_t HostEngine::scratch_bytes_for(const CommContext& comm) {
  if (comm.settings.scratch_bytes != 0) return comm.settings.scratch_bytes / 16 * 16;
  if (comm.is_one_launch_set()) return default_scratch_bytes;
  return std::max(default_scratch_bytes_among_processes, 4096 * comm.devices.size());
}

HostEngine::HostEngine(CommContext& its_comm, std::size_t spare_bytes)
    : Engine(its_comm, 0),
      scratch_bytes_(scratch_bytes_for(comm)),
      windows_(comm, {scratch_bytes_, 0, standing_semaphores(comm)}, spare_bytes),
      semaphores_(view().collectives, standing_semaphores(comm)),
      channel_semaphores_(view().channels, channel_semaphores) {
  if (comm.routes.uses_network) connections_.emplace(comm);
}

Target HostEngine::target() const {
  const auto forwards = [this](int from, int to) {
    return windows_.path(from, to) == kernels::Path::forwarded;
  };
  return {.domains = comm.routes.domain,
          .reaches = std::not_fn(forwards),
          .forwards = forwards,
          .carriage = Carriage::messages};
}

PeerAccess HostEngine::access(bool buffers_reach_peers) const {
  if (comm.routes.uses_network) return PeerAccess::messages;
  return buffers_reach_peers ? PeerAccess::buffers : PeerAccess::scratch;
}

std::string HostEngine::obstacle(const Code& code, Type /*type*/) {
  if (!comm.is_one_launch_set() && code.program->pair_semaphores > standing_semaphores(comm)) {
    return fmt::format("it needs {} semaphores between two ranks, and has {}", code.program->pair_semaphores,
                       standing_semaphores(comm));
  }
  return scratch_obstacle(*code.program, scratch_bytes_);
}

std::unique_ptr<HostEngine::Task> HostEngine::make_task() {
  const std::size_t window_bytes = std::max<std::size_t>(scratch_bytes_ / comm.ranks(), 4096);
  return std::make_unique<Task>(comm, HostWires(comm, semaphores_, connections(), window_bytes));
}

// A series of calls that is repeated gets the same tasks, whose memory then fits.
HostEngine::Task& HostEngine::free_task() {
  constexpr std::size_t most_kept = 64;
  const auto is_free = [&](std::size_t at) { return tasks_[at]->users.load(std::memory_order_acquire) == 0; };
  if (!tasks_.empty() && is_free(0)) next_task_ = 0;
  while (next_task_ == 0 && tasks_.size() > most_kept && is_free(tasks_.size() - 1)) tasks_.pop_back();
  while (next_task_ < tasks_.size() && !is_free(next_task_)) ++next_task_;
  if (next_task_ == tasks_.size()) tasks_.push_back(make_task());
  return *tasks_[next_task_++];
}

// Between machines, a call of several rounds and one lane has a second slice, whose messages are on the wire
// while the first one's are added.
SlicedTiling HostEngine::tiling_of(const Work& work) const {
  const Program& program = *work.code.program;
  TilingRequest request{
      work.count, static_cast<std::uint32_t>(size_of(work.type)), work.code.even_pieces, scratch_bytes_, 1,
      sweep_bytes};
  if (!connections_) return choose_tiling(program, request);
  request.scratch_bytes =
      std::min(scratch_bytes_, std::max(Channel::max_lent_bytes, least_scratch_bytes(program)));
  request.sweep_bytes = network_sweep_bytes;
  const SlicedTiling single = choose_tiling(program, request);
  if (single.tiling.tiles == 1 || program.most_lanes > 1 || std::ranges::max(comm.routes.host) == 0 ||
      2 * program.pair_semaphores > standing_semaphores(comm))
    return single;
  request.most_slices = 2;
  return choose_tiling(program, request);
}

kernels::Arguments HostEngine::arguments_of(const Work& work) const {
  const auto [tiling, slices] = tiling_of(work);
  return {.memory = view().collectives.data(),
          .slices = slices,
          .element_bytes = static_cast<std::uint32_t>(size_of(work.type)),
          .reduction = work.reduction,
          .tiling = tiling};
}

Launched HostEngine::launch(Work work) {
  Task& task = free_task();
  task.wires.call = announce(work);
  task.kernel = work.code.host_kernel;
  task.kernels_operation = work.operations[0];
  if (task.kernel) return {task.kernel->shape, task.kernel->rounds, &task};
  const kernels::Arguments arguments = arguments_of(work);
  task.plan.prepare(work.code.program, work.type, arguments, work.extents_on(comm.devices[0]),
                    comm.is_one_launch_set() ? nullptr : &task.wires);
  return {shape_of(work, arguments), rounds_of(arguments), &task};
}

class HostEngine::RepeatedPlan final : public HostKernel {
 public:
  RepeatedPlan(Task& task, const Work& work, const kernels::Arguments& arguments)
      : task_(task),
        program_(work.code.program),
        type_(work.type),
        arguments_(arguments),
        offsets_(work.extents.begin(), work.extents.end()),
        extents_(offsets_) {
    input_bytes = work.operations[0]->input.size();
    output_bytes = work.operations[0]->output.size();
    rounds = rounds_of(arguments);
    shape = shape_of(work, arguments);
  }

  void run(const Operands& operands, const CallLog::Entry& entry, net::SideWork* side_work) const override {
    for (std::size_t i = 0; i < extents_.size(); ++i) {
      std::byte* base =
          program_->extents[i].side == Side::input ? const_cast<std::byte*>(operands.input) : operands.output;
      extents_[i].address = base + reinterpret_cast<std::uintptr_t>(offsets_[i].address);
      extents_[i].scalar_bits = operands.scalar_bits;
    }
    task_.wires.call = entry;
    task_.plan.prepare(program_, type_, arguments_, extents_, &task_.wires);
    task_.run(task_.comm.local_ranks(), side_work);
  }

 private:
  Task& task_;
  std::shared_ptr<const Program> program_;
  Type type_;
  kernels::Arguments arguments_;
  std::vector<kernels::Extent> offsets_;
  mutable std::vector<kernels::Extent> extents_;
};

// Only with a network is it sure that no plan touches another rank's buffers.
std::shared_ptr<const HostKernel> HostEngine::repeatable(const Work& work) {
  if (!connections_) return nullptr;
  if (!repeated_task_) repeated_task_ = make_task();
  return std::make_shared<RepeatedPlan>(*repeated_task_, work, arguments_of(work));
}

void HostEngine::Task::run(std::span<const int> ranks, net::SideWork* side_work) {
  AbortState& abort = comm.abort();
  if (kernel) {
    if (abort.flags.is_stopped()) abort.throw_verdict();  // An earlier call may have left off in mid-step.
    const Operation& own = *kernels_operation;
    HostKernel::Operands operands{own.input.data(), own.output.data(), own.scalar_bits};
    if (own.device_scalar != nullptr)
      std::memcpy(&operands.scalar_bits, own.device_scalar, size_of(own.call.type));
    return kernel->run(operands, wires.call, side_work);
  }
  const std::vector<HostRun::Stall> stalls = plan.run(ranks, abort.wait(side_work));
  for (const auto [rank, peer] : stalls) abort.flags.note_wait(rank, peer, wires.call.number);
  if (!stalls.empty() && !abort.flags.is_stopped()) abort.flags.note_timeout();
  comm.group->proxy.hand_over();
  if (!stalls.empty() || !comm.is_one_launch_set()) abort.check();
}

std::unique_ptr<P2pBatch> HostEngine::start_messages(std::span<Operation* const> messages, bool /*beside*/) {
  return std::make_unique<HostP2pBatch>(comm, messages, windows_, channel_semaphores_, connections());
}

}  // namespace lockstep
