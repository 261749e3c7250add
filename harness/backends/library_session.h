#pragma once

#include "harness/backends/subject.h"

namespace lockstep::harness {

Backend backend_of(Subject subject);  // Whose memory and streams it uses.

std::unique_ptr<Session> open_library_session(Backend backend, const Case& test_case,
                                              const RunOptions& options);

// What the library will be able to reach on the case's emulated GPUs, and the layout that it will see.
PeerAccess emulated_access(const Case& test_case);
Layout layout_of(const Case& test_case);

}  // namespace lockstep::harness
