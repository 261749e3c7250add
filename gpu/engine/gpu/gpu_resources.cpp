#include "engine/gpu/gpu_resources.h"

#include <algorithm>
#include <bit>
#include <set>

#include "algorithms/parts/built_in.h"
#include "device/gpu_arguments.h"
#include "executor/prices.h"
#include "executor/tiling.h"
#include "kernels/limits.h"
#include "kernels/program.h"

namespace lockstep {
namespace {

// Blocks that wait for other GPUs leave most of this one free. Another communicator's
// kernel that could not start here would deadlock with ours if it had started there.
constexpr int share_across_gpus = 4;

std::vector<const Kernel*> collective_kernels(Gpu& gpu) {
  std::vector<const Kernel*> all;
  for (const Type type : all_types()) {
    for (const char* family : {"execute", "two_shot"})
      all.push_back(&gpu.kernel(algorithms::kernel_name(family, type)));
  }
  return all;
}

// Fewer threads never mean fewer blocks, so the least of each over all GPUs holds on every one.
void reduce_to_gpu(Capacity& capacity, Gpu& gpu) {
  const Gpu::Current current(gpu);
  const std::vector<const Kernel*> all = collective_kernels(gpu);
  for (const Kernel* kernel : all) capacity.threads = std::min(capacity.threads, kernel->best_threads);
  for (const Kernel* kernel : all) {
    capacity.blocks =
        std::min(capacity.blocks, gpu.resident_blocks(*kernel, capacity.threads, kernels::most_shared_bytes));
  }
}

struct Sharing {
  int most_processes = 1;
  int most_ranks = 1;
};

Sharing sharing_of_gpus(const CommContext& comm) {
  std::map<std::pair<int, int>, std::vector<int>> tenants;
  for (int rank = 0; rank < comm.ranks(); ++rank) {
    const int process = comm.process_of(rank);
    tenants[{comm.routes.host[process], comm.routes.gpu[rank]}].push_back(process);
  }
  Sharing sharing;
  for (const auto& [gpu, by_rank] : tenants) {
    sharing.most_processes =
        std::max<int>(sharing.most_processes, std::set(by_rank.begin(), by_rank.end()).size());
    sharing.most_ranks = std::max<int>(sharing.most_ranks, by_rank.size());
  }
  return sharing;
}

ScratchSizes choose_scratch_sizes(const CommContext& comm) {
  const std::vector<int>& local = comm.local_ranks();
  const Gpu& gpu = *comm.devices[local[0]].gpu();
  const std::size_t multiprocessors = gpu.attribute(driver::attribute_multiprocessors);
  const std::size_t threads = multiprocessors * gpu.attribute(driver::attribute_threads_per_multiprocessor);
  // Ranks that share a GPU share its threads, so each needs less scratch to keep its own busy.
  const std::size_t sharing = std::count_if(
      local.begin(), local.end(), [&](int rank) { return comm.devices[rank].index() == gpu.index(); });
  std::size_t total = comm.settings.scratch_bytes;
  if (total == 0)
    total = std::max(std::clamp<std::size_t>(128 * threads / sharing, 16 << 10, 32 << 20) *
                         prices::scratch_growth(comm.ranks()),
                     std::size_t{2048} * comm.ranks());
  const std::size_t packet_bytes = std::min<std::size_t>(total / 4 / 16 * 16, 1 << 30);  // See epochs.h.
  const std::size_t plan_bytes = (total - packet_bytes) / 16 * 16;
  return {plan_bytes, packet_bytes, multiprocessors >= 32 && comm.ranks() <= 64 ? 512U : 128U};
}

// The slices that every local GPU can hold with blocks of `threads`.
int resident_slices(const Code& code, std::span<const Piece> pieces, int threads) {
  int slices = INT32_MAX;
  for (const Piece& piece : pieces) {
    Gpu& gpu = piece.domain->gpu();
    slices = std::min(slices, gpu.resident_blocks(*piece.kernel, threads, shared_bytes(code)) / piece.lanes);
  }
  return slices;
}

int widest_part(const Program& program) {
  std::uint32_t lanes = 1;
  for (const Program::Size& part : program.sizes) lanes = std::max(lanes, part.lanes);
  return static_cast<int>(lanes);
}

}  // namespace

GpuResources::GpuResources(CommContext& comm) : comm_(comm) {
  const Sharing sharing = sharing_of_gpus(comm);
  Capacity capacity{INT32_MAX, INT32_MAX, sharing.most_processes,
                    comm.settings.max_blocks > 0 ? comm.settings.max_blocks : INT32_MAX};
  const auto offers = comm.group->all_or_none([&] {
    // Launch sets wait for each other on their GPUs, and sharing memory makes emulated ones run unprompted.
    const auto pin = comm.is_one_launch_set() ? SharedMemory::allocate_unshared : SharedMemory::allocate;
    stop_flags_ = pin(comm.devices[0], StopFlags::bytes_for(comm.ranks()), SharedMemory::Where::host);
    comm.abort().pin_flags(stop_flags_);
    make_domains();
    check_given_scratch();
    for (auto& [number, own] : local_) {
      if (!comm.is_one_launch_set()) reduce_to_gpu(capacity, own.gpu());
    }
    return std::pair(sizes = choose_scratch_sizes(comm), capacity);
  });
  for (const auto& [their_sizes, their_capacity] : offers) {
    sizes = {std::min(sizes.plan_bytes, their_sizes.plan_bytes),
             std::min(sizes.packet_bytes, their_sizes.packet_bytes),
             std::min(sizes.semaphores, their_sizes.semaphores)};
    capacity.threads = std::min(capacity.threads, their_capacity.threads);
    capacity.blocks = std::min(capacity.blocks, their_capacity.blocks);
    capacity.allowed_blocks = std::min(capacity.allowed_blocks, their_capacity.allowed_blocks);
  }
  max_blocks = capacity.allowed_blocks;
  largest_domain_ = *std::ranges::max_element(domain_sizes);
  if (!comm.is_one_launch_set()) agreed_ = capacity;
  const std::size_t tagged_slot_bytes =
      std::clamp<std::size_t>(std::bit_floor(sizes.plan_bytes / 4 / tagged_slots), 8 << 10, 128 << 10);
  windows.emplace(comm, sizes, comm.group->processes() > 1 ? tagged_slots * tagged_slot_bytes : 0);
  if (comm.routes.uses_network) fifo_server.emplace(comm, *windows);
  switch_memory.emplace(comm, sizes.plan_bytes);
  comm.group->all_or_none([&] {
    for (auto& [number, own] : local_) {
      const Stream stream(own.device());
      std::vector<kernels::RankMemory> memory = windows->view(own.device()).collectives;
      for (const auto& [rank, addresses] : switch_memory->addresses) {
        memory[rank].switched = addresses.own;
        memory[rank].multicast = addresses.all;
      }
      own.publish(memory, stream);
      stream.synchronize();
      const Gpu::Current current(own.gpu());
      if (!comm.is_one_launch_set())
        p2p.try_emplace(number, own.device(), own.ranks(), *windows, fifo_server ? &*fifo_server : nullptr,
                        share_across_gpus * sharing.most_ranks, max_blocks);
    }
  });
}

// Another launch set's GPU may hold later work that waits for this thread, so only ours is waited for there.
void GpuResources::drain() noexcept {
  for (const auto& [number, own] : local_) {
    Gpu& gpu = own.gpu();
    if (comm_.group->launch_sets.size() == 1) gpu.quietly([&] { gpu.api.synchronize_context(); });
    own.drain();
  }
  for (const auto& [number, launcher] : p2p) launcher.drain();
  fifo_server.reset();
  windows->withdraw();
}

// Loading a kernel can wait for those that are running, so all of ours are loaded now.
void GpuResources::make_domains() {
  std::map<int, std::vector<int>> members;
  for (int rank = 0; rank < comm_.ranks(); ++rank) members[comm_.routes.domain[rank]].push_back(rank);
  for (const auto& [number, together] : members) {
    domain_sizes.push_back(static_cast<int>(together.size()));
    if (comm_.is_local(together[0]))
      local_.try_emplace(number, comm_.devices[together[0]], together, comm_.ranks());
  }
  for (auto& [number, own] : local_) {
    Gpu& gpu = own.gpu();
    const Gpu::Current current(gpu);
    gpu.kernel("stage");
    gpu.kernel("group");
    collective_kernels(gpu);
    for (const auto& [other, peer] : local_) {
      if (other != number && gpu.can_reach(peer.gpu())) gpu.enable_access_to(peer.gpu());
    }
  }
}

void GpuResources::check_given_scratch() {
  for (int rank = 0; const std::span<std::byte> scratch : comm_.settings.scratch) {
    const Gpu& gpu = domain(rank).gpu();
    const Gpu::Current current(gpu);
    const PointerInfo info = gpu.inspect(scratch.data());
    require_usable(info, gpu, scratch.size(), rank, "scratch");
    if (local_.size() > 1 && !info.reaches_peers)
      refuse("rank {}: scratch must come from cudaMalloc or cuMemAlloc, for other GPUs to reach it", rank);
    ++rank;
  }
}

kernels::SharedLayout shared_layout(const Program& program) {
  constexpr std::size_t largest_cached_program = 8 << 10;
  const auto task = static_cast<std::uint32_t>(
      round_up(kernels::task_bytes + program.most_operands * sizeof(kernels::Endpoint), 16));
  if (2 * task + largest_cached_program > kernels::most_shared_bytes) return {0, task, 0};
  const std::size_t bytes = std::ranges::max(program.sizes, {}, &Program::Size::bytes).bytes;
  return {task, 2 * task, static_cast<std::uint32_t>(bytes <= largest_cached_program ? bytes : 0)};
}

std::size_t shared_bytes(const Code& code) {
  if (code.native) return code.native->shared_bytes;
  const kernels::SharedLayout layout = shared_layout(*code.program);
  return layout.program + layout.program_bytes;
}

bool GpuResources::waits(const Code& code) const {
  return code.native ? code.native->ranks_wait || domain_sizes.size() > 1 : code.program->semaphores > 0;
}

Fit GpuResources::fit(const Code& code, std::span<const Piece> pieces, const LaunchShape& wanted,
                      std::uint64_t bytes) const {
  int threads = wanted.threads > 0 ? wanted.threads : INT32_MAX;
  int slices = 0;
  if (agreed_) {
    threads = std::min(threads, agreed_->threads);
    slices = agreed_->blocks / (code.native ? largest_domain_ : widest_part(*code.program));
  } else {
    for (const Piece& piece : pieces) threads = std::min(threads, piece.kernel->best_threads);
    slices = resident_slices(code, pieces, threads);
    while (slices == 0 && threads > 1) slices = resident_slices(code, pieces, threads /= 2);
  }
  if (slices == 0 && waits(code)) return {};
  int blocks = wanted.blocks > 0 ? wanted.blocks : INT32_MAX;
  int plain_slices = 0;
  if (agreed_ || pieces.size() > 1) {
    plain_slices = slices /= share_across_gpus * (agreed_ ? agreed_->sharers : 1);
    if (wanted.blocks == 0) blocks = usual_blocks_across_gpus(bytes, !comm_.routes.uses_network);
  }
  slices = std::min<int>(slices, std::min(blocks, max_blocks) / (code.native ? 1 : code.program->most_lanes));
  if (waits(code))
    slices = std::min<int>(slices, sizes.semaphores / (code.native ? 1 : code.program->pair_semaphores));
  return {threads, static_cast<std::uint32_t>(std::max(slices, 1)), static_cast<std::uint32_t>(plain_slices)};
}

}  // namespace lockstep
