#include "engine/windows.h"

#include <algorithm>

#include "executor/tiling.h"
#include "kernels/program.h"
#include "lockstep/gpu.h"

namespace lockstep {
namespace {

// A step is one slot of each of a pair's channels, and a GPU needs several channels to fill a link. They get
// half as much memory as the plans have; or up to twice as much, for NCCL's eight steps of 512 KiB.
ChannelSizes choose_channel_sizes(const ScratchSizes& sizes, const CommContext& comm) {
  const bool is_buffered = comm.settings.sends == SendMode::buffered;
  const std::uint32_t depth = is_buffered ? 8 : 2;
  const std::size_t all_bytes = is_buffered ? 2 * sizes.plan_bytes : sizes.plan_bytes / 2;
  const std::size_t step_bytes = std::min<std::size_t>(all_bytes / comm.ranks(), 4 << 20) / depth;
  const std::size_t slices = comm.on_host() ? 1 : std::clamp<std::size_t>(step_bytes / (32 << 10), 2, 8);
  const std::size_t piece_bytes =
      std::clamp<std::size_t>(step_bytes / slices / 16 * 16, 64, (512 << 10) / (is_buffered ? 1 : 2));
  const std::size_t packet_bytes = comm.on_host() ? 0 : std::min<std::size_t>(piece_bytes, 64 << 10);
  return {static_cast<std::uint32_t>(slices),
          {depth, static_cast<std::uint32_t>(piece_bytes), static_cast<std::uint32_t>(packet_bytes)}};
}

constexpr std::size_t epoch_offset = 16;  // From the tickets.

// They may use the packet area in any way, so plans then get an inbox apart from it.
bool has_users_kernels(const CommContext& comm) {
  return !comm.on_host() &&
         std::ranges::any_of(comm.settings.algorithms.algorithms(),
                             [](const SharedAlgorithm& it) { return it->native && it->name != "two_shot"; });
}

template <class T>
T* at_offset(const std::byte* base, std::size_t offset) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(base) + offset);
}

}  // namespace

Windows::Windows(CommContext& comm, const ScratchSizes& sizes, std::size_t spare_bytes)
    : comm_(comm), sizes_(sizes), channels_(choose_channel_sizes(sizes, comm)), handles_(comm.ranks()) {
  const std::size_t channel_rows = comm.is_one_launch_set() ? 0 : comm.ranks();
  std::size_t used = 256;  // No offset is null.
  const auto take = [&](std::size_t bytes) {
    used = round_up(used, 256) + bytes;
    return used - bytes;
  };
  const std::size_t flag_bytes = sizeof(std::uint32_t) * comm.ranks() * sizes.semaphores;
  const std::size_t channel_flag_bytes = sizeof(std::uint32_t) * channel_rows * channel_semaphores;
  const std::size_t slot_row = std::size_t{channels_.slices} * channels_.ring.depth *
                               (sizeof(kernels::Label) + channels_.ring.piece_bytes);
  offsets_ = {.flags = take(flag_bytes),
              .channel_flags = take(channel_flag_bytes),
              .counts = take(2 * flag_bytes),
              .channel_counts = take(channel_flag_bytes),
              .permits = take(2 * sizeof(std::uint32_t) * kernels::permit_row(comm.ranks())),
              .tickets = take(epoch_offset + sizeof(std::uint64_t)),
              .fifo = take(has_proxy_ ? sizeof(kernels::CollectiveFifo) : 0),
              .channel_inbox = take(comm.on_host() ? 0
                                                   : channel_rows * channels_.ring.depth *
                                                         (sizeof(kernels::Label) +
                                                          std::size_t{2} * channels_.ring.packet_bytes)),
              .inbox = take(has_users_kernels(comm) ? sizes.packet_bytes : 0),
              .scratch = take(sizes.plan_bytes + sizes.packet_bytes),
              .slots = channel_rows > 0 ? take(slot_row * channel_rows * (has_proxy_ ? 2 : 1)) : used,
              .spare = take(spare_bytes),
              .end = used};
  for (const auto& of_process : comm.group->all_or_none([&] {
         std::map<int, Handle> own;
         for (const int rank : comm.local_ranks()) own[rank] = allocate(rank);
         return own;
       })) {
    for (const auto& [rank, handle] : of_process) handles_.at(rank) = handle;
  }
  comm.group->all_or_none([&] {
    for (const int rank : comm.local_ranks()) {
      if (!views_.contains(comm.devices[rank].index())) add_view(comm.devices[rank]);
    }
  });
}

void Windows::withdraw() {
  for (auto& [rank, own] : own_) {
    own.near_in_network.reset();
    own.far_in_network.reset();
  }
}

kernels::Path Windows::path(int from, int to) const {
  if (comm_.routes.need_proxy(comm_.process_of(from), comm_.process_of(to))) return kernels::Path::forwarded;
  if (comm_.on_host() || comm_.routes.all_near) return kernels::Path::near;
  const Device& one = comm_.devices[from];
  const Device& other = comm_.devices[to];
  const int process = comm_.process_of(comm_.is_local(from) ? to : from);
  const bool near = process == comm_.group->self() ? one.can_reach(other) && other.can_reach(one)
                                                   : comm_.routes.to[process] == TransportKind::peer;
  return near ? kernels::Path::near : kernels::Path::far;
}

void Windows::set_counters(const Device& device, std::byte* words, std::size_t bytes,
                           StreamHandle stream) const {
  const Gpu& gpu = *device.gpu();
  const Gpu::Current current(gpu);
  gpu.check(gpu.api.fill_words(device_address(words), comm_.settings.first_epoch, bytes / 4, stream),
            "setting up scratch");
}

