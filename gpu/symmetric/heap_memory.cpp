#include "symmetric/heap_memory.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "lockstep/gpu.h"
#include "symmetric/allocator.h"

namespace lockstep::symmetric {
namespace {

struct Reach {
  std::string obstacle;  // To a heap on the GPUs.
  bool has_atomics = false;
  LOCKSTEP_FIELDS(obstacle, has_atomics)
};

}  // namespace

HeapMemory::HeapMemory(CommState& comm, std::size_t bytes, const HeapOptions& options)
    : comm_(comm),
      first_byte_(options.teams * sizeof(TeamArea)),
      end_byte_(first_byte_ + padded_size(bytes)) {
  for (int rank = 0; rank < comm.ranks(); ++rank) {
    if (route_to(rank) <= TransportKind::shm) mapped_ranks_.push_back(rank);
  }
  choose_place(options.place);
  const std::vector<Tickets> tickets = comm.group->all_or_none([&] { return allocate(); });
  comm.group->all_or_none([&] {
    map(tickets);
    for (auto& [index, site] : sites_) publish(site);
    for (const int rank : comm.local_ranks()) fill(rank, 0, first_byte_ / 4, comm.settings.first_epoch);
  });
  if (!on_host() && comm.routes.is_direct()) give_to_network();
}

void HeapMemory::give_to_network() {
  for (std::map<int, MemoryKey>& keys : comm_.group->all_or_none([&] {
         std::map<int, MemoryKey> own;
         for (const auto& [rank, memory] : own_)
           own[rank] = in_network_.emplace_back(comm_, rank, memory, SharedMemory::Where::device).key();
         return own;
       }))
    keys_.merge(keys);
}

TransportKind HeapMemory::route_to(int rank) const {
  return comm_.is_local(rank) ? TransportKind::peer : comm_.routes.to[comm_.process_of(rank)];
}

void HeapMemory::choose_place(HeapPlace wanted) {
  const std::vector<std::vector<std::string>> identities = comm_.group->all_or_none([&] {
    std::vector<std::string> own;
    for (const int rank : comm_.local_ranks()) {
      const Device& device = comm_.devices[rank];
      if (sites_.try_emplace(device.index(), device).second) own.push_back(device_identity(device));
    }
    return own;
  });
  const std::vector<Reach> findings = comm_.group->all_or_none([&] {
    const int self = comm_.local_ranks()[0];
    for (int rank = 0; rank < comm_.ranks(); ++rank) {
      if (route_to(rank) == TransportKind::shm)
        return Reach{fmt::format("rank {} reaches rank {} by {}", self, rank, name(route_to(rank)))};
    }
    bool has_atomics = true;
    for (int process = 0; const std::vector<std::string>& of_process : identities) {
      if (comm_.routes.need_proxy(comm_.group->self(), process++)) continue;
      for (const std::string& identity : of_process) {
        for (const auto& [index, site] : sites_) {
          if (!can_map(site.device, identity))
            return Reach{
                fmt::format("GPU {} of rank {}'s process lacks peer access to another", index, self)};
          has_atomics = has_atomics && has_atomics_with(site.device, identity);
        }
      }
    }
    return Reach{"", has_atomics};
  });
  for (const auto& [obstacle, has_atomics] : findings) {
    if (wanted == HeapPlace::device && !obstacle.empty())
      fail(ErrorCode::unavailable,
           "a symmetric heap can be on the GPUs only if all map each other that no network joins, and {}",
           obstacle);
    if (!has_atomics) atomics_ = wanted == HeapPlace::device ? Atomics::missing : Atomics::proxy;
  }
  if (comm_.routes.uses_network && std::ranges::count(findings, "", &Reach::obstacle) == std::ssize(findings))
    atomics_ = Atomics::owner;
  if (wanted == HeapPlace::host) atomics_ = Atomics::proxy;
}

HeapMemory::Tickets HeapMemory::allocate() {
  const std::size_t fault_bytes = sizeof(std::uint64_t) * comm_.ranks();
  std::memset(faults_.emplace(sites_.begin()->second.device, fault_bytes).data(), 0, fault_bytes);
  const bool is_mapped_elsewhere = mapped_ranks_.size() > comm_.local_ranks().size();
  Tickets tickets;
  for (const int rank : comm_.local_ranks()) {
    own_[rank] = SharedMemory::allocate(site_of(rank).device, end_byte_,
                                        on_host() ? SharedMemory::Where::host : SharedMemory::Where::device);
    if (has_proxy())
      fifos_[rank] = SharedMemory::allocate(site_of(rank).device, sizeof(RmaFifo), SharedMemory::Where::host);
    if (is_mapped_elsewhere) tickets[rank] = own_[rank].ticket();
  }
  return tickets;
}

void HeapMemory::map(std::span<const Tickets> by_process) {
  for (auto& [index, site] : sites_) {
    site.entries.resize(comm_.ranks());
    for (const auto& [rank, memory] : own_) {
      site.entries[rank] = {memory.data(),
                            has_proxy() ? reinterpret_cast<RmaFifo*>(fifos_[rank].data()) : nullptr};
    }
    for (const Tickets& tickets : by_process) {
      for (const auto& [rank, ticket] : tickets) {
        if (comm_.is_local(rank) || route_to(rank) > TransportKind::shm) continue;
        site.entries[rank].heap = mappings_.emplace_back(SharedMemory::map(site.device, ticket)).data();
      }
    }
    const Gpu::Current current(*site.device.gpu());
    for (const auto& [other_index, other] : sites_) {
      if (!on_host() && other_index != index) site.device.gpu()->enable_access_to(*other.device.gpu());
    }
  }
}

// The tables are the entries, a count of tickets for each local rank, and the mapped ranks.
void HeapMemory::publish(Site& site) {
  const std::size_t entry_bytes = site.entries.size() * sizeof(RankEntry);
  const std::size_t ticket_bytes = own_.size() * sizeof(std::uint64_t);
  const std::size_t list_bytes = mapped_ranks_.size() * sizeof(int);
  std::byte* tables = site.tables.emplace(site.device, entry_bytes + ticket_bytes + list_bytes).data();
  auto* tickets = reinterpret_cast<std::uint64_t*>(tables + entry_bytes);
  for (const int rank : comm_.local_ranks()) site.entries[rank].tickets = tickets++;
  site.device.copy(tables, site.entries.data(), entry_bytes, site.stream);
  site.device.fill(tables + entry_bytes, std::byte{0}, ticket_bytes, site.stream);
  site.device.copy(tables + entry_bytes + ticket_bytes, mapped_ranks_.data(), list_bytes, site.stream);
  site.stream.synchronize();
  site.context = {.entries = reinterpret_cast<const RankEntry*>(tables),
                  .mapped_ranks = reinterpret_cast<const std::int32_t*>(tables + entry_bytes + ticket_bytes),
                  .aborted = &comm_.abort().flags.status().aborted,
                  .faults = reinterpret_cast<std::uint64_t*>(faults_->data()),
                  .first_byte = first_byte_,
                  .end_byte = end_byte_,
                  .ranks = comm_.ranks(),
                  .mapped_count = static_cast<int>(mapped_ranks_.size()),
                  .atomics = atomics_};
}

Context HeapMemory::context(int rank) const {
  Context context = site_of(rank).context;
  context.rank = rank;
  context.timeout_ns = std::chrono::nanoseconds(comm_.abort().timeout.load()).count();
  return context;
}

std::uint64_t HeapMemory::fault(int rank) const {
  return std::atomic_ref(reinterpret_cast<std::uint64_t*>(faults_->data())[rank]).load();
}

void HeapMemory::fill(int rank, std::size_t offset, std::size_t words, std::uint32_t value) const {
  std::byte* begin = own_.at(rank).data() + offset;
  if (on_host()) return static_cast<void>(std::fill_n(reinterpret_cast<std::uint32_t*>(begin), words, value));
  const Stream& stream = site_of(rank).stream;
  const Gpu& gpu = gpu_of(rank);
  const Gpu::Current current(gpu);
  gpu.check(gpu.api.fill_words(device_address(begin), value, words, stream), "setting up a symmetric heap");
  stream.synchronize();
}

void HeapMemory::clear_area(int rank, int slot) const {
  fill(rank, slot * sizeof(TeamArea), sizeof(TeamArea) / 4, comm_.settings.first_epoch);
  label_area(rank, slot, 0);
}

void HeapMemory::label_area(int rank, int slot, std::uint32_t serial) const {
  fill(rank, slot * sizeof(TeamArea) + offsetof(TeamArea, serial), 1, serial);
}

}  // namespace lockstep::symmetric
