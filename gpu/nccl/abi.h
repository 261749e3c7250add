// NCCL's binary interface, so that nothing here needs nccl.h. A test compares the two.
#pragma once

#include <climits>
#include <cstddef>

struct CUstream_st;

namespace lockstep::nccl {

inline constexpr int version_code = 22809;

enum class Result : int {
  success,
  cuda_error,
  system_error,
  internal_error,
  invalid_argument,
  invalid_usage,
  remote_error,
  in_progress,
};

enum class DataType : int { i8, u8, i32, u32, i64, u64, f16, f32, f64, bf16, f8e4m3, f8e5m2, count };
enum class Reducer : int { sum, prod, max, min, avg, count };  // From `count` on: pre-multiplied sums.
enum class Residence : int { device, host };

inline constexpr int unset = INT_MIN;
inline constexpr int no_color = -1;
inline constexpr int shrink_abort = 1;
inline constexpr int window_symmetric = 1;

using Handle = struct OpaqueComm*;
using Window = struct OpaqueWindow*;
using CudaStream = CUstream_st*;

struct Id {
  char bytes[128];
};

// Only the start of ncclConfig_t, of which versions before 2.17 have only `blocking`. The rest tunes NCCL's
// own kernels.
struct Config {
  static constexpr unsigned wanted_magic = 0xcafebeef;

  std::size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  int cluster_size, least_blocks, most_blocks;  // cgaClusterSize, minCTAs and maxCTAs.
};

struct Simulation {
  static constexpr unsigned wanted_magic = 0x74685283;

  std::size_t size;
  unsigned magic;
  unsigned version;
  float time_us;
};

struct Team {
  int ranks, rank, stride;
};

// X(result, name, parameters...). Each also has a twin whose name begins with "p", for profilers.
#define LOCKSTEP_NCCL_FUNCTIONS(X)                                                                     \
  X(Result, ncclGetVersion, int*)                                                                      \
  X(const char*, ncclGetErrorString, Result)                                                           \
  X(const char*, ncclGetLastError, Handle)                                                             \
  X(void, ncclResetDebugInit, void)                                                                    \
  X(Result, ncclMemAlloc, void**, std::size_t)                                                         \
  X(Result, ncclMemFree, void*)                                                                        \
  X(Result, ncclGetUniqueId, Id*)                                                                      \
  X(Result, ncclCommInitRank, Handle*, int, Id, int)                                                   \
  X(Result, ncclCommInitRankConfig, Handle*, int, Id, int, Config*)                                    \
  X(Result, ncclCommInitRankScalable, Handle*, int, int, int, Id*, Config*)                            \
  X(Result, ncclCommInitAll, Handle*, int, const int*)                                                 \
  X(Result, ncclCommSplit, Handle, int, int, Handle*, Config*)                                         \
  X(Result, ncclCommShrink, Handle, int*, int, Handle*, Config*, int)                                  \
  X(Result, ncclCommFinalize, Handle)                                                                  \
  X(Result, ncclCommDestroy, Handle)                                                                   \
  X(Result, ncclCommAbort, Handle)                                                                     \
  X(Result, ncclCommRevoke, Handle, int)                                                               \
  X(Result, ncclCommGetAsyncError, Handle, Result*)                                                    \
  X(Result, ncclCommCount, Handle, int*)                                                               \
  X(Result, ncclCommCuDevice, Handle, int*)                                                            \
  X(Result, ncclCommUserRank, Handle, int*)                                                            \
  X(Result, ncclCommRegister, Handle, void*, std::size_t, void**)                                      \
  X(Result, ncclCommDeregister, Handle, void*)                                                         \
  X(Result, ncclCommWindowRegister, Handle, void*, std::size_t, Window*, int)                          \
  X(Result, ncclCommWindowDeregister, Handle, Window)                                                  \
  X(Result, ncclRedOpCreatePreMulSum, Reducer*, void*, DataType, Residence, Handle)                    \
  X(Result, ncclRedOpDestroy, Reducer, Handle)                                                         \
  X(Result, ncclAllReduce, const void*, void*, std::size_t, DataType, Reducer, Handle, CudaStream)     \
  X(Result, ncclReduce, const void*, void*, std::size_t, DataType, Reducer, int, Handle, CudaStream)   \
  X(Result, ncclReduceScatter, const void*, void*, std::size_t, DataType, Reducer, Handle, CudaStream) \
  X(Result, ncclBroadcast, const void*, void*, std::size_t, DataType, int, Handle, CudaStream)         \
  X(Result, ncclBcast, void*, std::size_t, DataType, int, Handle, CudaStream)                          \
  X(Result, ncclAllGather, const void*, void*, std::size_t, DataType, Handle, CudaStream)              \
  X(Result, ncclAlltoAll, const void*, void*, std::size_t, DataType, Handle, CudaStream)               \
  X(Result, ncclGather, const void*, void*, std::size_t, DataType, int, Handle, CudaStream)            \
  X(Result, ncclScatter, const void*, void*, std::size_t, DataType, int, Handle, CudaStream)           \
  X(Result, ncclSend, const void*, std::size_t, DataType, int, Handle, CudaStream)                     \
  X(Result, ncclRecv, void*, std::size_t, DataType, int, Handle, CudaStream)                           \
  X(Result, ncclGroupStart, void)                                                                      \
  X(Result, ncclGroupEnd, void)                                                                        \
  X(Result, ncclGroupSimulateEnd, Simulation*)

// The host functions of the device API that need no device code.
#define LOCKSTEP_NCCL_TEAM_FUNCTIONS(X)          \
  X(Team, ncclTeamWorld, Handle)                 \
  X(Team, ncclTeamLsa, Handle)                   \
  X(Team, ncclTeamRail, Handle)                  \
  X(int, ncclTeamRankToWorld, Handle, Team, int) \
  X(int, ncclTeamRankToLsa, Handle, Team, int)   \
  X(int, ncclLLA2ACalcSlots, int, int)

// Exported so that programs load: the rest of the device API, and calls of versions after 2.28.
// clang-format off
#define LOCKSTEP_NCCL_UNSUPPORTED(X)                                                                     \
  X(ncclDevCommCreate) X(ncclDevCommDestroy) X(ncclGinBarrierCreateRequirement)                          \
  X(ncclLLA2ACreateRequirement) X(ncclLsaBarrierCreateRequirement) X(ncclCommQueryProperties)            \
  X(ncclGetLsaDevicePointer) X(ncclGetLsaMultimemDevicePointer) X(ncclGetMultimemDevicePointer)          \
  X(ncclGetPeerDevicePointer) X(ncclCommGetUniqueId) X(ncclCommGrow) X(ncclCommMemStats)                 \
  X(ncclCommResume) X(ncclCommSuspend) X(ncclPutSignal) X(ncclSignal) X(ncclWaitSignal) X(ncclWinGetUserPtr)
// clang-format on

}  // namespace lockstep::nccl
