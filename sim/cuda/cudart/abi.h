// The part of the CUDA runtime's binary interface that works on the emulator, so that nothing here needs the
// Toolkit. Enumerations are `int`. A test compares it with cuda_runtime_api.h.
#pragma once

#include <cstddef>

#include "lockstep/driver.h"

namespace lockstep::cudart {

using driver::Event;
using driver::Graph;
using driver::GraphExec;
using driver::IpcHandle;
using driver::Stream;
using std::size_t;
using Wide = unsigned long long;
using Handle = const void*;  // Of a pool, a node or a user object.

// X(name without "cudaError", value, meaning). The driver's results have the same numbers.
#define LOCKSTEP_CUDART_ERRORS(X)                                                       \
  X(InvalidValue, 1, "invalid argument")                                                \
  X(MemoryAllocation, 2, "out of memory")                                               \
  X(InitializationError, 3, "initialization error")                                     \
  X(InvalidConfiguration, 9, "invalid launch configuration")                            \
  X(InvalidPitchValue, 12, "invalid pitch")                                             \
  X(InvalidSymbol, 13, "invalid device symbol")                                         \
  X(InvalidMemcpyDirection, 21, "invalid copy direction")                               \
  X(InvalidDeviceFunction, 98, "invalid device function")                               \
  X(NoDevice, 100, "no device")                                                         \
  X(InvalidDevice, 101, "invalid device ordinal")                                       \
  X(InvalidKernelImage, 200, "the device code is damaged")                              \
  X(DeviceUninitialized, 201, "invalid device context")                                 \
  X(MapBufferObjectFailed, 205, "the memory can't be mapped")                           \
  X(NoKernelImageForDevice, 209, "no kernel image is available for the device")         \
  X(UnsupportedLimit, 215, "unsupported limit")                                         \
  X(PeerAccessUnsupported, 217, "the two devices can't reach each other")               \
  X(InvalidPtx, 218, "the PTX is damaged")                                              \
  X(OperatingSystem, 304, "a system call failed")                                       \
  X(InvalidResourceHandle, 400, "invalid resource handle")                              \
  X(IllegalState, 401, "the call is not allowed in this state")                         \
  X(SymbolNotFound, 500, "symbol not found")                                            \
  X(NotReady, 600, "device not ready")                                                  \
  X(IllegalAddress, 700, "illegal memory access")                                       \
  X(LaunchOutOfResources, 701, "too many resources requested for launch")               \
  X(LaunchTimeout, 702, "the device is deadlocked")                                     \
  X(PeerAccessAlreadyEnabled, 704, "peer access is already enabled")                    \
  X(PeerAccessNotEnabled, 705, "peer access is not enabled")                            \
  X(Assert, 710, "device-side assert triggered")                                        \
  X(HostMemoryAlreadyRegistered, 712, "the memory is already registered")               \
  X(HostMemoryNotRegistered, 713, "the memory is not registered")                       \
  X(LaunchFailure, 719, "work on the device failed")                                    \
  X(CooperativeLaunchTooLarge, 720, "too many blocks for a cooperative launch")         \
  X(NotPermitted, 800, "operation not permitted")                                       \
  X(NotSupported, 801, "operation not supported")                                       \
  X(StreamCaptureUnsupported, 900, "the call is not allowed during a capture")          \
  X(StreamCaptureInvalidated, 901, "an earlier error spoiled the capture")              \
  X(StreamCaptureMerge, 902, "the call would merge two captures")                       \
  X(StreamCaptureUnmatched, 903, "the capture began on another stream")                 \
  X(StreamCaptureUnjoined, 904, "a stream forked from the capture and did not join it") \
  X(StreamCaptureIsolation, 905, "a capture depends on work outside it")                \
  X(GraphExecUpdateFailure, 910, "the executable graph can't be updated from this one") \
  X(Unknown, 999, "unknown error")

namespace error {
#define LOCKSTEP_DEFINE_ERROR(name, value, meaning) inline constexpr int name = value;
LOCKSTEP_CUDART_ERRORS(LOCKSTEP_DEFINE_ERROR)
#undef LOCKSTEP_DEFINE_ERROR
}  // namespace error

// X(our name, the name in the Toolkit, value), for those that the driver lacks.
#define LOCKSTEP_CUDART_CONSTANTS(X)                  \
  X(memory_managed, cudaMemoryTypeManaged, 3)         \
  X(last_copy_kind, cudaMemcpyDefault, 4)             \
  X(attribute_pci_bus, cudaDevAttrPciBusId, 33)       \
  X(attribute_pci_domain, cudaDevAttrPciDomainId, 50) \
  X(entry_point_not_found, cudaDriverEntryPointSymbolNotFound, 1)

#define LOCKSTEP_DEFINE_CONSTANT(name, cuda_name, value) inline constexpr int name = value;
LOCKSTEP_CUDART_CONSTANTS(LOCKSTEP_DEFINE_CONSTANT)
#undef LOCKSTEP_DEFINE_CONSTANT

struct Dim3 {
  unsigned x, y, z;
};

struct PointerAttributes {  // Version 13 has unused fields after these.
  int type;
  int device;
  void* device_pointer;
  void* host_pointer;
};

struct Extent {
  size_t width, height, depth;
};

struct ChannelFormat {
  int x, y, z, w, kind;
};

struct Opaque;  // A structure that is never read, or only as bytes.
using HostFunction = void (*)(void*);
using Callback = void (*)(Stream, int, void*);

// A kind of node is added, changed, and changed in an executable graph.
#define LOCKSTEP_CUDART_NODE(X, adding, setting, ...)                              \
  X(int, cudaGraphAdd##adding, Handle*, Graph, const Handle*, size_t, __VA_ARGS__) \
  X(int, cudaGraph##setting, Handle, __VA_ARGS__)                                  \
  X(int, cudaGraphExec##setting, GraphExec, Handle, __VA_ARGS__)

// X(result, name, parameters...). The same in versions 12 and 13.
#define LOCKSTEP_CUDART_FUNCTIONS(X)                                                                         \
  X(int, cudaGetLastError, void)                                                                             \
  X(int, cudaPeekAtLastError, void)                                                                          \
  X(const char*, cudaGetErrorName, int)                                                                      \
  X(const char*, cudaGetErrorString, int)                                                                    \
  X(int, cudaDriverGetVersion, int*)                                                                         \
  X(int, cudaRuntimeGetVersion, int*)                                                                        \
  X(int, cudaGetDeviceCount, int*)                                                                           \
  X(int, cudaGetDevice, int*)                                                                                \
  X(int, cudaSetDevice, int)                                                                                 \
  X(int, cudaInitDevice, int, unsigned, unsigned)                                                            \
  X(int, cudaSetDeviceFlags, unsigned)                                                                       \
  X(int, cudaGetDeviceFlags, unsigned*)                                                                      \
  X(int, cudaDeviceSynchronize, void)                                                                        \
  X(int, cudaDeviceReset, void)                                                                              \
  X(int, cudaDeviceGetAttribute, int*, int, int)                                                             \
  X(int, cudaGetDeviceProperties, Opaque*, int)                                                              \
  X(int, cudaDeviceGetPCIBusId, char*, int, int)                                                             \
  X(int, cudaDeviceGetByPCIBusId, int*, const char*)                                                         \
  X(int, cudaDeviceCanAccessPeer, int*, int, int)                                                            \
  X(int, cudaDeviceGetP2PAttribute, int*, int, int, int)                                                     \
  X(int, cudaDeviceEnablePeerAccess, int, unsigned)                                                          \
  X(int, cudaDeviceDisablePeerAccess, int)                                                                   \
  X(int, cudaDeviceGetStreamPriorityRange, int*, int*)                                                       \
  X(int, cudaProfilerStart, void)                                                                            \
  X(int, cudaProfilerStop, void)                                                                             \
  X(int, cudaMalloc, void**, size_t)                                                                         \
  X(int, cudaMallocPitch, void**, size_t*, size_t, size_t)                                                   \
  X(int, cudaMallocManaged, void**, size_t, unsigned)                                                        \
  X(int, cudaMallocAsync, void**, size_t, Stream)                                                            \
  X(int, cudaMallocHost, void**, size_t)                                                                     \
  X(int, cudaHostAlloc, void**, size_t, unsigned)                                                            \
  X(int, cudaFree, void*)                                                                                    \
  X(int, cudaFreeAsync, void*, Stream)                                                                       \
  X(int, cudaFreeHost, void*)                                                                                \
  X(int, cudaHostRegister, void*, size_t, unsigned)                                                          \
  X(int, cudaHostUnregister, void*)                                                                          \
  X(int, cudaHostGetDevicePointer, void**, void*, unsigned)                                                  \
  X(int, cudaPointerGetAttributes, PointerAttributes*, const void*)                                          \
  X(int, cudaMemGetInfo, size_t*, size_t*)                                                                   \
  X(int, cudaIpcGetMemHandle, IpcHandle*, void*)                                                             \
  X(int, cudaIpcOpenMemHandle, void**, IpcHandle, unsigned)                                                  \
  X(int, cudaIpcCloseMemHandle, void*)                                                                       \
  X(int, cudaMemcpy, void*, const void*, size_t, int)                                                        \
  X(int, cudaMemcpyAsync, void*, const void*, size_t, int, Stream)                                           \
  X(int, cudaMemcpy2D, void*, size_t, const void*, size_t, size_t, size_t, int)                              \
  X(int, cudaMemcpy2DAsync, void*, size_t, const void*, size_t, size_t, size_t, int, Stream)                 \
  X(int, cudaMemcpyPeer, void*, int, const void*, int, size_t)                                               \
  X(int, cudaMemcpyPeerAsync, void*, int, const void*, int, size_t, Stream)                                  \
  X(int, cudaGetSymbolAddress, void**, const void*)                                                          \
  X(int, cudaGetSymbolSize, size_t*, const void*)                                                            \
  X(int, cudaMemcpyToSymbol, const void*, const void*, size_t, size_t, int)                                  \
  X(int, cudaMemcpyFromSymbol, void*, const void*, size_t, size_t, int)                                      \
  X(int, cudaMemcpyToSymbolAsync, const void*, const void*, size_t, size_t, int, Stream)                     \
  X(int, cudaMemcpyFromSymbolAsync, void*, const void*, size_t, size_t, int, Stream)                         \
  X(int, cudaMemset, void*, int, size_t)                                                                     \
  X(int, cudaMemsetAsync, void*, int, size_t, Stream)                                                        \
  X(int, cudaMemset2D, void*, size_t, int, size_t, size_t)                                                   \
  X(int, cudaMemset2DAsync, void*, size_t, int, size_t, size_t, Stream)                                      \
  X(int, cudaStreamCreate, Stream*)                                                                          \
  X(int, cudaStreamCreateWithFlags, Stream*, unsigned)                                                       \
  X(int, cudaStreamCreateWithPriority, Stream*, unsigned, int)                                               \
  X(int, cudaStreamDestroy, Stream)                                                                          \
  X(int, cudaStreamGetFlags, Stream, unsigned*)                                                              \
  X(int, cudaStreamGetPriority, Stream, int*)                                                                \
  X(int, cudaStreamSetAttribute, Stream, int, const void*)                                                   \
  X(int, cudaCtxResetPersistingL2Cache)                                                                      \
  X(int, cudaDeviceFlushGPUDirectRDMAWrites, int, int)                                                       \
  X(int, cudaChooseDevice, int*, const void*)                                                                \
  X(int, cudaStreamSynchronize, Stream)                                                                      \
  X(int, cudaStreamQuery, Stream)                                                                            \
  X(int, cudaStreamWaitEvent, Stream, Event, unsigned)                                                       \
  X(int, cudaStreamAddCallback, Stream, Callback, void*, unsigned)                                           \
  X(int, cudaLaunchHostFunc, Stream, HostFunction, void*)                                                    \
  X(int, cudaEventCreate, Event*)                                                                            \
  X(int, cudaEventCreateWithFlags, Event*, unsigned)                                                         \
  X(int, cudaEventDestroy, Event)                                                                            \
  X(int, cudaEventRecord, Event, Stream)                                                                     \
  X(int, cudaEventRecordWithFlags, Event, Stream, unsigned)                                                  \
  X(int, cudaEventQuery, Event)                                                                              \
  X(int, cudaEventSynchronize, Event)                                                                        \
  X(int, cudaEventElapsedTime, float*, Event, Event)                                                         \
  X(int, cudaStreamBeginCapture, Stream, int)                                                                \
  X(int, cudaStreamEndCapture, Stream, Graph*)                                                               \
  X(int, cudaStreamIsCapturing, Stream, int*)                                                                \
  X(int, cudaThreadExchangeStreamCaptureMode, int*)                                                          \
  X(int, cudaGraphInstantiate, GraphExec*, Graph, Wide)                                                      \
  X(int, cudaGraphInstantiateWithFlags, GraphExec*, Graph, Wide)                                             \
  X(int, cudaGraphUpload, GraphExec, Stream)                                                                 \
  X(int, cudaGraphLaunch, GraphExec, Stream)                                                                 \
  X(int, cudaGraphDestroy, Graph)                                                                            \
  X(int, cudaGraphExecDestroy, GraphExec)                                                                    \
  X(int, cudaLaunchKernel, const void*, Dim3, Dim3, void**, size_t, Stream)                                  \
  X(int, cudaLaunchCooperativeKernel, const void*, Dim3, Dim3, void**, size_t, Stream)                       \
  X(int, cudaLaunchKernelExC, const Opaque*, const void*, void**)                                            \
  X(int, cudaFuncGetAttributes, Opaque*, const void*)                                                        \
  X(int, cudaFuncSetAttribute, const void*, int, int)                                                        \
  X(int, cudaFuncSetCacheConfig, const void*, int)                                                           \
  X(int, cudaOccupancyMaxActiveBlocksPerMultiprocessor, int*, const void*, int, size_t)                      \
  X(int, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int*, const void*, int, size_t, unsigned)   \
  X(int, cudaGetDriverEntryPoint, const char*, void**, Wide, int*)                                           \
  X(int, cudaDeviceGetLimit, size_t*, int)                                                                   \
  X(int, cudaDeviceSetLimit, int, size_t)                                                                    \
  X(int, cudaDeviceGetCacheConfig, int*)                                                                     \
  X(int, cudaDeviceSetCacheConfig, int)                                                                      \
  X(int, cudaMalloc3D, Opaque*, Extent)                                                                      \
  X(int, cudaMemcpy3D, const Opaque*)                                                                        \
  X(int, cudaMemcpy3DAsync, const Opaque*, Stream)                                                           \
  X(int, cudaStreamAttachMemAsync, Stream, void*, size_t, unsigned)                                          \
  X(int, cudaMallocFromPoolAsync, void**, size_t, Handle, Stream)                                            \
  X(int, cudaDeviceGetDefaultMemPool, Handle*, int)                                                          \
  X(int, cudaDeviceGetMemPool, Handle*, int)                                                                 \
  X(int, cudaDeviceSetMemPool, int, Handle)                                                                  \
  X(int, cudaDeviceGraphMemTrim, int)                                                                        \
  X(int, cudaMemPoolCreate, Handle*, const Opaque*)                                                          \
  X(int, cudaMemPoolDestroy, Handle)                                                                         \
  X(int, cudaMemPoolGetAttribute, Handle, int, void*)                                                        \
  X(int, cudaMemPoolSetAttribute, Handle, int, void*)                                                        \
  X(int, cudaMemPoolGetAccess, int*, Handle, Opaque*)                                                        \
  X(int, cudaMemPoolSetAccess, Handle, const Opaque*, size_t)                                                \
  X(int, cudaMemPoolTrimTo, Handle, size_t)                                                                  \
  X(int, cudaIpcGetEventHandle, IpcHandle*, Event)                                                           \
  X(int, cudaIpcOpenEventHandle, Event*, IpcHandle)                                                          \
  X(int, cudaStreamGetId, Stream, Wide*)                                                                     \
  X(int, cudaGetFuncBySymbol, driver::Function*, const void*)                                                \
  X(int, cudaOccupancyAvailableDynamicSMemPerBlock, size_t*, const void*, int, int)                          \
  X(int, cudaGraphCreate, Graph*, unsigned)                                                                  \
  X(int, cudaGraphClone, Graph*, Graph)                                                                      \
  X(int, cudaGraphNodeFindInClone, Handle*, Handle, Graph)                                                   \
  X(int, cudaGraphGetNodes, Graph, Handle*, size_t*)                                                         \
  X(int, cudaGraphGetRootNodes, Graph, Handle*, size_t*)                                                     \
  X(int, cudaGraphInstantiateWithParams, GraphExec*, Graph, Opaque*)                                         \
  X(int, cudaGraphExecGetFlags, GraphExec, Wide*)                                                            \
  X(int, cudaGraphExecUpdate, GraphExec, Graph, Opaque*)                                                     \
  X(int, cudaGraphAddEmptyNode, Handle*, Graph, const Handle*, size_t)                                       \
  X(int, cudaGraphAddChildGraphNode, Handle*, Graph, const Handle*, size_t, Graph)                           \
  X(int, cudaGraphAddMemAllocNode, Handle*, Graph, const Handle*, size_t, Opaque*)                           \
  X(int, cudaGraphAddMemFreeNode, Handle*, Graph, const Handle*, size_t, void*)                              \
  X(int, cudaGraphExecChildGraphNodeSetParams, GraphExec, Handle, Graph)                                     \
  X(int, cudaGraphDestroyNode, Handle)                                                                       \
  X(int, cudaGraphNodeGetType, Handle, int*)                                                                 \
  X(int, cudaGraphNodeSetEnabled, GraphExec, Handle, unsigned)                                               \
  X(int, cudaGraphNodeGetEnabled, GraphExec, Handle, unsigned*)                                              \
  X(int, cudaGraphKernelNodeGetParams, Handle, Opaque*)                                                      \
  X(int, cudaGraphMemcpyNodeGetParams, Handle, Opaque*)                                                      \
  X(int, cudaGraphMemsetNodeGetParams, Handle, Opaque*)                                                      \
  X(int, cudaGraphHostNodeGetParams, Handle, Opaque*)                                                        \
  X(int, cudaGraphMemAllocNodeGetParams, Handle, Opaque*)                                                    \
  X(int, cudaGraphMemFreeNodeGetParams, Handle, void*)                                                       \
  X(int, cudaGraphEventRecordNodeGetEvent, Handle, Event*)                                                   \
  X(int, cudaGraphEventWaitNodeGetEvent, Handle, Event*)                                                     \
  X(int, cudaGraphChildGraphNodeGetGraph, Handle, Graph*)                                                    \
  X(int, cudaUserObjectCreate, Handle*, void*, HostFunction, unsigned, unsigned)                             \
  X(int, cudaUserObjectRetain, Handle, unsigned)                                                             \
  X(int, cudaUserObjectRelease, Handle, unsigned)                                                            \
  X(int, cudaGraphRetainUserObject, Graph, Handle, unsigned, unsigned)                                       \
  X(int, cudaGraphReleaseUserObject, Graph, Handle, unsigned)                                                \
  LOCKSTEP_CUDART_NODE(X, KernelNode, KernelNodeSetParams, const Opaque*)                                    \
  LOCKSTEP_CUDART_NODE(X, MemcpyNode, MemcpyNodeSetParams, const Opaque*)                                    \
  LOCKSTEP_CUDART_NODE(X, MemsetNode, MemsetNodeSetParams, const Opaque*)                                    \
  LOCKSTEP_CUDART_NODE(X, HostNode, HostNodeSetParams, const Opaque*)                                        \
  LOCKSTEP_CUDART_NODE(X, EventRecordNode, EventRecordNodeSetEvent, Event)                                   \
  LOCKSTEP_CUDART_NODE(X, EventWaitNode, EventWaitNodeSetEvent, Event)                                       \
  LOCKSTEP_CUDART_NODE(X, MemcpyNode1D, MemcpyNodeSetParams1D, void*, const void*, size_t, int)              \
  LOCKSTEP_CUDART_NODE(X, MemcpyNodeToSymbol, MemcpyNodeSetParamsToSymbol, const void*, const void*, size_t, \
                       size_t, int)                                                                          \
  LOCKSTEP_CUDART_NODE(X, MemcpyNodeFromSymbol, MemcpyNodeSetParamsFromSymbol, void*, const void*, size_t,   \
                       size_t, int)                                                                          \
  X(ChannelFormat, cudaCreateChannelDesc, int, int, int, int, int)

// Those that not all versions' headers declare, or not alike. Both libraries export all.
#define LOCKSTEP_CUDART_VERSIONED_FUNCTIONS(X)                                                            \
  X(int, cudaGetDeviceProperties_v2, Opaque*, int)                                                        \
  X(int, cudaEventElapsedTime_v2, float*, Event, Event)                                                   \
  X(int, cudaThreadSynchronize, void)                                                                     \
  X(int, cudaStreamGetDevice, Stream, int*)                                                               \
  X(int, cudaStreamGetCaptureInfo, Stream, int*, Wide*, Graph*, const void**, const void**, size_t*)      \
  X(int, cudaStreamGetCaptureInfo_v2, Stream, int*, Wide*, Graph*, const void**, size_t*)                 \
  X(int, cudaStreamGetCaptureInfo_v3, Stream, int*, Wide*, Graph*, const void**, const void**, size_t*)   \
  X(int, cudaGraphAddDependencies, Graph, const Handle*, const Handle*, const Opaque*, size_t)            \
  X(int, cudaGraphAddDependencies_v2, Graph, const Handle*, const Handle*, const Opaque*, size_t)         \
  X(int, cudaGraphRemoveDependencies, Graph, const Handle*, const Handle*, const Opaque*, size_t)         \
  X(int, cudaGraphRemoveDependencies_v2, Graph, const Handle*, const Handle*, const Opaque*, size_t)      \
  X(int, cudaGraphGetEdges, Graph, Handle*, Handle*, Opaque*, size_t*)                                    \
  X(int, cudaGraphGetEdges_v2, Graph, Handle*, Handle*, Opaque*, size_t*)                                 \
  X(int, cudaGraphNodeGetDependencies, Handle, Handle*, Opaque*, size_t*)                                 \
  X(int, cudaGraphNodeGetDependencies_v2, Handle, Handle*, Opaque*, size_t*)                              \
  X(int, cudaGraphNodeGetDependentNodes, Handle, Handle*, Opaque*, size_t*)                               \
  X(int, cudaGraphNodeGetDependentNodes_v2, Handle, Handle*, Opaque*, size_t*)                            \
  X(int, cudaGraphAddNode, Handle*, Graph, const Handle*, const Opaque*, size_t, Opaque*)                 \
  X(int, cudaGraphAddNode_v2, Handle*, Graph, const Handle*, const Opaque*, size_t, Opaque*)              \
  X(int, cudaStreamUpdateCaptureDependencies, Stream, Handle*, const Opaque*, size_t, unsigned)           \
  X(int, cudaStreamUpdateCaptureDependencies_v2, Stream, Handle*, const Opaque*, size_t, unsigned)        \
  X(int, cudaMemAdvise, const void*)                                                                      \
  X(int, cudaMemAdvise_v2, const void*)                                                                   \
  X(int, cudaMemPrefetchAsync, const void*)                                                               \
  X(int, cudaMemPrefetchAsync_v2, const void*)                                                            \
  X(int, cudaGraphNodeSetParams, Handle, Opaque*)                                                         \
  X(int, cudaGraphExecNodeSetParams, GraphExec, Handle, Opaque*)                                          \
  X(int, cudaStreamBeginCaptureToGraph, Stream, Graph, const Handle*, const Opaque*, size_t, int)         \
  X(int, cudaMemcpyBatchAsync, void* const*, const void* const*, const size_t*, size_t, Opaque*, size_t*, \
    size_t, void*, void*)                                                                                 \
  X(int, cudaGetKernel, const void**, const void*)                                                        \
  X(int, cudaGetDriverEntryPointByVersion, const char*, void**, unsigned, Wide, int*)

}  // namespace lockstep::cudart
