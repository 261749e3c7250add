// The rest of what versions 12 and 13 export. Programs that name these load; a call says what is missing.
#include "cudart/call.h"

namespace lockstep::cudart {
namespace {

int unsupported(const char* function) {
  return call(function, [&] {
    const std::string_view name = function;
    const auto has = [&](const char* word) { return name.find(word) != std::string_view::npos; };
    not_emulated(has("Texture") || has("Surface") || has("Array")
                     ? "emulated GPUs have no textures, surfaces or arrays"
                     : "emulated GPUs do not have this part of the CUDA runtime");
  });
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __cudaGetProcAddress() { return unsupported(__func__); }

#define X(name) \
  extern "C" int cuda##name() { return unsupported(__func__); }
// clang-format off
X(ArrayGetInfo) X(ArrayGetMemoryRequirements) X(ArrayGetPlane) X(ArrayGetSparseProperties)
X(CreateSurfaceObject) X(CreateTextureObject) X(DestroyExternalMemory)
X(DestroyExternalSemaphore) X(DestroySurfaceObject) X(DestroyTextureObject)
X(DeviceGetGraphMemAttribute) X(DeviceGetHostAtomicCapabilities) X(DeviceGetNvSciSyncAttributes)
X(DeviceGetP2PAtomicCapabilities) X(DeviceGetSharedMemConfig) X(DeviceGetTexture1DLinearMaxWidth)
X(DeviceRegisterAsyncNotification) X(DeviceSetGraphMemAttribute) X(DeviceSetSharedMemConfig)
X(DeviceUnregisterAsyncNotification) X(EGLStreamConsumerAcquireFrame) X(EGLStreamConsumerConnect)
X(EGLStreamConsumerConnectWithFlags) X(EGLStreamConsumerDisconnect) X(EGLStreamConsumerReleaseFrame)
X(EGLStreamProducerConnect) X(EGLStreamProducerDisconnect) X(EGLStreamProducerPresentFrame)
X(EGLStreamProducerReturnFrame) X(EventCreateFromEGLSync) X(ExternalMemoryGetMappedBuffer)
X(ExternalMemoryGetMappedMipmappedArray) X(FreeArray) X(FreeMipmappedArray) X(FuncGetName) X(FuncGetParamInfo)
X(FuncSetSharedMemConfig) X(GLGetDevices) X(GLMapBufferObject) X(GLMapBufferObjectAsync)
X(GLRegisterBufferObject) X(GLSetBufferObjectMapFlags) X(GLSetGLDevice) X(GLUnmapBufferObject)
X(GLUnmapBufferObjectAsync) X(GLUnregisterBufferObject) X(GetChannelDesc) X(GetExportTable)
X(GetMipmappedArrayLevel) X(GetSurfaceObjectResourceDesc) X(GetTextureObjectResourceDesc)
X(GetTextureObjectResourceViewDesc) X(GetTextureObjectTextureDesc) X(GraphAddExternalSemaphoresSignalNode)
X(GraphAddExternalSemaphoresWaitNode) X(GraphConditionalHandleCreate) X(GraphDebugDotPrint)
X(GraphExecExternalSemaphoresSignalNodeSetParams) X(GraphExecExternalSemaphoresWaitNodeSetParams)
X(GraphExternalSemaphoresSignalNodeGetParams) X(GraphExternalSemaphoresSignalNodeSetParams)
X(GraphExternalSemaphoresWaitNodeGetParams) X(GraphExternalSemaphoresWaitNodeSetParams)
X(GraphKernelNodeCopyAttributes) X(GraphKernelNodeGetAttribute) X(GraphKernelNodeSetAttribute)
X(GraphicsEGLRegisterImage) X(GraphicsGLRegisterBuffer) X(GraphicsGLRegisterImage) X(GraphicsMapResources)
X(GraphicsResourceGetMappedEglFrame) X(GraphicsResourceGetMappedMipmappedArray)
X(GraphicsResourceGetMappedPointer) X(GraphicsResourceSetMapFlags) X(GraphicsSubResourceGetMappedArray)
X(GraphicsUnmapResources) X(GraphicsUnregisterResource) X(GraphicsVDPAURegisterOutputSurface)
X(GraphicsVDPAURegisterVideoSurface) X(HostGetFlags) X(ImportExternalMemory) X(ImportExternalSemaphore)
X(KernelSetAttributeForDevice) X(LaunchCooperativeKernelMultiDevice) X(LibraryEnumerateKernels)
X(LibraryGetGlobal) X(LibraryGetKernel) X(LibraryGetKernelCount) X(LibraryGetManaged)
X(LibraryGetUnifiedFunction) X(LibraryLoadData) X(LibraryLoadFromFile) X(LibraryUnload) X(LogsCurrent)
X(LogsDumpToFile) X(LogsDumpToMemory) X(LogsRegisterCallback) X(LogsUnregisterCallback) X(Malloc3DArray)
X(MallocArray) X(MallocMipmappedArray) X(MemDiscardAndPrefetchBatchAsync)
X(MemDiscardAndPrefetchBatchAsync_ptsz) X(MemDiscardBatchAsync) X(MemDiscardBatchAsync_ptsz)
X(MemGetDefaultMemPool) X(MemGetMemPool) X(MemPoolExportPointer) X(MemPoolExportToShareableHandle)
X(MemPoolImportFromShareableHandle) X(MemPoolImportPointer) X(MemPrefetchBatchAsync)
X(MemPrefetchBatchAsync_ptsz) X(MemRangeGetAttribute) X(MemRangeGetAttributes) X(MemSetMemPool)
X(Memcpy2DArrayToArray) X(Memcpy2DArrayToArray_ptds) X(Memcpy2DFromArray) X(Memcpy2DFromArrayAsync)
X(Memcpy2DFromArrayAsync_ptsz) X(Memcpy2DFromArray_ptds) X(Memcpy2DToArray) X(Memcpy2DToArrayAsync)
X(Memcpy2DToArrayAsync_ptsz) X(Memcpy2DToArray_ptds) X(Memcpy3DBatchAsync) X(Memcpy3DBatchAsync_ptsz)
X(Memcpy3DPeer) X(Memcpy3DPeerAsync) X(Memcpy3DPeerAsync_ptsz) X(Memcpy3DPeer_ptds) X(MemcpyArrayToArray)
X(MemcpyArrayToArray_ptds) X(MemcpyFromArray) X(MemcpyFromArrayAsync) X(MemcpyFromArrayAsync_ptsz)
X(MemcpyFromArray_ptds) X(MemcpyToArray) X(MemcpyToArrayAsync) X(MemcpyToArrayAsync_ptsz)
X(MemcpyToArray_ptds) X(Memset3D) X(Memset3DAsync) X(Memset3DAsync_ptsz) X(Memset3D_ptds)
X(MipmappedArrayGetMemoryRequirements) X(MipmappedArrayGetSparseProperties) X(OccupancyMaxActiveClusters)
X(OccupancyMaxPotentialClusterSize) X(SetDoubleForDevice) X(SetDoubleForHost) X(SetValidDevices)
X(SignalExternalSemaphoresAsync) X(SignalExternalSemaphoresAsync_ptsz) X(SignalExternalSemaphoresAsync_v2)
X(SignalExternalSemaphoresAsync_v2_ptsz) X(StreamCopyAttributes) X(StreamCopyAttributes_ptsz)
X(StreamGetAttribute) X(StreamGetAttribute_ptsz)
X(ThreadExit) X(ThreadGetCacheConfig) X(ThreadGetLimit) X(ThreadSetCacheConfig) X(ThreadSetLimit)
X(VDPAUGetDevice) X(VDPAUSetVDPAUDevice) X(WaitExternalSemaphoresAsync) X(WaitExternalSemaphoresAsync_ptsz)
X(WaitExternalSemaphoresAsync_v2) X(WaitExternalSemaphoresAsync_v2_ptsz)
// clang-format on
#undef X

}  // namespace lockstep::cudart
