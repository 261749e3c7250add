// The CUDA runtime that `lockstep emulate` gives a program.
#include <cstring>
#include <future>

#include "gpu/nccl/clique.h"

namespace lockstep::test {
namespace {

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

int* pinned_int(int value) {
  void* memory = nullptr;
  must(cudaMallocHost(&memory, sizeof(int)));
  return new (memory) int(value);
}

cudaPointerAttributes attributes_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  must(cudaPointerGetAttributes(&attributes, pointer));
  return attributes;
}

TEST(Runtime, DevicesHavePropertiesAndEachThreadACurrentOne) {
  int count = 0, device = -1, multiprocessors = 0;
  char bus[16] = {};
  cudaDeviceProp sixth{}, seventh{};
  must(cudaGetDeviceCount(&count));
  EXPECT_EQ(count, 8);
  must(cudaGetDeviceProperties(&sixth, 5));
  must(cudaGetDeviceProperties(&seventh, 6));
  must(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 5));
  EXPECT_STREQ(sixth.name, "emulated H100");
  EXPECT_EQ(sixth.major, 9);
  EXPECT_EQ(sixth.pciBusID, 5);
  EXPECT_EQ(sixth.multiProcessorCount, multiprocessors);
  EXPECT_GT(sixth.totalGlobalMem, std::size_t{1} << 32);
  EXPECT_NE(std::memcmp(&sixth.uuid, &seventh.uuid, sizeof sixth.uuid), 0);
  must(cudaDeviceGetPCIBusId(bus, sizeof bus, 6));
  must(cudaDeviceGetByPCIBusId(&device, bus));
  EXPECT_EQ(device, 6);

  must(cudaSetDevice(3));
  std::thread([&] { must(cudaGetDevice(&device)); }).join();
  EXPECT_EQ(device, 0);
  EXPECT_EQ(cudaSetDevice(8), cudaErrorInvalidDevice);
  must(cudaGetDevice(&device));
  EXPECT_EQ(device, 3);
  EXPECT_EQ(cudaPeekAtLastError(), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST(Runtime, PointersKnowTheirKind) {
  must(cudaSetDevice(2));
  const DeviceInts on_device(4);
  int plain = 0;
  void *managed = nullptr, *mapped = nullptr;
  int* pinned = pinned_int(0);
  must(cudaMallocManaged(&managed, 8));
  EXPECT_EQ(attributes_of(on_device.data() + 3).type, cudaMemoryTypeDevice);
  EXPECT_EQ(attributes_of(on_device.data()).device, 2);
  EXPECT_EQ(attributes_of(pinned).type, cudaMemoryTypeHost);
  EXPECT_EQ(attributes_of(static_cast<char*>(managed) + 7).type, cudaMemoryTypeManaged);
  EXPECT_EQ(attributes_of(&plain).type, cudaMemoryTypeUnregistered);
  EXPECT_EQ(cudaHostGetDevicePointer(&mapped, &plain, 0), cudaErrorInvalidValue);
  must(cudaHostRegister(&plain, sizeof plain, cudaHostRegisterMapped));
  must(cudaHostGetDevicePointer(&mapped, &plain, 0));
  must(cudaMemset(mapped, 1, sizeof plain));
  EXPECT_EQ(plain, 0x01010101);
  must(cudaHostUnregister(&plain));
  EXPECT_EQ(cudaFree(pinned), cudaErrorInvalidValue);
  must(cudaFreeHost(pinned));
  must(cudaFree(managed));
  EXPECT_EQ(cudaFree(managed), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMalloc(&mapped, SIZE_MAX), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaMemset(on_device.data(), 0, 17), cudaErrorInvalidValue);
}

TEST(Runtime, CopiesGoByRowsAndBetweenDevices) {
  void* rows = nullptr;
  std::size_t pitch = 0;
  const Ints values = {1, 2, 3, 4};
  Ints column(2);
  must(cudaSetDevice(0));
  must(cudaMallocPitch(&rows, &pitch, 8, 2));
  must(cudaMemcpy2D(rows, pitch, values.data(), 8, 8, 2, cudaMemcpyHostToDevice));
  must(cudaMemcpy2D(column.data(), 4, static_cast<int*>(rows) + 1, pitch, 4, 2, cudaMemcpyDeviceToHost));
  EXPECT_EQ(column, (Ints{2, 4}));
  EXPECT_EQ(cudaMemcpy2D(rows, 4, values.data(), 8, 8, 2, cudaMemcpyDefault), cudaErrorInvalidPitchValue);
  must(cudaMemset2D(rows, pitch, 0, 4, 2));
  must(cudaSetDevice(1));
  const DeviceInts far(2);
  must(cudaMemcpyPeer(far.data(), 1, static_cast<char*>(rows) + pitch, 0, 8));
  EXPECT_EQ(far.read(), (Ints{0, 4}));
  must(cudaDeviceEnablePeerAccess(0, 0));
  EXPECT_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
  must(cudaDeviceDisablePeerAccess(0));
  must(cudaFree(rows));
}

TEST(Runtime, StreamsAreAsynchronousAndEventsOrderThem) {
  const DeviceInts data(Ints{1});
  int* seen = pinned_int(-1);
  cudaStream_t writer = new_stream(), reader = new_stream();
  cudaEvent_t start = nullptr, written = nullptr;
  float milliseconds = -1;
  must(cudaEventCreate(&start));
  must(cudaEventCreate(&written));
  must(cudaEventRecord(start, writer));
  must(cudaMemsetAsync(data.data(), 7, 1, writer));
  must(cudaEventRecord(written, writer));
  must(cudaStreamWaitEvent(reader, written));
  must(cudaMemcpyAsync(seen, data.data(), 4, cudaMemcpyDeviceToHost, reader));
  EXPECT_EQ(*seen, -1);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, written), cudaErrorNotReady);
  while (cudaStreamQuery(reader) == cudaErrorNotReady) continue;
  EXPECT_EQ(*seen, 7);
  must(cudaEventQuery(written));
  must(cudaEventElapsedTime(&milliseconds, start, written));
  EXPECT_GT(milliseconds, 0);
  must(cudaStreamDestroy(reader));
  EXPECT_EQ(cudaStreamSynchronize(reader), cudaErrorInvalidResourceHandle);
}

