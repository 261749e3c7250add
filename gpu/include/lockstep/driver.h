// The one seam to the GPU: a table of CUDA driver entry points, filled from libcuda.so.1 or by the emulator.
// The types match cuda.h, which is not needed to build.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUmod_st;
struct CUstream_st;

#pragma GCC visibility push(default)
namespace lockstep::driver {

using Context = CUctx_st*;
using Event = CUevent_st*;
using Function = CUfunc_st*;
using Graph = CUgraph_st*;
using GraphExec = CUgraphExec_st*;
using Module = CUmod_st*;
using Stream = CUstream_st*;
using Address = unsigned long long;
using Wide = unsigned long long;  // Also the handle of memory that is not mapped yet.

// Laid out as CUipcMemHandle and CUuuid are.
struct IpcHandle {
  char bytes[64];
};
struct Uuid {
  char bytes[16];
};

// Laid out as CUlaunchAttribute and CUlaunchConfig are.
struct LaunchAttribute {
  int kind;
  union {
    unsigned numbers[3];
    const void* event;
    char room[64];
  } value;
};
struct LaunchConfiguration {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Laid out as CUmemLocation, CUmemAccessDesc, CUmemAllocationProp and CUmulticastObjectProp are.
struct MemoryLocation {
  int type, id;
};
struct MemoryAccess {
  MemoryLocation location;
  int flags;
};
struct AllocationProperties {
  int type, handle_types;
  MemoryLocation location;
  void* security;
  std::uint64_t flags;
};
struct MulticastProperties {
  unsigned devices;
  std::size_t bytes;
  unsigned long long handle_types, flags;
};

// X(our name, the name in cuda.h, value)
#define LOCKSTEP_DRIVER_CONSTANTS(X)                                                               \
  X(success, CUDA_SUCCESS, 0)                                                                      \
  X(invalid_value, CUDA_ERROR_INVALID_VALUE, 1)                                                    \
  X(out_of_memory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                    \
  X(not_initialized, CUDA_ERROR_NOT_INITIALIZED, 3)                                                \
  X(stub_library, CUDA_ERROR_STUB_LIBRARY, 34)                                                     \
  X(no_device, CUDA_ERROR_NO_DEVICE, 100)                                                          \
  X(invalid_device, CUDA_ERROR_INVALID_DEVICE, 101)                                                \
  X(invalid_image, CUDA_ERROR_INVALID_IMAGE, 200)                                                  \
  X(invalid_context, CUDA_ERROR_INVALID_CONTEXT, 201)                                              \
  X(no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                          \
  X(peer_access_unsupported, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)                              \
  X(invalid_ptx, CUDA_ERROR_INVALID_PTX, 218)                                                      \
  X(unsupported_ptx_version, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                              \
  X(invalid_handle, CUDA_ERROR_INVALID_HANDLE, 400)                                                \
  X(illegal_state, CUDA_ERROR_ILLEGAL_STATE, 401)                                                  \
  X(not_found, CUDA_ERROR_NOT_FOUND, 500)                                                          \
  X(not_ready, CUDA_ERROR_NOT_READY, 600)                                                          \
  X(illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                              \
  X(launch_out_of_resources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 701)                              \
  X(launch_timeout, CUDA_ERROR_LAUNCH_TIMEOUT, 702)                                                \
  X(peer_access_already_enabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                      \
  X(already_registered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)                            \
  X(not_registered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713)                                    \
  X(launch_failed, CUDA_ERROR_LAUNCH_FAILED, 719)                                                  \
  X(cooperative_launch_too_large, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, 720)                    \
  X(not_permitted, CUDA_ERROR_NOT_PERMITTED, 800)                                                  \
  X(not_supported, CUDA_ERROR_NOT_SUPPORTED, 801)                                                  \
  X(capture_unsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                               \
  X(capture_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)                               \
  X(capture_merge, CUDA_ERROR_STREAM_CAPTURE_MERGE, 902)                                           \
  X(capture_unmatched, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, 903)                                   \
  X(capture_unjoined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, 904)                                     \
  X(capture_isolation, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, 905)                                   \
  X(attribute_max_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                           \
  X(attribute_warp_size, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                                        \
  X(attribute_multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                       \
  X(attribute_threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)  \
  X(attribute_capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                  \
  X(attribute_capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                  \
  X(attribute_host_link_has_atomics, CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED, 86)         \
  X(attribute_uses_host_pointers, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91) \
  X(attribute_has_rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)                        \
  X(attribute_rdma_flushes, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117)         \
  X(attribute_rdma_ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)             \
  X(attribute_has_dma_buf, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                             \
  X(attribute_multicast, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 132)                             \
  X(rdma_flush_by_host, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                            \
  X(rdma_target_context, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)                    \
  X(rdma_scope_owner, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                               \
  X(function_ptx_version, CU_FUNC_ATTRIBUTE_PTX_VERSION, 5)                                        \
  X(launch_sync_domain, CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 10)                                   \
  X(sync_domain_remote, CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE, 1)                                       \
  X(allocation_pinned, CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                           \
  X(location_device, CU_MEM_LOCATION_TYPE_DEVICE, 1)                                               \
  X(access_read_write, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                      \
  X(handle_posix_descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                          \
  X(link_has_atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 3)                          \
  X(pointer_memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                      \
  X(pointer_has_synchronous_copies, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                           \
  X(pointer_is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                        \
  X(pointer_device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                        \
  X(pointer_is_legacy, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                        \
  X(pointer_range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                \
  X(pointer_range_size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                       \
  X(memory_host, CU_MEMORYTYPE_HOST, 1)                                                            \
  X(memory_device, CU_MEMORYTYPE_DEVICE, 2)                                                        \
  X(host_alloc_portable, CU_MEMHOSTALLOC_PORTABLE, 1)                                              \
  X(host_alloc_mapped, CU_MEMHOSTALLOC_DEVICEMAP, 2)                                               \
  X(host_register_portable, CU_MEMHOSTREGISTER_PORTABLE, 1)                                        \
  X(host_register_mapped, CU_MEMHOSTREGISTER_DEVICEMAP, 2)                                         \
  X(ipc_enable_peer_access, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                 \
  X(stream_non_blocking, CU_STREAM_NON_BLOCKING, 1)                                                \
  X(event_without_timing, CU_EVENT_DISABLE_TIMING, 2)                                              \
  X(event_record_external, CU_EVENT_RECORD_EXTERNAL, 1)                                            \
  X(event_wait_external, CU_EVENT_WAIT_EXTERNAL, 1)                                                \
  X(capture_mode_global, CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                         \
  X(capture_mode_thread_local, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                             \
  X(capture_mode_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                       \
  X(capture_status_none, CU_STREAM_CAPTURE_STATUS_NONE, 0)                                         \
  X(capture_status_active, CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                     \
  X(capture_status_invalidated, CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)

#define LOCKSTEP_DEFINE_CONSTANT(name, cuda_name, value) inline constexpr int name = value;
LOCKSTEP_DRIVER_CONSTANTS(LOCKSTEP_DEFINE_CONSTANT)
#undef LOCKSTEP_DEFINE_CONSTANT

// The handles that stand for a context's default stream and for the calling thread's.
inline constexpr std::uintptr_t legacy_stream = 1;
inline constexpr std::uintptr_t per_thread_stream = 2;

// X(our name, the symbol in libcuda.so.1, parameters...). All are in every driver for CUDA 12.0 or later,
// but for those of multicast, which are null before 12.1.
#define LOCKSTEP_DRIVER_FUNCTIONS(X)                                                                        \
  X(init, cuInit, unsigned)                                                                                 \
  X(version, cuDriverGetVersion, int*)                                                                      \
  X(error_string, cuGetErrorString, int, const char**)                                                      \
  X(device_count, cuDeviceGetCount, int*)                                                                   \
  X(device_get, cuDeviceGet, int*, int)                                                                     \
  X(device_name, cuDeviceGetName, char*, int, int)                                                          \
  X(device_uuid, cuDeviceGetUuid_v2, Uuid*, int)                                                            \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                                 \
  X(can_access_peer, cuDeviceCanAccessPeer, int*, int, int)                                                 \
  X(link_attribute, cuDeviceGetP2PAttribute, int*, int, int, int)                                           \
  X(retain_context, cuDevicePrimaryCtxRetain, Context*, int)                                                \
  X(release_context, cuDevicePrimaryCtxRelease_v2, int)                                                     \
  X(push_context, cuCtxPushCurrent_v2, Context)                                                             \
  X(pop_context, cuCtxPopCurrent_v2, Context*)                                                              \
  X(current_context, cuCtxGetCurrent, Context*)                                                             \
  X(set_context, cuCtxSetCurrent, Context)                                                                  \
  X(context_id, cuCtxGetId, Context, Wide*)                                                                 \
  X(context_device, cuCtxGetDevice, int*)                                                                   \
  X(synchronize_context, cuCtxSynchronize)                                                                  \
  X(enable_peer_access, cuCtxEnablePeerAccess, Context, unsigned)                                           \
  X(load_module, cuModuleLoadData, Module*, const void*)                                                    \
  X(unload_module, cuModuleUnload, Module)                                                                  \
  X(get_function, cuModuleGetFunction, Function*, Module, const char*)                                      \
  X(function_attribute, cuFuncGetAttribute, int*, int, Function)                                            \
  X(best_block_size, cuOccupancyMaxPotentialBlockSize, int*, int*, Function, std::size_t (*)(int),          \
    std::size_t, int)                                                                                       \
  X(resident_blocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Function, int, std::size_t)         \
  X(allocate, cuMemAlloc_v2, Address*, std::size_t)                                                         \
  X(free, cuMemFree_v2, Address)                                                                            \
  X(allocate_host, cuMemHostAlloc, void**, std::size_t, unsigned)                                           \
  X(free_host, cuMemFreeHost, void*)                                                                        \
  X(register_host, cuMemHostRegister_v2, void*, std::size_t, unsigned)                                      \
  X(unregister_host, cuMemHostUnregister, void*)                                                            \
  X(ipc_handle, cuIpcGetMemHandle, IpcHandle*, Address)                                                     \
  X(ipc_open, cuIpcOpenMemHandle_v2, Address*, IpcHandle, unsigned)                                         \
  X(ipc_close, cuIpcCloseMemHandle, Address)                                                                \
  X(reserve_addresses, cuMemAddressReserve, Address*, std::size_t, std::size_t, Address, Wide)              \
  X(free_addresses, cuMemAddressFree, Address, std::size_t)                                                 \
  X(create_memory, cuMemCreate, Wide*, std::size_t, const AllocationProperties*, Wide)                      \
  X(release_memory, cuMemRelease, Wide)                                                                     \
  X(map_memory, cuMemMap, Address, std::size_t, std::size_t, Wide, Wide)                                    \
  X(unmap_memory, cuMemUnmap, Address, std::size_t)                                                         \
  X(set_access, cuMemSetAccess, Address, std::size_t, const MemoryAccess*, std::size_t)                     \
  X(export_memory, cuMemExportToShareableHandle, void*, Wide, int, Wide)                                    \
  X(import_memory, cuMemImportFromShareableHandle, Wide*, void*, int)                                       \
  X(multicast_granularity, cuMulticastGetGranularity, std::size_t*, const MulticastProperties*, int)        \
  X(create_multicast, cuMulticastCreate, Wide*, const MulticastProperties*)                                 \
  X(join_multicast, cuMulticastAddDevice, Wide, int)                                                        \
  X(bind_multicast, cuMulticastBindMem, Wide, std::size_t, Wide, std::size_t, std::size_t, Wide)            \
  X(unbind_multicast, cuMulticastUnbind, Wide, int, std::size_t, std::size_t)                               \
  X(memory_info, cuMemGetInfo_v2, std::size_t*, std::size_t*)                                               \
  X(pointer_attributes, cuPointerGetAttributes, unsigned, int*, void**, Address)                            \
  X(set_pointer_attribute, cuPointerSetAttribute, const void*, int, Address)                                \
  X(flush_rdma_writes, cuFlushGPUDirectRDMAWrites, int, int)                                                \
  X(write_word, cuStreamWriteValue32_v2, Stream, Address, std::uint32_t, unsigned)                          \
  X(write_wide_word, cuStreamWriteValue64_v2, Stream, Address, std::uint64_t, unsigned)                     \
  X(copy, cuMemcpyAsync, Address, Address, std::size_t, Stream)                                             \
  X(fill_bytes, cuMemsetD8Async, Address, unsigned char, std::size_t, Stream)                               \
  X(fill_words, cuMemsetD32Async, Address, unsigned, std::size_t, Stream)                                   \
  X(create_stream, cuStreamCreate, Stream*, unsigned)                                                       \
  X(destroy_stream, cuStreamDestroy_v2, Stream)                                                             \
  X(stream_context, cuStreamGetCtx, Stream, Context*)                                                       \
  X(synchronize_stream, cuStreamSynchronize, Stream)                                                        \
  X(query_stream, cuStreamQuery, Stream)                                                                    \
  X(wait_event, cuStreamWaitEvent, Stream, Event, unsigned)                                                 \
  X(create_event, cuEventCreate, Event*, unsigned)                                                          \
  X(destroy_event, cuEventDestroy_v2, Event)                                                                \
  X(record_event, cuEventRecord, Event, Stream)                                                             \
  X(record_event_with_flags, cuEventRecordWithFlags, Event, Stream, unsigned)                               \
  X(synchronize_event, cuEventSynchronize, Event)                                                           \
  X(query_event, cuEventQuery, Event)                                                                       \
  X(elapsed_ms, cuEventElapsedTime, float*, Event, Event)                                                   \
  X(launch_host, cuLaunchHostFunc, Stream, void (*)(void*), void*)                                          \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                         \
  X(begin_capture, cuStreamBeginCapture_v2, Stream, int)                                                    \
  X(end_capture, cuStreamEndCapture, Stream, Graph*)                                                        \
  X(capture_info, cuStreamGetCaptureInfo_v2, Stream, int*, std::uint64_t*, Graph*, const void**,            \
    std::size_t*)                                                                                           \
  X(instantiate_graph, cuGraphInstantiateWithFlags, GraphExec*, Graph, unsigned long long)                  \
  X(launch_graph, cuGraphLaunch, GraphExec, Stream)                                                         \
  X(destroy_graph, cuGraphDestroy, Graph)                                                                   \
  X(destroy_graph_exec, cuGraphExecDestroy, GraphExec)                                                      \
  X(launch, cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Stream, void**, void**)                                                                                 \
  X(launch_with, cuLaunchKernelEx, const LaunchConfiguration*, Function, void**, void**)                    \
  X(launch_cooperative, cuLaunchCooperativeKernel, Function, unsigned, unsigned, unsigned, unsigned,        \
    unsigned, unsigned, unsigned, Stream, void**)

struct Table {
#define LOCKSTEP_DECLARE_ENTRY(name, symbol, ...) \
  int (*name)(__VA_ARGS__);  // NOLINT(bugprone-macro-parentheses)
  LOCKSTEP_DRIVER_FUNCTIONS(LOCKSTEP_DECLARE_ENTRY)
#undef LOCKSTEP_DECLARE_ENTRY
};

}  // namespace lockstep::driver
#pragma GCC visibility pop
