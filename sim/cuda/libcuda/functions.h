// What the emulated libcuda.so.1 implements: the library's table, and what other programs commonly need. A
// test compares it with cuda.h.
#pragma once

#include "lockstep/driver.h"

struct CUlinkState_st;

// X(the symbol, parameters...)
#define LOCKSTEP_LIBCUDA_FUNCTIONS(X)                                                                 \
  X(cuGetErrorName, int, const char**)                                                                \
  X(cuGetProcAddress_v2, const char*, void**, int, std::uint64_t, int*)                               \
  X(cuDeviceTotalMem_v2, std::size_t*, int)                                                           \
  X(cuCtxCreate_v2, Context*, unsigned, int)                                                          \
  X(cuCtxCreate_v4, Context*, void*, unsigned, int)                                                   \
  X(cuCtxDestroy_v2, Context)                                                                         \
  X(cuModuleLoad, Module*, const char*)                                                               \
  X(cuModuleLoadDataEx, Module*, const void*, unsigned, int*, void**)                                 \
  X(cuModuleLoadFatBinary, Module*, const void*)                                                      \
  X(cuModuleGetGlobal_v2, Address*, std::size_t*, Module, const char*)                                \
  X(cuFuncSetAttribute, Function, int, int)                                                           \
  X(cuMemAllocHost_v2, void**, std::size_t)                                                           \
  X(cuMemcpy, Address, Address, std::size_t)                                                          \
  X(cuMemcpyHtoD_v2, Address, const void*, std::size_t)                                               \
  X(cuMemcpyDtoH_v2, void*, Address, std::size_t)                                                     \
  X(cuMemcpyDtoD_v2, Address, Address, std::size_t)                                                   \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, Stream)                                  \
  X(cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, Stream)                                        \
  X(cuMemcpyDtoDAsync_v2, Address, Address, std::size_t, Stream)                                      \
  X(cuMemsetD8_v2, Address, unsigned char, std::size_t)                                               \
  X(cuMemsetD32_v2, Address, unsigned, std::size_t)                                                   \
  X(cuGetExportTable, const void**, const Uuid*)                                                      \
  X(cuDeviceGetUuid, Uuid*, int)                                                                      \
  X(cuDeviceGetPCIBusId, char*, int, int)                                                             \
  X(cuDevicePrimaryCtxGetState, int, unsigned*, int*)                                                 \
  X(cuCtxCreate_v3, Context*, void*, int, unsigned, int)                                              \
  X(cuCtxGetDevice_v2, int*, Context)                                                                 \
  X(cuCtxSynchronize_v2, Context)                                                                     \
  X(cuLinkCreate_v2, unsigned, int*, void**, CUlinkState_st**)                                        \
  X(cuLinkAddData_v2, CUlinkState_st*, int, void*, std::size_t, const char*, unsigned, int*, void**)  \
  X(cuLinkAddFile_v2, CUlinkState_st*, int, const char*, unsigned, int*, void**)                      \
  X(cuLinkComplete, CUlinkState_st*, void**, std::size_t*)                                            \
  X(cuLinkDestroy, CUlinkState_st*)                                                                   \
  X(cuFuncSetCacheConfig, Function, int)                                                              \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int*, Function, int, std::size_t, unsigned) \
  X(cuPointerGetAttribute, void*, int, Address)                                                       \
  X(cuMemGetAddressRange_v2, Address*, std::size_t*, Address)                                         \
  X(cuMemAllocPitch_v2, Address*, std::size_t*, std::size_t, std::size_t, unsigned)                   \
  X(cuMemAllocManaged, Address*, std::size_t, unsigned)                                               \
  X(cuMemHostGetDevicePointer_v2, Address*, void*, unsigned)                                          \
  X(cuMemAllocAsync, Address*, std::size_t, Stream)                                                   \
  X(cuMemFreeAsync, Address, Stream)                                                                  \
  X(cuMemGetAllocationGranularity, std::size_t*, const void*, int)                                    \
  X(cuMemRetainAllocationHandle, Wide*, void*)                                                        \
  X(cuMemGetAllocationPropertiesFromHandle, void*, Wide)                                              \
  X(cuMemGetAccess, Wide*, const void*, Address)                                                      \
  X(cuMulticastBindAddr, Wide, std::size_t, Address, std::size_t, Wide)                               \
  X(cuIpcGetEventHandle, IpcHandle*, Event)                                                           \
  X(cuIpcOpenEventHandle, Event*, IpcHandle)                                                          \
  X(cuStreamCreateWithPriority, Stream*, unsigned, int)                                               \
  X(cuStreamBatchMemOp_v2, Stream, unsigned, void*, unsigned)                                         \
  X(cuStreamWaitValue32_v2, Stream, Address, unsigned, unsigned)                                      \
  X(cuStreamWaitValue64_v2, Stream, Address, std::uint64_t, unsigned)                                 \
  X(cuStreamIsCapturing, Stream, int*)                                                                \
  X(cuEventElapsedTime_v2, float*, Event, Event)
