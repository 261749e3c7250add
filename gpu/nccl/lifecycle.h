// Making and ending communicators. These check their arguments, and leave the rest to the open group.
#pragma once

#include <span>

#include "lockstep/device.h"
#include "nccl/abi.h"

namespace lockstep::nccl {

Device current_device(Backend backend);  // As cudaGetDevice gives it.

Id make_id();
void init_rank(Handle* made, int ranks, const Id& id, int rank, const Config* config);
void init_all(Handle* made, int count, const int* devices);
void split_comm(Handle parent, int color, int key, Handle* made, const Config* config);
void shrink_comm(Handle parent, std::span<const int> left_out, Handle* made, const Config* config, int flags);

void finalize_comm(Handle handle);
void revoke_comm(Handle handle, int flags);
void destroy_comm(Handle handle);
void abort_comm(Handle handle);

}  // namespace lockstep::nccl
