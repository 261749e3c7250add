// Memory that other processes of the same host can map. Nothing is left behind when they die.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "lockstep/device.h"

namespace lockstep {

// A handle owns or maps memory for as long as any copy of it lives. While a process has host memory of this
// kind, or has exported or mapped device memory, its emulated GPUs run by themselves, as real ones do. So
// what kernels and a proxy thread exchange belongs in here, even if no other process maps it.
class SharedMemory {
 public:
  static constexpr std::size_t most_ticket_bytes = 256;

  enum class Where {
    device,  // On the GPU, shared by CUDA IPC. On the host backend, the same as `host`.
    host,  // Zeroed host memory, pinned for every GPU if the device is one, at the address that the CPU uses.
  };

  static SharedMemory allocate(const Device& device, std::size_t bytes, Where where);
  // With no ticket, for a job of one process. Host memory is not zeroed, and emulated GPUs stay as they are.
  static SharedMemory allocate_unshared(const Device& device, std::size_t bytes, Where where);

  // Stands for the caller's memory, which must outlive it. Only that of cuMemAlloc has a non-empty ticket.
  static SharedMemory borrow(const Device& device, std::span<std::byte> memory);

  // Maps another's memory for `device`'s kernels, and for the CPU if it is host memory. The owner may be this
  // process, and must keep the memory until this returns. Throws ErrorCode::unavailable with the reason.
  static SharedMemory map(const Device& device, const std::string& ticket);

  SharedMemory() = default;

  std::byte* data() const { return data_; }  // Aligned to 256 bytes, unless it is borrowed.
  std::size_t size() const { return size_; }
  const std::string& ticket() const;  // Plain text. Asking for it is what exports device memory.

 private:
  struct Region;
  explicit SharedMemory(std::shared_ptr<Region> region);

  std::shared_ptr<Region> region_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// The same in every process that sees this GPU, whatever its index there. "" for the host.
std::string device_identity(const Device& device);

// Whether kernels on `device` can map the device memory of the GPU with that identity, on the same host.
// The driver can't be asked about a GPU that is hidden from this process, so that must have been tried.
bool can_map(const Device& device, const std::string& identity);
bool is_hidden(const Device& device, const std::string& identity);

// Maps a hidden GPU's memory for a moment, and returns why that failed, or "". The process remembers a
// success.
std::string try_hidden_peer(const Device& device, const std::string& identity, const std::string& ticket,
                            bool has_atomics);

// Whether their atomics on that memory are atomic with that GPU's own: over NVLink, but not over PCIe.
bool has_atomics_with(const Device& device, const std::string& identity);

}  // namespace lockstep
