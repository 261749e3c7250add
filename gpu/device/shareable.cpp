#include "device/shareable.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "device/memory.h"
#include "lockstep/gpu.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep {

struct MemoryTicket {
  std::uint32_t format = 0x3274736c;  // "lst2"
  Backend backend = Backend::host;    // Whose device memory it is.
  std::uint64_t unique = 0;
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;  // In the allocation, which is shared whole.
  std::int64_t process = 0;
  std::array<char, net::SharedFile::name_bytes> file{};  // Host memory itself, or the lease on device memory.
  driver::IpcHandle handle{};
};
static_assert(2 * sizeof(MemoryTicket) <= SharedMemory::most_ticket_bytes);

namespace {

constexpr std::string_view hex_digits = "0123456789abcdef";

template <class T>
std::string to_hex(const T& value) {
  std::string text;
  for (const std::byte byte : std::as_bytes(std::span(&value, 1)))
    text += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
  return text;
}

MemoryTicket parse_ticket(const std::string& text) {
  MemoryTicket ticket;
  if (text.size() != 2 * sizeof ticket || text.find_first_not_of(hex_digits) != std::string::npos ||
      !text.starts_with(to_hex(ticket.format))) {
    fail(ErrorCode::unavailable,
         "the ticket for shared memory is damaged, or of another version of Lockstep");
  }
  const char* digit = text.data();
  for (std::byte& byte : std::as_writable_bytes(std::span(&ticket, 1))) {
    byte = static_cast<std::byte>(hex_digits.find(digit[0]) << 4 | hex_digits.find(digit[1]));
    digit += 2;
  }
  return ticket;
}

MemoryTicket new_ticket(Backend backend, std::size_t bytes, std::size_t offset) {
  net::Platform& platform = net::this_platform();
  return {.backend = backend,
          .unique = platform.random() | 1,
          .bytes = bytes,
          .offset = offset,
          .process = platform.process_id()};
}

// That of device `index` on `device`'s backend.
std::string identity_of(const Device& device, int index) {
  const Gpu* gpu = device.gpu();
  if (gpu == nullptr) return "";
  int handle = 0;
  driver::Uuid uuid{};
  gpu->check(gpu->api.device_get(&handle, index), "listing its peers");
  gpu->check(gpu->api.device_uuid(&uuid, handle), "reading a UUID");
  return to_hex(uuid);
}

std::optional<int> index_with_identity(const Device& device, const std::string& identity) {
  for (int index = 0; index < Device::count(device.backend()); ++index) {
    if (identity_of(device, index) == identity) return index;
  }
  return std::nullopt;
}

// The hidden GPUs that have been mapped, by the identities of both ends, and whether the link has atomics.
struct HiddenPeers {
  net::Mutex mutex;
  std::map<std::tuple<Backend, std::string, std::string>, bool> links;
};

std::optional<bool> hidden_link(const Device& device, const std::string& identity) {
  auto& peers = net::process_local<HiddenPeers>();
  const std::tuple key(device.backend(), device_identity(device), identity);
  const std::lock_guard lock(peers.mutex);
  const auto found = peers.links.find(key);
  return found == peers.links.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

struct SharedMemory::Region {
  // The regions that have tickets, so that a process maps each once and finds its own. The key is the
  // ticket's number, the backend, and the GPU if the region is another process's device memory.
  using Key = std::tuple<std::uint64_t, Backend, int>;
  struct Directory {
    net::Mutex mutex;
    std::map<Key, std::weak_ptr<Region>> regions;
  };
  static Directory& directory() { return net::process_local<Directory>(); }
  static void list(const Key& key, const std::shared_ptr<Region>& region) {
    std::erase_if(directory().regions, [](const auto& entry) { return entry.second.expired(); });
    directory().regions[key] = region;
  }

  Region(Device user, const MemoryTicket& its_ticket) : device(std::move(user)), ticket(its_ticket) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  ~Region() {
    const Gpu* gpu = device.gpu();
    if (opened) gpu->quietly([&] { gpu->api.ipc_close(device_address(data)); });
    if (pinned) gpu->quietly([&] { gpu->api.unregister_host(data); });
    if (std::exchange(lease, nullptr) && !memory) free_closed_exports();  // Borrowed: only its lease is ours.
  }

  bool on_host() const { return ticket.backend == Backend::host; }

  void name_file(const net::SharedFile& source) {
    source.name().copy(ticket.file.data(), ticket.file.size());
  }

  std::unique_ptr<net::SharedFile> open_file() const {
    auto found = net::this_platform().open_shared_file({ticket.file.begin(), ticket.file.end()});
    if (found) return found;
    fail(ErrorCode::unavailable,
         "can't map the memory of process {}: it has freed it or ended, or is in another PID namespace",
         ticket.process);
  }

  void map_file(const net::SharedFile& source) {
    const std::size_t bytes = std::max<std::size_t>(ticket.bytes, 1);
    mapping = source.map(0, bytes);
    data = mapping.get();
    const Gpu* gpu = device.gpu();
    if (gpu == nullptr) return;
    if (gpu->attribute(driver::attribute_uses_host_pointers) == 0)
      fail(ErrorCode::unavailable, "GPU {} can't use shared host memory at the CPU's address", gpu->index());
    gpu->call("pinning shared host memory", gpu->api.register_host, data, bytes,
              driver::host_register_portable | driver::host_register_mapped);
    pinned = true;
  }

  void open_handle() {
    const Gpu& gpu = *device.gpu();
    file = open_file();
    driver::Address address = 0;
    gpu.call("opening another process's memory", gpu.api.ipc_open, &address, ticket.handle,
             driver::ipc_enable_peer_access);
    data = reinterpret_cast<std::byte*>(address);
    opened = true;
  }

  Device device;
  MemoryTicket ticket;
  std::string text;  // Of the ticket, once somebody has asked for it.
  std::unique_ptr<net::SharedFile> file;
  std::shared_ptr<std::byte> mapping;
  std::shared_ptr<const net::SharedFile> lease;
  std::optional<Memory> memory;
  std::optional<PinnedMemory> unshared_pinned;
  std::byte* data = nullptr;
  bool pinned = false;
  bool opened = false;
};

SharedMemory::SharedMemory(std::shared_ptr<Region> region)
    : region_(std::move(region)),
      data_(region_->data + region_->ticket.offset),
      size_(region_->ticket.bytes) {}

SharedMemory SharedMemory::allocate(const Device& device, std::size_t bytes, Where where) {
  free_closed_exports();
  const auto region = std::make_shared<Region>(
      device, new_ticket(where == Where::host ? Backend::host : device.backend(), bytes, 0));
  const std::size_t allocated = std::max<std::size_t>(bytes, 1);
  if (region->on_host()) {
    region->file = net::this_platform().make_shared_file(allocated, net::SharedFile::Use::whole);
    region->name_file(*region->file);
    region->map_file(*region->file);
  } else {
    region->data = region->memory.emplace(device, allocated).data();
  }
  return SharedMemory(region);
}

SharedMemory SharedMemory::allocate_unshared(const Device& device, std::size_t bytes, Where where) {
  const auto region = std::make_shared<Region>(device, MemoryTicket{.bytes = bytes});
  region->data = where == Where::host && device.gpu() != nullptr
                     ? region->unshared_pinned.emplace(device, bytes).data()
                     : region->memory.emplace(device, bytes).data();
  return SharedMemory(region);
}

SharedMemory SharedMemory::borrow(const Device& device, std::span<std::byte> memory) {
  SharedMemory unshared;
  unshared.data_ = memory.data();
  unshared.size_ = memory.size();
  if (device.gpu() == nullptr) return unshared;
  const Gpu::Current current(*device.gpu());
  const PointerInfo info = device.gpu()->inspect(memory.data());
  if (!info.reaches_peers) return unshared;
  const auto region =
      std::make_shared<Region>(device, new_ticket(device.backend(), memory.size(), info.offset));
  region->data = memory.data() - info.offset;
  return SharedMemory(region);
}

const std::string& SharedMemory::ticket() const {
  static const std::string none;
  if (!region_ || region_->ticket.unique == 0) return none;
  Region& region = *region_;
  const std::lock_guard lock(Region::directory().mutex);
  if (!region.text.empty()) return region.text;
  if (!region.on_host()) {
    const Gpu& gpu = *region.device.gpu();
    gpu.call("sharing its memory", gpu.api.ipc_handle, &region.ticket.handle, device_address(region.data));
    region.lease = lease_on(region.data);
    region.name_file(*region.lease);
  }
  Region::list({region.ticket.unique, region.device.backend(), -1}, region_);
  return region.text = to_hex(region.ticket);
}

SharedMemory SharedMemory::map(const Device& device, const std::string& text) try {
  const MemoryTicket ticket = parse_ticket(text);
  const bool on_host = ticket.backend == Backend::host;
  if (!on_host && ticket.backend != device.backend()) {
    fail(ErrorCode::unavailable, "the {} backend can't map device memory of the {} backend",
         name(device.backend()), name(ticket.backend));
  }
  const bool is_own = ticket.process == net::this_platform().process_id();
  std::shared_ptr<Region> region;  // Before the lock, since letting go of one may wait for a GPU.
  const std::lock_guard lock(Region::directory().mutex);
  const auto find = [&](int gpu) {
    const auto entry = Region::directory().regions.find({ticket.unique, device.backend(), gpu});
    return entry == Region::directory().regions.end() ? nullptr : entry->second.lock();
  };
  // Processes of different PID namespaces can have one number, so `is_own` alone does not settle it.
  if (on_host || is_own) region = find(-1);
  if (!on_host && !region) region = find(device.index());
  if (!region) {
    region = std::make_shared<Region>(device, ticket);
    region->text = text;
    on_host ? region->map_file(*region->open_file()) : region->open_handle();
    Region::list({ticket.unique, device.backend(), on_host ? -1 : device.index()}, region);
  } else if (!on_host && region->device.index() != device.index()) {
    const Gpu::Current current(*device.gpu());
    device.gpu()->enable_access_to(*region->device.gpu());
  }
  return SharedMemory(region);
} catch (const Error& error) {
  if (error.code() != ErrorCode::device) throw;
  throw Error(ErrorCode::unavailable, error.what());
}

std::string device_identity(const Device& device) { return identity_of(device, device.index()); }

bool can_map(const Device& device, const std::string& identity) {
  const std::optional<int> index = index_with_identity(device, identity);
  if (!index) return hidden_link(device, identity).has_value();
  return *index == device.index() || device.gpu()->can_reach(*index);
}

bool is_hidden(const Device& device, const std::string& identity) {
  return !index_with_identity(device, identity);
}

std::string try_hidden_peer(const Device& device, const std::string& identity, const std::string& ticket,
                            bool has_atomics) try {
  SharedMemory::map(device, ticket);
  auto& peers = net::process_local<HiddenPeers>();
  const std::tuple key(device.backend(), device_identity(device), identity);
  const std::lock_guard lock(peers.mutex);
  peers.links[key] = has_atomics;
  return "";
} catch (const Error& error) {
  return error.what();
}

bool has_atomics_with(const Device& device, const std::string& identity) {
  const std::optional<int> index = index_with_identity(device, identity);
  if (!index) return hidden_link(device, identity).value_or(false);
  if (*index == device.index()) return true;
  const Gpu* gpu = device.gpu();
  int own = 0, peer = 0, has = 0;
  gpu->check(gpu->api.device_get(&own, device.index()), "finding itself");
  gpu->check(gpu->api.device_get(&peer, *index), "finding a peer");
  gpu->check(gpu->api.link_attribute(&has, driver::link_has_atomics, own, peer), "asking about a link");
  return has != 0;
}

}  // namespace lockstep
