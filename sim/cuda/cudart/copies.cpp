// Copies and fills. As in CUDA, those without "Async" still return early if they touch only device memory.
#include "cudart/tasks.h"

namespace lockstep::cudart {
namespace {

using emulator::Task;

emulator::Rows rows_of(const Copy3D::Side& side, const emulator::Extent& extent) {
  const PitchedPointer& pointer = side.pointer;
  if (side.array != nullptr) not_emulated("emulated GPUs have no arrays, which are for textures");
  if (side.x + extent.bytes > pointer.pitch && (extent.rows > 1 || extent.slices > 1 || pointer.pitch != 0))
    turn_down(error::InvalidPitchValue,
              fmt::format("the width is {}, and the pitch only {}", side.x + extent.bytes, pointer.pitch));
  const Task::Strides strides{pointer.pitch, pointer.pitch * pointer.height};
  return {static_cast<std::byte*>(pointer.first) + side.x + side.y * strides.row + side.z * strides.slice,
          strides};
}

bool is_on_device(DriverCall& gpus, const void* address) {
  const emulator::Allocation* allocation = gpus.scheduler.arena.find(address);
  return allocation != nullptr && allocation->kind == emulator::Allocation::Kind::device;
}

template <class Work>
int start(const char* function, const Work& work, Stream stream) {
  return on_gpus(function,
                 [&](DriverCall& gpus) { enqueue_transfer(gpus, or_default(stream), task_of(gpus, work)); });
}

template <class Work>
int start_and_wait(const char* function, const Work& work) {
  return after_wait(function, call(function, [&] {
                      bool waits = false;
                      with_gpus([&](DriverCall& gpus) {
                        Task task = task_of(gpus, work);
                        waits = !is_on_device(gpus, task.destination) ||
                                (task.source != nullptr && !is_on_device(gpus, task.source));
                        enqueue_transfer(gpus, default_stream, std::move(task));
                      });
                      if (waits) require(api().synchronize_stream(default_stream));
                    }));
}

FillParameters bytes_to_fill(void* to, size_t pitch, int value, size_t width, size_t height) {
  return {to, pitch, static_cast<unsigned>(value), 1, width, height};
}

void synchronize_default_stream(int device) {
  driver::Context popped = nullptr;
  require(api().push_context(context_of(device)));
  const int result = api().synchronize_stream(nullptr);
  api().pop_context(&popped);
  require(result);
}

}  // namespace

Copy3D rows_to_copy(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                    const emulator::Extent& extent, int kind) {
  return {{.pointer = {const_cast<void*>(from), from_pitch, extent.bytes, extent.rows}},
          {.pointer = {to, to_pitch, extent.bytes, extent.rows}},
          extent,
          kind};
}

Task task_of(DriverCall& gpus, const Copy3D& copy) {
  if (copy.kind < 0 || copy.kind > last_copy_kind)
    turn_down(error::InvalidMemcpyDirection, fmt::format("there is no kind {}", copy.kind));
  return copy_task(gpus, rows_of(copy.to, copy.extent), rows_of(copy.from, copy.extent), copy.extent);
}

Task task_of(DriverCall& gpus, const FillParameters& fill) {
  if (fill.element_bytes != 1 && fill.element_bytes != 2 && fill.element_bytes != 4)
    turn_down(error::InvalidValue, "a fill's elements have 1, 2 or 4 bytes");
  const emulator::Extent extent{fill.width * fill.element_bytes, fill.height};
  return fill_task(gpus, rows_of({.pointer = {fill.first, fill.pitch}}, extent), fill.value,
                   fill.element_bytes, extent);
}

int cudaMemcpy(void* to, const void* from, size_t bytes, int kind) {
  return start_and_wait(__func__, bytes_to_copy(to, from, bytes, kind));
}
int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, Stream stream) {
  return start(__func__, bytes_to_copy(to, from, bytes, kind), stream);
}

int cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                 int kind) {
  return start_and_wait(__func__, rows_to_copy(to, to_pitch, from, from_pitch, {width, height}, kind));
}
int cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                      size_t height, int kind, Stream stream) {
  return start(__func__, rows_to_copy(to, to_pitch, from, from_pitch, {width, height}, kind), stream);
}

int cudaMemcpy3D(const Opaque* copy) {
  const int result = call(__func__, [&] { given_as<Copy3D>(copy); });
  return result != driver::success ? result : start_and_wait(__func__, given_as<Copy3D>(copy));
}
int cudaMemcpy3DAsync(const Opaque* copy, Stream stream) {
  const int result = call(__func__, [&] { given_as<Copy3D>(copy); });
  return result != driver::success ? result : start(__func__, given_as<Copy3D>(copy), stream);
}

// In version 12 the stream comes one later, after a pointer for the index of a failure.
int cudaMemcpyBatchAsync(void* const* to, const void* const* from, const size_t* sizes, size_t count,
                         Opaque* /*attributes*/, size_t* /*indices*/, size_t /*attribute_count*/,
                         void* eighth, void* ninth) {
  const auto stream = static_cast<Stream>(runtime_version < 13000 ? ninth : eighth);
  int result = driver::success;
  for (size_t i = 0; i < count && result == driver::success; ++i)
    result = start(__func__, bytes_to_copy(to[i], from[i], sizes[i], last_copy_kind), stream);
  return result;
}

// It takes turns with the default streams of both devices.
int cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device, size_t bytes) {
  return call(__func__, [&] {
    synchronize_default_stream(to_device);
    synchronize_default_stream(from_device);
    require(api().copy(reinterpret_cast<driver::Address>(to), reinterpret_cast<driver::Address>(from), bytes,
                       nullptr));
    require(api().synchronize_stream(nullptr));
  });
}

int cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                        Stream stream) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    gpus.check_device(to_device);
    gpus.check_device(from_device);
    enqueue_transfer(gpus, or_default(stream), copy_task(gpus, {to}, {from}, {bytes}));
  });
}

int cudaMemset(void* to, int value, size_t bytes) {
  return start_and_wait(__func__, bytes_to_fill(to, bytes, value, bytes, 1));
}
int cudaMemsetAsync(void* to, int value, size_t bytes, Stream stream) {
  return start(__func__, bytes_to_fill(to, bytes, value, bytes, 1), stream);
}

int cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  return start_and_wait(__func__, bytes_to_fill(to, pitch, value, width, height));
}
int cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height, Stream stream) {
  return start(__func__, bytes_to_fill(to, pitch, value, width, height), stream);
}

}  // namespace lockstep::cudart
