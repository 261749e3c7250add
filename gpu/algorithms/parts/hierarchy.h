// How `hierarchical` divides a collective between an algorithm inside nodes and one between them.
#pragma once

#include <vector>

#include "lockstep/algorithm.h"

namespace lockstep::algorithms {

enum class Level { inside, between };

struct Phase {
  Level level;
  Collective collective;
  double blocks = 1;  // The size of its block, in the call's blocks.
  const Algorithm* algorithm = nullptr;
  bool shares_nics = true;  // With the like phases of other rails.
};

enum class Form {
  // As many ranks of each node as the smallest has work across nodes, each on a rail with its like. The rest
  // are guests, which hand their data to one of those.
  split_rails,  // Each rail carries a part of the data.
  whole_rails,  // Each carries all of it.
  leaders,      // One rank of each node works across nodes.
};

struct Division {
  Form form;
  std::vector<Phase> phases;
};

struct Hierarchy {
  // The best form whose phases the two algorithms can run. If there is none, it has no phases.
  Division divide(Collective collective, const Layout& layout) const;
  void plan(const Request& request, PlanBuilder& rank) const;

  SharedAlgorithm inside;
  SharedAlgorithm between;
};

// One phase as a call of its own, on a layout of its own.
struct InnerCall {
  // On `ranks` ranks that reach each other alike. It takes constant time.
  InnerCall(const Request& outer, const Phase& which, int ranks);
  Request request() const {
    return {call,    layout, PeerAccess::messages, Placement::any,
            on_host, false,  Protocol::simple,     network_users};
  }

  Phase phase;
  Call call;
  Layout layout;
  bool on_host;
  int network_users = 0;
};

// The most ranks whose data one rank of a rail holds: its own and its guests'.
int party_size(const Layout& layout);

}  // namespace lockstep::algorithms
