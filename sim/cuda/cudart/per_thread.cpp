// The twins that programs built with --default-stream per-thread call. In them, the null stream is the
// thread's.
#include <utility>

#include "cudart/call.h"
#include "libcuda/parameters.h"

namespace lockstep::cudart {
namespace {

int restoring(Stream outer, int result) {
  default_stream = outer;
  return result;
}

}  // namespace

#define TWIN(name, suffix, count)                                                                      \
  extern "C" int name##suffix(LOCKSTEP_PARAMETERS_##count(name)) {                                     \
    Stream outer = std::exchange(default_stream, reinterpret_cast<Stream>(driver::per_thread_stream)); \
    return restoring(outer, name(LOCKSTEP_ARGUMENTS_##count));                                         \
  }

TWIN(cudaEventRecord, _ptsz, 2)
TWIN(cudaEventRecordWithFlags, _ptsz, 3)
TWIN(cudaFreeAsync, _ptsz, 2)
TWIN(cudaGetDriverEntryPoint, _ptsz, 4)
TWIN(cudaGetDriverEntryPointByVersion, _ptsz, 5)
TWIN(cudaGraphInstantiateWithParams, _ptsz, 3)
TWIN(cudaGraphLaunch, _ptsz, 2)
TWIN(cudaGraphUpload, _ptsz, 2)
TWIN(cudaLaunchCooperativeKernel, _ptsz, 6)
TWIN(cudaLaunchHostFunc, _ptsz, 3)
TWIN(cudaLaunchKernel, _ptsz, 6)
TWIN(cudaLaunchKernelExC, _ptsz, 3)
TWIN(cudaMallocAsync, _ptsz, 3)
TWIN(cudaMallocFromPoolAsync, _ptsz, 4)
TWIN(cudaMemPrefetchAsync, _ptsz, 1)
TWIN(cudaMemPrefetchAsync_v2, _ptsz, 1)
TWIN(cudaMemcpy, _ptds, 4)
TWIN(cudaMemcpy2D, _ptds, 7)
TWIN(cudaMemcpy2DAsync, _ptsz, 8)
TWIN(cudaMemcpy3D, _ptds, 1)
TWIN(cudaMemcpy3DAsync, _ptsz, 2)
TWIN(cudaMemcpyAsync, _ptsz, 5)
TWIN(cudaMemcpyBatchAsync, _ptsz, 9)
TWIN(cudaMemcpyFromSymbol, _ptds, 5)
TWIN(cudaMemcpyFromSymbolAsync, _ptsz, 6)
TWIN(cudaMemcpyToSymbol, _ptds, 5)
TWIN(cudaMemcpyToSymbolAsync, _ptsz, 6)
TWIN(cudaMemset, _ptds, 3)
TWIN(cudaMemset2D, _ptds, 5)
TWIN(cudaMemset2DAsync, _ptsz, 6)
TWIN(cudaMemsetAsync, _ptsz, 4)
TWIN(cudaStreamAddCallback, _ptsz, 4)
TWIN(cudaStreamAttachMemAsync, _ptsz, 4)
TWIN(cudaStreamBeginCapture, _ptsz, 2)
TWIN(cudaStreamBeginCaptureToGraph, _ptsz, 6)
TWIN(cudaStreamEndCapture, _ptsz, 2)
TWIN(cudaStreamGetCaptureInfo, _ptsz, 7)
TWIN(cudaStreamGetCaptureInfo_v2, _ptsz, 6)
TWIN(cudaStreamGetCaptureInfo_v3, _ptsz, 7)
TWIN(cudaStreamGetDevice, _ptsz, 2)
TWIN(cudaStreamGetFlags, _ptsz, 2)
TWIN(cudaStreamGetId, _ptsz, 2)
TWIN(cudaStreamGetPriority, _ptsz, 2)
TWIN(cudaStreamIsCapturing, _ptsz, 2)
TWIN(cudaStreamQuery, _ptsz, 1)
TWIN(cudaStreamSetAttribute, _ptsz, 3)
TWIN(cudaStreamSynchronize, _ptsz, 1)
TWIN(cudaStreamUpdateCaptureDependencies, _ptsz, 5)
TWIN(cudaStreamUpdateCaptureDependencies_v2, _ptsz, 5)
TWIN(cudaStreamWaitEvent, _ptsz, 3)

}  // namespace lockstep::cudart