TEST(Runtime, HostFunctionsRunInStreamOrderWithNoOneWaiting) {
  struct Note {
    int* value = pinned_int(0);
    std::promise<int> first, second;
  } note;
  cudaStream_t stream = new_stream();
  must(cudaMemsetAsync(note.value, 1, 1, stream));
  must(cudaLaunchHostFunc(
      stream, [](void* it) { static_cast<Note*>(it)->first.set_value(*static_cast<Note*>(it)->value); },
      &note));
  must(cudaMemsetAsync(note.value, 2, 1, stream));
  must(cudaStreamAddCallback(
      stream,
      [](cudaStream_t, cudaError_t, void* it) {
        static_cast<Note*>(it)->second.set_value(*static_cast<Note*>(it)->value);
      },
      &note, 0));
  EXPECT_EQ(note.first.get_future().get(), 1);
  EXPECT_EQ(note.second.get_future().get(), 2);
  must(cudaStreamSynchronize(stream));
}

TEST(Runtime, ACaptureRecordsAndKeepsItsRules) {
  int* value = pinned_int(0);
  void* memory = nullptr;
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  must(cudaStreamGetCaptureInfo(stream, &status));
  EXPECT_EQ(status, cudaStreamCaptureStatusActive);
  must(cudaLaunchHostFunc(
      stream, [](void* it) { ++*static_cast<int*>(it); }, value));
  must(cudaStreamEndCapture(stream, &graph));
  must(cudaGraphInstantiate(&executable, graph, 0));
  must(cudaGraphDestroy(graph));
  for (int i = 0; i < 3; ++i) must(cudaGraphLaunch(executable, stream));
  must(cudaStreamSynchronize(stream));
  EXPECT_EQ(*value, 3);
  must(cudaGraphExecDestroy(executable));

  must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT_EQ(cudaMalloc(&memory, 4), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

TEST(Runtime, EachThreadHasItsOwnDefaultStream) {
  cudaStreamCaptureStatus other = cudaStreamCaptureStatusActive;
  cudaGraph_t graph = nullptr;
  must(cudaSetDevice(0));
  must(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal));
  std::thread([&] { must(cudaStreamIsCapturing(cudaStreamPerThread, &other)); }).join();
  EXPECT_EQ(other, cudaStreamCaptureStatusNone);
  must(cudaStreamEndCapture(cudaStreamPerThread, &graph));
}

TEST(Runtime, AnAsyncFreeWaitsItsTurnAndAResetFreesAll) {
  void *memory = nullptr, *kept = nullptr;
  must(cudaSetDevice(4));
  cudaStream_t stream = new_stream();
  int* seen = pinned_int(0);
  must(cudaMalloc(&kept, 4));
  must(cudaMallocAsync(&memory, 4, stream));
  must(cudaMemsetAsync(memory, 1, 4, stream));
  must(cudaMemcpyAsync(seen, memory, 4, cudaMemcpyDefault, stream));
  must(cudaFreeAsync(memory, stream));
  EXPECT_EQ(*seen, 0);
  must(cudaDeviceSynchronize());
  EXPECT_EQ(*seen, 0x01010101);
  EXPECT_EQ(attributes_of(memory).type, cudaMemoryTypeUnregistered);
  must(cudaDeviceReset());
  EXPECT_EQ(attributes_of(kept).type, cudaMemoryTypeUnregistered);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaDestroyTextureObject(1), cudaErrorNotSupported);
}

}  // namespace
}  // namespace lockstep::test
