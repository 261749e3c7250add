#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/collection.h"

#pragma GCC visibility push(default)
namespace lockstep {

// What was done for one collective call.
struct LaunchRecord {
  const Request& request;
  const Decision& decision;
  bool exact;                // Whether the result has the reference's bits.
  LaunchShape shape;         // As launched. Zero for an empty call.
  std::uint64_t rounds = 0;  // How often a plan went through the scratch buffer.
};

// When a send to another process or launch set may end. Within a launch set it waits for its receive.
enum class SendMode {
  standard,     // Once no more than two pieces of it wait at the receiver.
  buffered,     // As in NCCL: eight messages of 4 MiB in all may wait there, or less among many ranks.
  synchronous,  // Once it has been received, which shows up a program that counts on buffering.
};

std::string_view name(SendMode mode);

struct Settings {
  static constexpr std::size_t least_scratch_bytes = 256;

  // For each rank. 0: the library chooses by the device's size, up to 32 MiB.
  std::size_t scratch_bytes = 0;
  // Or the caller's own, which must outlive the communicator: one a rank, of one size, 16-byte aligned.
  std::vector<std::span<std::byte>> scratch;

  // How long a rank waits for another, on the host or in a kernel.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  bool reproducible = false;   // For every call.
  bool wide_partials = false;  // Likewise: f16 and bf16 keep their partial results in f32.
  // After each call whose result all ranks share, waits for it, and names any rank whose CRC-32 differs.
  bool compare_results = false;
  // Each GPU's ranks launch by themselves, as NCCL's do, and wait on the host for another GPU's only with a
  // LocalRegistration. They then behave like ranks of different processes: a mismatch aborts the
  // communicator, and may be reported by a later call.
  bool independent_launches = false;
  SendMode sends = SendMode::standard;
  // On GPUs, a process that ends aborts the communicator only once a collective, send or receive needs it.
  // Other waits for it, such as a mailbox's or a symmetric heap's, then end only at the time-out.
  bool outlives_processes = false;
  // Between processes: peer, shm, mpi, ucx or tcp. Empty: LOCKSTEP_TRANSPORT, or else the best for each peer.
  std::string transport;

  AlgorithmCollection algorithms;
  std::optional<Layout> layout;  // Where the ranks are. Nothing: it is discovered.
  LaunchShape shape;             // Overrides the selector's.
  // The most thread blocks, and so multiprocessors, that a call takes for each rank. 0: no bound of yours. An
  // algorithm with more lanes does not apply.
  int max_blocks = 0;
  bool uses_switch = true;  // Whether to set up multicast where the driver offers it.

  std::uint32_t first_epoch = 0;  // Where the device's counters start, to test their wrapping.

  // Called once for each collective, in order, by whichever rank's thread launches it. It must not call back.
  // With several processes or independent launches, each that launches calls it.
  std::function<void(const LaunchRecord&)> on_launch;
};

// The layout of a communicator that is given none and finds none: ranks on one H100, or else all joined
// alike. A layout steers the choice of algorithm, never its correctness.
Layout default_layout(std::span<const int> device_of_rank);

}  // namespace lockstep
#pragma GCC visibility pop
