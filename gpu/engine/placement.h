// The machine that a communicator runs on, its ranks' places in it, and the profile that was measured there.
#pragma once

#include "engine/comm_context.h"
#include "lockstep/profile.h"
#include "lockstep/topology.h"

namespace lockstep {

// LOCKSTEP_TOPOLOGY and LOCKSTEP_PROFILE, unless the settings have a layout or a selector of their own.
struct MachineVariables {
  static MachineVariables read(const CommContext& comm);  // An Error names a bad one.

  NamedValues fingerprints() const;

  std::optional<Topology> topology;
  std::optional<Profile> profile;
};

// All processes call these once the routes are known, and get the same.
Layout agree_on_layout(const CommContext& comm, const MachineVariables& variables);
AlgorithmCollection tuned_algorithms(const CommContext& comm, const Layout& layout, Profile profile);

}  // namespace lockstep
