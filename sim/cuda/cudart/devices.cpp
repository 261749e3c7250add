// Choosing, synchronising and resetting devices, and access between them.
#include <fmt/core.h>

#include "cudart/modules.h"

namespace lockstep::cudart {
namespace {

// The values of cudaLimit, and one more for the preference of cache. Only the heap's has an effect.
constexpr int heap_limit = 2, last_limit = 6, cache_preference = 7;

size_t& setting(int device, int which, const LockedBooks& books) {
  constexpr size_t usual[] = {1024, 1 << 20, 8 << 20, 2, 2048, 64, 0, 0};
  return books->settings.try_emplace({device, which}, usual[which]).first->second;
}

void require_limit(int limit) {
  if (limit < 0 || limit > last_limit)
    turn_down(error::UnsupportedLimit, fmt::format("there is no limit {}", limit));
}

// Takes from a map the keys whose values `device_of` puts on the device.
template <class Map, class DeviceOf>
std::vector<typename Map::key_type> take_keys(Map& map, int device, DeviceOf device_of) {
  std::vector<typename Map::key_type> keys;
  for (const auto& [key, value] : map) {
    if (device_of(value) == device) keys.push_back(key);
  }
  for (const auto& key : keys) map.erase(key);
  return keys;
}

}  // namespace

int cudaDriverGetVersion(int* version) {
  return call(__func__, [&] { require(api().version(&out(version))); });
}
int cudaRuntimeGetVersion(int* version) {
  return call(__func__, [&] { out(version) = runtime_version; });
}
int cudaGetDeviceCount(int* count) {
  return call(__func__, [&] { require(api().device_count(&out(count))); });
}
int cudaGetDevice(int* device) {
  return call(__func__, [&] { out(device) = current_device(); });
}

int cudaSetDevice(int device) {
  return call(__func__, [&] {
    driver::Context context = context_of(device), old = nullptr;
    require(api().pop_context(&old));
    require(api().push_context(context));
  });
}

int cudaInitDevice(int device, unsigned /*device_flags*/, unsigned /*flags*/) {
  return call(__func__, [&] { context_of(device); });
}

int cudaSetDeviceFlags(unsigned flags) {
  return call(__func__, [&] {
    const int device = current_device();
    LockedBooks()->device_flags[device] = flags;
  });
}

int cudaGetDeviceFlags(unsigned* flags) {
  return call(__func__, [&] {
    const int device = current_device();
    out(flags) = LockedBooks()->device_flags[device];
  });
}

int cudaDeviceGetLimit(size_t* value, int limit) {
  return call(__func__, [&] {
    require_limit(limit);
    const int device = current_device();
    out(value) = setting(device, limit, {});
  });
}

int cudaDeviceSetLimit(int limit, size_t value) {
  return call(__func__, [&] {
    require_limit(limit);
    const int device = current_device();
    setting(device, limit, {}) = value;
    if (limit == heap_limit)
      with_gpus([&](DriverCall& gpus) { gpus.scheduler.device(device).heap_limit = value; });
  });
}

int cudaDeviceGetCacheConfig(int* preference) {
  return call(__func__, [&] {
    const int device = current_device();
    out(preference) = static_cast<int>(setting(device, cache_preference, {}));
  });
}

int cudaDeviceSetCacheConfig(int preference) {
  return call(__func__, [&] {
    const int device = current_device();
    setting(device, cache_preference, {}) = preference;
  });
}

int cudaDeviceSynchronize() {
  return after_wait(__func__, call(__func__, [] { require(api().synchronize_context()); }));
}

int cudaThreadSynchronize() { return cudaDeviceSynchronize(); }

int cudaDeviceReset() {
  return after_wait(__func__, call(__func__, [] {
                      const int device = current_device();
                      require(api().synchronize_context());
                      free_all_memory(device);
                      unload_modules(device);
                      const LockedBooks books;
                      for (Stream stream :
                           take_keys(books->streams, device, [](const auto& facts) { return facts.device; }))
                        require(api().destroy_stream(stream));
                      for (Event event : take_keys(books->events, device, [](int owner) { return owner; }))
                        require(api().destroy_event(event));
                      std::erase_if(books->peers, [&](const auto& pair) {
                        return pair.first == device || pair.second == device;
                      });
                      books->device_flags.erase(device);
                    }));
}

int cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return call(__func__, [&] { require(api().can_access_peer(&out(can), device, peer)); });
}

int cudaDeviceGetP2PAttribute(int* value, int attribute, int device, int peer) {
  return call(__func__, [&] { require(api().link_attribute(&out(value), attribute, device, peer)); });
}

// Communicators enable access too, and keep it, so the program's own asking is counted apart.
int cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return call(__func__, [&] {
    const int device = current_device();
    if (flags != 0) turn_down(error::InvalidValue, "flags must be 0");
    if (peer == device) turn_down(error::InvalidDevice, "the peer is the current device");
    const int result = api().enable_peer_access(context_of(peer), 0);
    if (result != driver::peer_access_already_enabled) require(result);
    if (!LockedBooks()->peers.emplace(device, peer).second) turn_down(error::PeerAccessAlreadyEnabled, "");
  });
}

int cudaDeviceDisablePeerAccess(int peer) {
  return call(__func__, [&] {
    const std::pair pair(current_device(), checked_device(peer));
    if (LockedBooks()->peers.erase(pair) == 0)
      turn_down(error::PeerAccessNotEnabled,
                fmt::format("GPU {} has not enabled access to GPU {}", pair.first, peer));
  });
}

// Outside a profiler, CUDA's do nothing either.
int cudaProfilerStart() { return driver::success; }
int cudaProfilerStop() { return driver::success; }

int cudaGetDriverEntryPointByVersion(const char* symbol, void** address, unsigned version, Wide flags,
                                     int* status) {
  return call(__func__, [&] {
    constexpr Wide per_thread_streams = 2;
    if (flags == 0 && default_stream != nullptr) flags = per_thread_streams;
    require(driver::cuGetProcAddress_v2(symbol, &out(address), static_cast<int>(version), flags, status));
  });
}

// All are alike, and none has a cache or a NIC.
int cudaChooseDevice(int* device, const void* /*wanted*/) {
  return call(__func__, [&] { out(device) = 0; });
}
int cudaCtxResetPersistingL2Cache() {
  return call(__func__, [] {});
}
int cudaDeviceFlushGPUDirectRDMAWrites(int /*target*/, int /*scope*/) {
  return call(__func__, [] {});
}

int cudaGetDriverEntryPoint(const char* symbol, void** address, Wide flags, int* status) {
  return cudaGetDriverEntryPointByVersion(symbol, address, runtime_version, flags, status);
}

}  // namespace lockstep::cudart
