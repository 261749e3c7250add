// CUDA forbids freeing memory that another process still has open by IPC, and a destructor must not wait for
// a peer. So each peer holds a lease on what it opens, and freeing is put off until no lease is held.
#include "device/memory.h"

#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "lockstep/gpu.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

struct Export {
  std::shared_ptr<const net::SharedFile> lease;
  std::optional<Device> freed_on;  // Once its owner has let go of it.
};

struct Exports {
  net::Mutex mutex;
  std::map<const void*, Export> by_address;
  std::vector<std::pair<std::shared_ptr<void>, std::weak_ptr<const void>>> held;
};

Exports& exports() { return net::process_local<Exports>(); }

void free_on_gpu(const Device& device, const void* allocation) {
  device.gpu()->quietly([&] { device.gpu()->api.free(device_address(allocation)); });
}

constexpr std::size_t alignment = 256;

void* allocate(const Device& device, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (const Gpu* gpu = device.gpu()) {
    const Gpu::Current current(*gpu);
    driver::Address address = 0;
    const int result = gpu->api.allocate(&address, bytes);
    if (result != driver::success) gpu->check(result, ("allocating " + format_size(bytes)).c_str());
    return reinterpret_cast<void*>(address);
  }
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) {
    fail(ErrorCode::out_of_memory, "the host can't allocate {}", format_size(bytes));
  }
  return memory;
}

// Frees it now, or else in a later call of this or of free_closed_exports.
void release(const Device& device, void* allocation) {
  if (device.gpu() == nullptr) return std::free(allocation);
  if (!free_once_closed(device, allocation)) free_on_gpu(device, allocation);
}

void* allocate_pinned(const Gpu& gpu, std::size_t bytes) {
  void* memory = nullptr;
  gpu.call("pinning host memory", gpu.api.allocate_host, &memory, bytes,
           driver::host_alloc_portable | driver::host_alloc_mapped);
  return memory;
}

void release_pinned(const Device& device, void* memory) {
  device.gpu()->quietly([&] { device.gpu()->api.free_host(memory); });
}

}  // namespace

Memory::Memory(const Device& device, std::size_t bytes)
    : DeviceResource(device, allocate(device, bytes), release), size_(bytes) {}

std::size_t Memory::checked_size(std::size_t count, std::size_t element_bytes) {
  if (count > SIZE_MAX / element_bytes)
    refuse("count is {}; a buffer holds at most {}", count, SIZE_MAX / element_bytes);
  return count * element_bytes;
}

void Memory::write(std::span<const std::byte> bytes, StreamHandle stream) {
  if (bytes.size() > size_) refuse("values has {} bytes; the buffer holds {}", bytes.size(), size_);
  device().copy(data(), bytes.data(), bytes.size(), stream);
  device().synchronize(stream);
}

void Memory::read(std::span<std::byte> bytes, StreamHandle stream) const {
  if (bytes.size() > size_) refuse("values has {} bytes; the buffer holds {}", bytes.size(), size_);
  device().copy(bytes.data(), data(), bytes.size(), stream);
  device().synchronize(stream);
}

PinnedMemory::PinnedMemory(const Device& device, std::size_t bytes)
    : DeviceResource(device, allocate_pinned(*device.gpu(), bytes), release_pinned) {}

std::shared_ptr<const net::SharedFile> lease_on(const void* allocation) {
  const std::lock_guard lock(exports().mutex);
  const auto known = exports().by_address.find(allocation);
  if (known != exports().by_address.end()) return known->second.lease;
  std::shared_ptr<const net::SharedFile> lease =
      net::this_platform().make_shared_file(1, net::SharedFile::Use::whole);
  exports().by_address[allocation].lease = lease;
  return lease;
}

bool free_once_closed(const Device& device, void* allocation) {
  std::unique_lock lock(exports().mutex);
  const auto exported = exports().by_address.find(allocation);
  if (exported == exports().by_address.end()) return false;
  exported->second.freed_on = device;
  lock.unlock();
  free_closed_exports();
  return true;
}

void free_once_unheld(std::shared_ptr<void> memory, std::weak_ptr<const void> holder) {
  const std::lock_guard lock(exports().mutex);
  exports().held.emplace_back(std::move(memory), std::move(holder));
}

// Freeing waits for the GPU, so it is done without the lock.
void free_closed_exports() {
  std::vector<std::shared_ptr<void>> unheld;
  std::vector<std::pair<const void*, Export>> closed;
  std::unique_lock lock(exports().mutex);
  for (auto& [memory, holder] : exports().held) {
    if (holder.expired()) unheld.push_back(std::move(memory));
  }
  std::erase_if(exports().held, [](const auto& entry) { return !entry.first; });
  std::erase_if(exports().by_address, [&](const auto& entry) {
    const auto& [lease, freed_on] = entry.second;
    if ((!freed_on && lease.use_count() > 1) || lease->is_open_elsewhere()) return false;
    closed.push_back(entry);
    return true;
  });
  lock.unlock();
  for (const auto& [allocation, exported] : closed) {
    if (exported.freed_on) free_on_gpu(*exported.freed_on, allocation);
  }
}

}  // namespace lockstep
