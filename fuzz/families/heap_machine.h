// Where a program on a symmetric heap runs: in one process, or in several on a simulated cluster.
#pragma once

#include "fuzz/families/family.h"

namespace lockstep::fuzz {

struct HeapMachine {
  static HeapMachine drawn(Draw& draw);
  static HeapMachine read(const JsonField& field);
  Json json() const;

  std::uint64_t seed;
  int gpus;
  bool linked;  // Without links the heap is on the host.
  std::uint32_t first_epoch;
  int processes = 1, machines = 1;  // At most so many. The ranks are shared out in order.
};

// Gets one process's ranks, and a stream for each. Returns what is wrong, or "".
using HeapTest = std::function<std::string(const std::vector<Communicator>&, const std::vector<Stream>&)>;

void try_on(const HeapMachine& on, int ranks, Testbed& testbed, Verdict& verdict, const HeapTest& test);

}  // namespace lockstep::fuzz
