#pragma once

namespace lockstep::net {

// dlopen, but the application keeps its signal handlers. UCX, which MPICH loads too, sets its own on loading.
void* open_library(const char* path);

}  // namespace lockstep::net
