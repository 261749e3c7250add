#include "lockstep/device.h"

#include <cstring>

#include "lockstep/gpu.h"
#include "lockstep/load_driver.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {

std::string_view name(Backend backend) {
  constexpr std::string_view names[] = {"cuda", "emu", "host", "ptx"};
  return names[static_cast<int>(backend)];
}

Backend parse_backend(std::string_view text) {
  if (same_name(text, "cuda") || same_name(text, "gpu")) return Backend::cuda;
  if (same_name(text, "emu") || same_name(text, "emulator")) return Backend::emu;
  if (same_name(text, "host") || same_name(text, "cpu")) return Backend::host;
  if (same_name(text, "ptx")) return Backend::ptx;
  refuse("unknown backend {}; use one of cuda, ptx, emu, host", quote(text));
}

Backend default_backend() {
  if (const auto named = net::this_platform().environment().parsed("LOCKSTEP_BACKEND", parse_backend))
    return *named;
  const std::string why = why_unavailable(Backend::cuda);
  if (why.empty()) return Backend::cuda;
  if (!driver_may_have_gpus()) return Backend::host;
  fail(ErrorCode::unavailable,
       "this machine's GPUs can't be used: {}. For CPU memory, set LOCKSTEP_BACKEND=host", why);
}

bool is_emulated(Backend backend) {
  if (backend != Backend::cuda) return backend != Backend::host;
  static const bool emulated = [] {
    char text[256] = {};
    return why_unavailable(Backend::cuda).empty() &&
           load_driver(Backend::cuda).device_name(text, sizeof text - 1, 0) == driver::success &&
           std::string_view(text).starts_with("emulated ");
  }();
  return emulated;
}

std::string why_unavailable(Backend backend) try {
  Device::count(backend);
  return "";
} catch (const Error& error) {
  return error.what();
}

int Device::count(Backend backend) {
  int devices = 1;
  if (backend != Backend::host) load_driver(backend).device_count(&devices);
  return devices;
}

Device::Device(int index, Backend backend) : backend_(backend), index_(index) {
  const int devices = count(backend);
  if (index < 0 || index >= devices) {
    refuse("device is {}; the {} backend has devices 0 to {}", index, lockstep::name(backend), devices - 1);
  }
  if (backend != Backend::host) gpu_ = std::make_shared<Gpu>(load_driver(backend), index);
}

std::string Device::name() const { return gpu_ ? gpu_->name() : "host memory"; }

std::size_t Device::free_bytes() const {
  if (!gpu_) return available_host_bytes();
  std::size_t free = 0, total = 0;
  gpu_->call("asking for its free memory", gpu_->api.memory_info, &free, &total);
  return free;
}

bool Device::can_reach(const Device& peer) const {
  return backend_ == peer.backend_ && (!gpu_ || gpu_->can_reach(*peer.gpu_));
}

void Device::copy(void* to, const void* from, std::size_t bytes, StreamHandle stream) const {
  if (bytes == 0) return;
  if (!gpu_) return static_cast<void>(std::memmove(to, from, bytes));
  gpu_->call("copying", gpu_->api.copy, device_address(to), device_address(from), bytes, stream);
}

void Device::fill(void* to, std::byte value, std::size_t bytes, StreamHandle stream) const {
  if (bytes == 0) return;
  if (!gpu_) return static_cast<void>(std::memset(to, static_cast<int>(value), bytes));
  gpu_->call("filling", gpu_->api.fill_bytes, device_address(to), static_cast<unsigned char>(value), bytes,
             stream);
}

void Device::synchronize(StreamHandle stream) const {
  if (gpu_) gpu_->call("waiting for a stream", gpu_->api.synchronize_stream, stream);
}

}  // namespace lockstep
