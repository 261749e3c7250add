#include "comm/check_settings.h"

#include <algorithm>

#include "transport/transport.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

void check_scratch(Settings& settings, std::size_t ranks) {
  if (!settings.scratch.empty()) {
    if (settings.scratch.size() != ranks)
      refuse("scratch has {} buffers; it needs one for each of the {} ranks", settings.scratch.size(), ranks);
    if (settings.scratch_bytes != 0) refuse("scratch and scratch_bytes are both set; give one");
    settings.scratch_bytes = settings.scratch[0].size();
  }
  std::vector<std::byte*> starts;
  for (const std::span<std::byte> buffer : settings.scratch) {
    if (buffer.size() != settings.scratch_bytes || buffer.empty() ||
        reinterpret_cast<std::uintptr_t>(buffer.data()) % 16 != 0) {
      refuse(
          "scratch of rank {} has {} bytes at {}; all must have one size, above 0, and be aligned to 16 "
          "bytes",
          starts.size(), buffer.size(), static_cast<void*>(buffer.data()));
    }
    starts.push_back(buffer.data());
  }
  std::ranges::sort(starts);
  for (std::size_t i = 1; i < starts.size(); ++i) {
    if (starts[i - 1] + settings.scratch_bytes > starts[i])
      refuse("the scratch buffers of two ranks overlap; each needs its own");
  }
  constexpr std::size_t most = std::size_t{1} << 36;
  if (settings.scratch_bytes != 0 &&
      (settings.scratch_bytes < Settings::least_scratch_bytes || settings.scratch_bytes > most)) {
    refuse("scratch_bytes is {}; it must be from {} to {}, or 0 for the default", settings.scratch_bytes,
           Settings::least_scratch_bytes, most);
  }
}

}  // namespace

void check_timeout(std::chrono::milliseconds timeout) {
  if (timeout.count() < 1 || timeout > std::chrono::years(1))
    refuse("timeout is {} ms; it must be from 1 ms to a year", timeout.count());
}

Settings checked_settings(std::span<const Device> devices, Settings settings) {
  if (devices.empty() || devices.size() > max_ranks)
    refuse("devices has {} entries; a communicator has 1 to {} ranks", devices.size(), max_ranks);
  for (const Device& device : devices) {
    if (device.backend() != devices[0].backend())
      refuse("devices mixes the {} and {} backends; use one", name(devices[0].backend()),
             name(device.backend()));
  }
  if (!settings.transport.empty()) parse_transport(settings.transport);
  if (settings.shape.blocks < 0 || settings.shape.threads < 0)
    refuse("shape is negative; give blocks and threads of 0 or more");
  if (settings.max_blocks < 0) refuse("max_blocks is {}; it must be 0 or more", settings.max_blocks);
  check_timeout(settings.timeout);
  check_scratch(settings, devices.size());
  return settings;
}

}  // namespace lockstep
