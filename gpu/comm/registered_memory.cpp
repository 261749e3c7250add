#include "comm/registered_memory.h"

#include <algorithm>

#include "comm/comm_state.h"
#include "device/gpu_arguments.h"
#include "lockstep/registered_memory.h"
#include "trace/log.h"
#include "vocabulary/agreement.h"

namespace lockstep {
namespace {

// How far a rank's shorter buffer lies inside its longer one.
std::size_t in_place_shift(const Operation& own, std::size_t buffer_bytes, int rank) {
  if (own.placement != Placement::in_place || buffer_bytes == std::max(own.input.size(), own.output.size()))
    return 0;
  return in_place_offset(own.call, own.comm->ranks(), rank) * size_of(own.call.type);
}

SharedMemory memory_for(const Registration& wish, const CommState& comm) {
  const Device& device = comm.devices[wish.rank];
  if (wish.own == nullptr) return SharedMemory::allocate(device, wish.bytes, SharedMemory::Where::device);
  if (const Gpu* gpu = device.gpu()) {
    const Gpu::Current current(*gpu);
    require_usable(gpu->inspect(wish.own), *gpu, wish.bytes, wish.rank, "the memory to register");
  }
  return SharedMemory::borrow(device, {wish.own, wish.bytes});
}

struct RegionHandle {
  std::size_t bytes = 0;
  std::string ticket;
  bool is_borrowed = false;
  std::optional<MemoryKey> key;
  LOCKSTEP_FIELDS(bytes, ticket, is_borrowed, key)
};

void map_region(const CommState& comm, RegisteredRegion& region, std::span<const std::string> tickets) {
  if (const auto closed = std::ranges::find(tickets, ""); closed != tickets.end()) {
    log_at(LogLevel::info,
           "other processes can't map rank {}'s registered memory {}, so calls treat it as ordinary memory",
           closed - tickets.begin(), region.number);
    return;
  }
  for (const int viewer : comm.local_ranks()) {
    const Device& device = comm.devices[viewer];
    if (region.starts.contains(device.index())) continue;
    for (int rank = 0; rank < comm.ranks(); ++rank) {
      region.starts[device.index()].push_back(
          comm.is_local(rank) ? region.own.at(rank).data()
                              : region.mapped.emplace_back(SharedMemory::map(device, tickets[rank])).data());
    }
  }
}

// Only memory of cuMemAlloc is sure to suit a NIC.
std::optional<MemoryKey> give_to_network(const CommContext& comm, RegisteredRegion& region, int rank) {
  const Gpu& gpu = *comm.devices[rank].gpu();
  const Gpu::Current current(gpu);
  const PointerInfo info = gpu.inspect(region.own.at(rank).data());
  if (!info.reaches_peers || info.device != gpu.index()) return std::nullopt;
  return region.in_network.emplace_back(comm, rank, region.own.at(rank), SharedMemory::Where::device).key();
}

void address_in_network(const CommContext& comm, RegisteredRegion& region,
                        std::span<const std::optional<MemoryKey>> keys) {
  if (const auto unfit = std::ranges::find_if(keys, std::logical_not()); unfit != keys.end())
    return log_at(
        LogLevel::info,
        "the network can't take rank {}'s registered memory {}, so calls treat it as ordinary memory",
        unfit - keys.begin(), region.number);
  std::vector<std::byte*> starts;
  for (int rank = 0; const std::optional<MemoryKey>& key : keys) {
    starts.push_back(comm.is_local(rank) ? region.own.at(rank).data()
                                         : NetworkMemory::Place{key.value_or(0)}.address());
    ++rank;
  }
  for (const int viewer : comm.local_ranks()) region.starts[comm.devices[viewer].index()] = starts;
}

std::shared_ptr<std::byte> register_memory(const Communicator& rank, std::size_t bytes,
                                           const std::byte* own) {
  if (bytes == 0) refuse("rank {}: bytes is 0; registered memory needs 1 or more", rank.rank());
  rank.check();
  CommState& comm = *rank.handle();
  Registration wish{rank.rank(), bytes, const_cast<std::byte*>(own)};
  comm.meet("RegisteredMemory", wish.rank, wish, [&](auto local) { comm.regions.add(comm, local); });
  return std::move(wish.memory);
}

}  // namespace

// Calls that are under way still need the network to reach it.
RegisteredRegion::~RegisteredRegion() {
  for (const NetworkMemory& memory : in_network)
    memory.gpu().quietly([&] { memory.gpu().api.synchronize_context(); });
}

std::string RegisteredCall::describe() const {
  if (!offered.empty()) return " in registered buffers";
  return fmt::format(" from registered memory {} at byte {} to {} at byte {}", input.region->number,
                     input.offset, output.region->number, output.offset);
}

std::vector<Operation> RegisteredCall::operations_seen_by(const Operation& own) const {
  std::vector<Operation> all(own.comm->ranks(), own);
  for (int rank = 0; Operation & operation : all) {
    const auto span_at = [&](const Place& place, int side, std::size_t bytes) {
      if (!offered.empty()) return std::span(offered[rank][side], bytes);
      std::byte* start = place.region->starts.at(own.comm->devices[own.rank].index())[rank];
      return std::span(start + place.offset + in_place_shift(own, bytes, rank), bytes);
    };
    operation.input = span_at(input, 0, own.input.size());
    operation.output = span_at(output, 1, own.output.size());
    operation.rank = rank++;
  }
  return all;
}

void RegisteredRegions::add(CommState& comm, std::span<Registration* const> local) {
  const auto region = std::make_shared<RegisteredRegion>();
  region->number = ++allocations_;
  region->bytes = local[0]->bytes;
  const bool can_map =
      !comm.is_one_launch_set() && comm.queue_of(local[0]->rank).engine().uses_mapped_buffers();
  std::vector<Claim> sizes(comm.ranks());
  std::vector<std::string> tickets(comm.ranks());
  std::vector<std::optional<MemoryKey>> keys(comm.ranks());
  const auto allocate_own = [&] {
    std::map<int, RegionHandle> handles;
    for (const Registration* wish : local) {
      const SharedMemory& memory = region->own[wish->rank] = memory_for(*wish, comm);
      handles[wish->rank] = {wish->bytes, can_map ? memory.ticket() : "", wish->own != nullptr};
      if (comm.routes.is_direct()) handles[wish->rank].key = give_to_network(comm, *region, wish->rank);
    }
    return handles;
  };
  for (const auto& handles : comm.group->all_or_none(allocate_own, "registered memory")) {
    for (const auto& [rank, handle] : handles) {
      // The callers' own memory may differ in size, and counts as far as all of it goes.
      if (!handle.is_borrowed) sizes[rank] = {rank, std::to_string(handle.bytes)};
      region->bytes = std::min(region->bytes, handle.bytes);
      tickets[rank] = handle.ticket;
      keys[rank] = handle.key;
    }
  }
  std::erase_if(sizes, [](const Claim& it) { return it.value.empty(); });
  if (!sizes.empty()) require_agreement("the size of registered memory", sizes);
  if (can_map) comm.group->all_or_none([&] { map_region(comm, *region, tickets); }, "registered memory");
  if (comm.routes.is_direct()) address_in_network(comm, *region, keys);
  for (Registration* wish : local) wish->memory = {region, region->own[wish->rank].data()};
  const std::lock_guard lock(mutex_);
  std::erase_if(regions_, [](const auto& it) { return it.expired(); });
  if (!region->starts.empty()) regions_.push_back(region);
  has_any_ = !regions_.empty();
}

std::optional<RegisteredCall::Place> RegisteredRegions::find(const Operation& operation,
                                                             std::span<const std::byte> buffer) {
  for (const auto& listed : regions_) {
    const std::shared_ptr<const RegisteredRegion> region = listed.lock();
    if (!region) continue;
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(buffer.data()) -
                               reinterpret_cast<std::uintptr_t>(region->own.at(operation.rank).data());
    if (offset < region->bytes && buffer.size() <= region->bytes - offset)
      return RegisteredCall::Place{region, offset - in_place_shift(operation, buffer.size(), operation.rank)};
  }
  return std::nullopt;
}

std::optional<RegisteredCall> RegisteredRegions::find(std::span<Operation* const> by_rank) {
  std::vector<BufferAddresses> offered = offers.settle(*by_rank[0]);
  if (offered.empty()) return find_in_regions(by_rank);
  return RegisteredCall{.offered = std::move(offered)};
}

// A rank must be able to tell every other's buffers from its own, and needs no scalar but its own.
std::optional<RegisteredCall> RegisteredRegions::find_in_regions(std::span<Operation* const> by_rank) {
  const Call& call = by_rank[0]->call;
  if (!has_any_ || has_root(call.collective) || call.count == 0 || call.op == Op::premul_sum)
    return std::nullopt;
  const std::lock_guard lock(mutex_);
  std::optional<RegisteredCall> found;
  for (const Operation* operation : by_rank) {
    const auto input = find(*operation, operation->input);
    const auto output = find(*operation, operation->output);
    if (!input || !output || operation->ignores_registration) return std::nullopt;
    const RegisteredCall own{*input, *output, operation->placement};
    if (found && *found != own) return std::nullopt;
    found = own;
  }
  return found;
}

RegisteredMemory::RegisteredMemory(const Communicator& rank, std::size_t bytes)
    : memory_(register_memory(rank, bytes, nullptr)), size_(bytes) {}

RegisteredMemory::RegisteredMemory(const Communicator& rank, std::span<std::byte> own) : size_(own.size()) {
  if (own.data() == nullptr) refuse("rank {}: the memory to register is null", rank.rank());
  memory_ = register_memory(rank, own.size(), own.data());
}

}  // namespace lockstep