// Flags and counts start at the first epoch, and so must every word of the packet area; slots are written
// before they are read. Shared host memory starts as zeros, and what is not touched costs nothing.
Windows::Handle Windows::allocate(int rank) {
  const Device& device = comm_.devices[rank];
  const bool is_shared = comm_.group->processes() > 1;
  const auto make = is_shared ? SharedMemory::allocate : SharedMemory::allocate_unshared;
  const std::span<std::byte> given =
      comm_.settings.scratch.empty() ? std::span<std::byte>() : comm_.settings.scratch[rank];
  Own& own = own_[rank];
  own.near = make(device, given.empty() ? offsets_.end : offsets_.scratch, SharedMemory::Where::device);
  if (comm_.on_host()) {
    own.far = own.near;
  } else {
    const Stream stream(device);
    set_counters(device, own.near.data(), std::min(own.near.size(), offsets_.slots), stream);
    if (!given.empty()) set_counters(device, given.data(), sizes_.plan_bytes + sizes_.packet_bytes, stream);
    device.fill(own.near.data() + offsets_.tickets, std::byte{0}, offsets_.fifo - offsets_.tickets, stream);
    set_counters(device, own.near.data() + offsets_.tickets + epoch_offset + 4, 4, stream);
    stream.synchronize();
    // With a direct network, only flags and the FIFO need be on the host.
    bool stages = !is_direct();
    for (int peer = 0; peer < comm_.ranks(); ++peer)
      stages = stages || path(peer, rank) == kernels::Path::far;
    if (!comm_.routes.all_near)
      own.far = make(device, stages ? offsets_.end : offsets_.channel_inbox, SharedMemory::Where::host);
  }
  if (own.far.data() != nullptr) {
    std::fill_n(at_offset<std::uint32_t>(own.far.data(), 0),
                (is_shared || comm_.on_host() ? offsets_.tickets : offsets_.slots) / 4,
                comm_.settings.first_epoch);
  }
  Handle handle;
  if (has_proxy_)
    handle.far_key = own.far_in_network.emplace(comm_, rank, own.far, SharedMemory::Where::host).key();
  if (is_direct())
    handle.near_key = own.near_in_network.emplace(comm_, rank, own.near, SharedMemory::Where::device).key();
  for (int peer = 0; is_shared && peer < comm_.ranks(); ++peer) {
    if (comm_.is_local(peer)) continue;
    if (path(peer, rank) == kernels::Path::near) handle.near_ticket = own.near.ticket();
    if (path(peer, rank) == kernels::Path::far) handle.far_ticket = own.far.ticket();
  }
  return handle;
}

void Windows::add_view(const Device& device) {
  View& view = views_[device.index()];
  const int viewer = comm_.local_ranks()[0];
  for (int rank = 0; rank < comm_.ranks(); ++rank) {
    const std::byte* near = nullptr;
    const std::byte* far = nullptr;
    if (comm_.is_local(rank)) {
      near = own_[rank].near.data();
      far = own_[rank].far.data();
    } else if (path(viewer, rank) == kernels::Path::near) {
      near = mapped_.emplace_back(SharedMemory::map(device, handles_[rank].near_ticket)).data();
    } else if (path(viewer, rank) == kernels::Path::far) {
      far = mapped_.emplace_back(SharedMemory::map(device, handles_[rank].far_ticket)).data();
    } else {
      near = NetworkMemory::Place{handles_[rank].near_key}.address();
      far = NetworkMemory::Place{handles_[rank].far_key}.address();
    }
    const auto memory = [&](std::byte* near_scratch, std::size_t scratch, std::size_t flags,
                            std::size_t counts) {
      return kernels::RankMemory{
          .near = {near_scratch, at_offset<std::uint32_t>(near, flags)},
          .far = {at_offset<std::byte>(far, scratch), at_offset<std::uint32_t>(far, flags)},
          .packets = at_offset<std::byte>(near_scratch, sizes_.plan_bytes),
          .counts = at_offset<std::uint32_t>(near, counts),
          .domain = comm_.routes.domain[rank],
          .fifo = at_offset<kernels::CollectiveFifo>(far, offsets_.fifo),
          .tickets = at_offset<std::uint32_t>(near, offsets_.tickets),
          .inbox = offsets_.inbox < offsets_.scratch ? at_offset<std::byte>(near, offsets_.inbox)
                                                     : at_offset<std::byte>(near_scratch, sizes_.plan_bytes),
          .permits = at_offset<std::uint32_t>(near, offsets_.permits),
          .epoch = at_offset<std::uint64_t>(near, offsets_.tickets + epoch_offset)};
    };
    std::byte* scratch = comm_.settings.scratch.empty() ? at_offset<std::byte>(near, offsets_.scratch)
                                                        : comm_.settings.scratch[rank].data();
    view.collectives.push_back(memory(scratch, offsets_.scratch, offsets_.flags, offsets_.counts));
    view.channels.push_back(memory(at_offset<std::byte>(near, offsets_.slots), offsets_.slots,
                                   offsets_.channel_flags, offsets_.channel_counts));
    view.channels.back().inbox = at_offset<std::byte>(near, offsets_.channel_inbox);
    view.spare.push_back(at_offset<std::byte>(near, offsets_.spare));
    view.far_spare.push_back(at_offset<std::byte>(far, offsets_.spare));
  }
}

}  // namespace lockstep
