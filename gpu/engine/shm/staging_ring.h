// Shared memory through which processes of one machine, with a rank each, pass data. All count the same
// steps. In a step a rank may write data to a segment, post that, and read what others have posted. A segment
// is a ring, so a rank that only sends can run many steps ahead of its readers.
//
// Nothing takes a lock. A writer releases a cell's `step` after its data, and a reader acquires it. A reader
// releases its `closed_` words after its reads, and a writer acquires them before it reuses the place.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "engine/comm_context.h"

namespace lockstep {

// The same in every process.
struct ShmParameters {
  std::size_t tile_bytes;  // The most in one step.
  bool crowded;            // Whether ranks outnumber cores.
  bool can_read_buffers;   // Whether the system lets each process read the others' own memory.
};

class StagingRing {
 public:
  static constexpr int most_ranks = 256;
  static constexpr std::size_t line_bytes = 64;
  static constexpr std::size_t cell_data_bytes = 32;

  struct Step {
    std::uint64_t number;
    std::uint64_t end;  // Of its data, counted through all laps of the ring.
    std::size_t bytes;
  };

  static std::size_t bytes_for(int ranks, std::size_t scratch_bytes);

  // All processes make theirs together. `memory` is by rank, zeroed, and as large as bytes_for says.
  StagingRing(CommContext& comm, std::span<std::byte* const> memory, std::size_t scratch_bytes);

  const ShmParameters& parameters() const { return parameters_; }

  // The steps that follow belong to this entry. Those open at one time take `open_bytes` or less.
  void begin_call(const CallLog::Entry& entry, std::size_t open_bytes, net::SideWork* side_work);

  // Whatever waits throws the communicator's error, should that stop.
  Step next_step(std::size_t bytes);
  void await_room(const Step& step);  // Until nobody reads what lay there, on any segment.
  std::byte* data(int segment, const Step& step) const;
  void post(const Step& step, std::uint64_t scalar_bits);
  std::uint64_t await(int peer, const Step& step);  // Returns the scalar.
  bool is_odd_lap(const Step& step) const { return step.bytes > 0 && ((step.end - 1) & ring_bytes_) != 0; }
  void close(const Step& step);  // This rank has read all that it will, up to and with that step.
  void await_closing(const Step& step);

  // Copies from a buffer that its owner has named, and keeps until this rank closes a step.
  void read_buffer(int peer, std::uintptr_t address, std::byte* into, std::size_t bytes);

 private:
  static constexpr std::size_t cell_count = 256;
  static constexpr std::size_t tiles_in_ring = 4;

  // The smallest data travel in the cache line that announces them.
  struct alignas(line_bytes) Cell {
    std::atomic<std::uint64_t> step;
    std::uint64_t hash;
    std::uint64_t scalar_bits;
    alignas(cell_data_bytes) std::byte data[cell_data_bytes];
  };
  struct Segment {
    alignas(2 * line_bytes) std::atomic<std::uint64_t> closed_step;
    std::atomic<std::uint64_t> closed_end;
    alignas(2 * line_bytes) std::atomic<bool> gave_up;  // So its buffers may hold anything.
    std::atomic<int> core;                              // Where it last waited.
    alignas(2 * line_bytes) Cell cells[cell_count];
  };

  static std::size_t tile_bytes_for(int ranks, std::size_t scratch_bytes);
  bool probe_buffers();
  void touch_pages() const;
  Cell& cell(int rank, std::uint64_t step) const;
  void await_readers(std::uint64_t step, std::uint64_t end);
  template <class Condition>
  void wait_for(int peer, Condition has_arrived);
  template <class Condition>
  bool holds_up_others(Condition has_arrived);
  [[noreturn]] void give_up(int peer);
  [[noreturn]] void fail_to_agree(int peer);
  [[noreturn]] void fail_for(const Error& reason);

  CommContext& comm_;
  int rank_;
  std::vector<Segment*> segments_;
  std::vector<int> process_ids_;
  ShmParameters parameters_;
  std::size_t ring_bytes_;

  CallLog::Entry call_;
  net::SideWork* side_work_ = nullptr;
  std::size_t lap_bytes_ = 0;  // How much of the ring this call uses.
  Step latest_{};
  Step closed_{};
  Step closed_by_all_{};  // As last seen.
};

}  // namespace lockstep
