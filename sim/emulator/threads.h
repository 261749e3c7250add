// A running block and its threads, as the scheduler sees them. Each engine derives its own.
#pragma once

#include <array>
#include <list>
#include <memory>
#include <vector>

#include "emulator/checks/races.h"
#include "emulator/task.h"

namespace lockstep::emulator {

// What takes turns: one CUDA thread, or lanes of a warp that are at one place.
struct Thread {
  enum class State { runnable, at_barrier, at_warp_barrier, parked, sleeping, looping, ended };

  // A strong load in a spin loop. The thread has nothing new to see while all of these still hold.
  struct Poll {
    const void* address;
    std::uint8_t size;
    std::array<std::byte, 16> value;
  };

  virtual ~Thread() = default;
  virtual void resume() = 0;                              // Until it has told the scheduler why it stops.
  virtual std::size_t state_digest() const { return 0; }  // It changes while a loop counts or computes.

  Block* block = nullptr;
  std::uint32_t index = 0;  // In the block, of it or its first lane.
  State state = State::ended;
  bool slow = false;
  std::uint32_t accesses_left = 0;  // Until it gives way.
  std::uint64_t wake_ns = 0;
  std::uint32_t hops = 0;  // Behind it, while work is counted.

  std::vector<Poll> polls;
  std::shared_ptr<Thread*> parking;  // How pollers' lists hold it. Waking makes that null.
  bool forgot_polls = false;         // Then any progress may be news.
  std::uint64_t polling_since = 0;   // The scheduler's progress at the first of the polls.
  bool reads_clock = false;
  // It was only seen to repeat itself, and a later round may yet look at the clock, or give up. So now and
  // then it is woken with rounds to spend.
  bool seems_to_spin = false;
  std::uint32_t rounds_to_spend = 0;
  bool has_polled_outside = false;  // In any round of this spin.
  int awaited_rank = -1;
  const void* site = nullptr;  // Where it last waited.
};

// A vector store of which only one half has been written.
struct HalfStore {
  const void* address;
  Agent agent;
  std::uint32_t actor, thread;
  const void* site;
};

struct Block {
  // A vector load that saw half of a store, and has not been repeated.
  struct Tear {
    std::uint32_t thread;
    const void* address;
    const void* site;
    HalfStore store;
  };

  Block(Scheduler& its_scheduler, Job& its_job, std::uint32_t index);
  virtual ~Block() = default;

  void name_rank(int rank);
  Party party(std::uint32_t thread, const void* site, std::string action = "") const;
  std::string describe(std::uint32_t thread, const void* site) const {
    return party(thread, site).describe();
  }
  bool leans_on_idioms() const;  // And may.

  Scheduler& scheduler;
  Job& job;
  std::vector<Thread*> threads;
  std::uint32_t running;  // CUDA threads that have not ended.
  std::byte* shared = nullptr;
  std::uint32_t multiprocessor = 0;
  Accessor knowledge;
  std::vector<Tear> tears;
  std::list<std::unique_ptr<Block>>::iterator self;
};

}  // namespace lockstep::emulator
