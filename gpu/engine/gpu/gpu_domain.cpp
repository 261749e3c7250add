#include "engine/gpu/gpu_domain.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "executor/tiling.h"

namespace lockstep {

using kernels::Extent;
using kernels::RankMemory;

namespace {

std::size_t entry_bytes(const GpuDomain::Launch& launch) {
  return round_up(sizeof(kernels::GroupEntry) + offsetof(kernels::Arguments, inline_extents) +
                      launch.extents.size() * sizeof(Extent),
                  alignof(kernels::GroupEntry));
}

Grid grid_for_both(const Grid& one, const Grid& other) {
  return {std::max(one.blocks, other.blocks), std::max(one.threads, other.threads),
          std::max(one.shared_bytes, other.shared_bytes),
          one.cooperative || other.cooperative || !one.is_remote, one.is_remote};
}

}  // namespace

// A plan takes some hundred bytes a step, and most have a few steps for each rank.
std::size_t GpuDomain::program_capacity(std::size_t local_ranks, std::size_t all_ranks) {
  return std::clamp<std::size_t>(3072 * local_ranks * all_ranks, 128 << 10, 256 << 20);
}

// all_to_all_v has two extents for each pair of ranks.
std::size_t GpuDomain::extent_capacity(std::size_t all_ranks) {
  return std::min<std::size_t>(2 * std::max(all_ranks * all_ranks, max_batch_messages),
                               (256 << 20) / sizeof(Extent));
}

GpuDomain::GpuDomain(const Device& device, std::vector<int> ranks, int all_ranks)
    : device_(device),
      ranks_(std::move(ranks)),
      warp_threads_(gpu().attribute(driver::attribute_warp_size)),
      tables_(device, ranks_.size() * sizeof(int) + all_ranks * sizeof(RankMemory)),
      cache_(device, program_capacity(ranks_.size(), all_ranks)),
      uploads_(device),
      extents_(device, extent_capacity(all_ranks) * sizeof(Extent)),
      barrier_(device, sizeof(kernels::GridBarrier)),
      order_(device) {
  kept_for_graphs_.emplace_back(device, cache_.size());
}

void GpuDomain::publish(std::span<const RankMemory> memory, StreamHandle stream) {
  device_.copy(tables_.data(), memory.data(), memory.size_bytes(), stream);
  device_.copy(tables_.data() + memory.size_bytes(), ranks_.data(), ranks_.size() * sizeof(int), stream);
  device_.fill(barrier_.data(), std::byte{0}, barrier_.size(), stream);
}

bool GpuDomain::can_share(std::span<const Launch> others, const Launch& next) const {
  Grid grid = next.grid;
  std::size_t bytes = 0;
  std::size_t program_bytes = 0;
  const auto admits = [&](const Launch& launch) {
    grid = grid_for_both(grid, launch.grid);
    bytes += entry_bytes(launch);
    program_bytes += launch.part != nullptr ? launch.part->bytes.size() : 0;
    return launch.entry && launch.on.streams == next.on.streams &&
           launch.extents.size() <= kernels::inline_extent_count;
  };
  if (!std::ranges::all_of(others, admits) || !admits(next)) return false;
  // The other kernels' shapes leave room for other communicators, and this one's must too.
  const Kernel& kernel = gpu().kernel("group");
  const int resident =
      grid.threads > kernel.best_threads ? 0 : gpu().resident_blocks(kernel, grid.threads, grid.shared_bytes);
  const bool is_alone = std::ssize(ranks_) == next.arguments.ranks;
  return bytes <= kernels::GroupParameters::capacity && program_bytes <= cache_.size() &&
         grid.blocks * (is_alone ? 1 : 2) <= resident;
}

void GpuDomain::place(Launch& launch, Programs& placed, const Memory& memory, StreamHandle stream) const {
  if (launch.part == nullptr) return;
  if (!placed.places.contains(launch.program)) {
    stage(gpu(), memory.data() + placed.used, launch.part->bytes, stream);
    placed.places[launch.program] =
        memory.data() + std::exchange(placed.used, placed.used + launch.part->bytes.size());
  }
  launch.arguments.program = placed.places[launch.program];
  std::uint32_t& cached_bytes = launch.arguments.shared.program_bytes;
  cached_bytes = std::min<std::size_t>(cached_bytes, launch.part->bytes.size());
}

void GpuDomain::place_programs(std::span<Launch> launches) {
  if (cached_.used + cached_.bytes_missing(launches) > cache_.size()) cached_ = {};
  for (Launch& launch : launches) place(launch, cached_, cache_, launches[0].on.lead());
}

// The upload takes a turn of its own, which every replay then follows.
void GpuDomain::keep_programs(std::span<Launch> launches) {
  const std::size_t missing = kept_.bytes_missing(launches);
  const RelaxedCapture relaxed(gpu());
  if (kept_.used + missing > cache_.size()) {
    kept_for_graphs_.emplace_back(device_, cache_.size());
    kept_.used = 0;
  }
  const LaunchStreams beside(gpu(), uploads_);
  if (missing > 0) order_.take_turn(beside);
  for (Launch& launch : launches) place(launch, kept_, kept_for_graphs_.back(), uploads_);
  if (missing > 0) order_.end_turn(beside);
}

std::size_t GpuDomain::Programs::bytes_missing(std::span<const Launch> launches) const {
  std::size_t bytes = 0;
  for (const Launch& launch : launches) {
    if (launch.part != nullptr && !places.contains(launch.program)) bytes += launch.part->bytes.size();
  }
  return bytes;
}

void GpuDomain::launch_group(std::span<const Launch> launches) {
  kernels::GroupParameters parameters{reinterpret_cast<kernels::GridBarrier*>(barrier_.data())};
  Grid grid = launches[0].grid;
  for (const Launch& launch : launches) {
    kernels::GroupEntry entry = launch.entry.value();
    entry.bytes = entry_bytes(launch);
    entry.blocks = launch.grid.blocks;
    std::byte* place = parameters.entries + parameters.bytes;
    std::memcpy(place, &entry, sizeof entry);
    std::memcpy(place + sizeof entry, &launch.arguments,
                std::min(entry.bytes - sizeof entry, sizeof launch.arguments));
    parameters.bytes += entry.bytes;
    grid = grid_for_both(grid, launch.grid);
  }
  gpu().launch(gpu().kernel("group"), grid, &parameters, launches[0].on.lead());
}

void GpuDomain::launch(std::span<Launch> launches) {
  const Launch& first = launches[0];
  order_.join_streams(first.on);
  order_.take_turn(first.on);

  first.on.capture == 0 ? place_programs(launches) : keep_programs(launches);
  for (Launch& launch : launches) {
    kernels::Arguments& arguments = launch.arguments;
    arguments.memory = reinterpret_cast<const RankMemory*>(tables_.data());
    arguments.local_ranks = reinterpret_cast<const std::int32_t*>(arguments.memory + arguments.ranks);
    arguments.local_rank_count = static_cast<int>(ranks_.size());
    if (launch.extents.size() <= kernels::inline_extent_count) {
      std::copy(launch.extents.begin(), launch.extents.end(), arguments.inline_extents);
    } else {
      stage(gpu(), extents_.data(), std::as_bytes(std::span(launch.extents)), first.on.lead());
      arguments.staged_extents = reinterpret_cast<const Extent*>(extents_.data());
    }
  }
  if (launches.size() > 1) {
    launch_group(launches);
  } else {
    gpu().launch(*first.kernel, first.grid, &launches[0].arguments, first.on.lead());
  }

  order_.end_turn(first.on);
  order_.release_streams(first.on);
}

}  // namespace lockstep
