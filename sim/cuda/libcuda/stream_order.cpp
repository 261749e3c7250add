// More that happens in a stream's order: allocating, freeing, values, and other processes' events.
#include "emulator/driver/driver_pools.h"
#include "emulator/driver/driver_transfers.h"
#include "libcuda/call.h"

namespace lockstep::driver {
namespace {

using emulator::Task;

struct ValueOperation {  // CUstreamBatchMemOpParams
  enum Kind { wait_32 = 1, write_32, flush, wait_64, write_64, memory_barrier };

  int kind;
  Address address;
  std::uint64_t value;
  unsigned flags;
  std::uint64_t unused[2];
};

// Each releases or acquires at system scope, so a barrier and a flush add nothing.
void enqueue(DriverCall& call, Stream stream, const ValueOperation& operation) {
  using Kind = ValueOperation::Kind;
  const int kind = operation.kind;
  if (kind < Kind::wait_32 || kind > Kind::memory_barrier)
    reject(invalid_value, "there is no stream operation {}", kind);
  if (kind == Kind::flush || kind == Kind::memory_barrier) return;
  const bool is_wide = kind >= Kind::wait_64, waits = kind == Kind::wait_32 || kind == Kind::wait_64;
  Task task = value_task(
      call, waits ? Task::Kind::wait_value : Task::Kind::write_value, pointer_at(operation.address),
      is_wide ? operation.value : static_cast<std::uint32_t>(operation.value), is_wide ? 8 : 4);
  task.comparison = static_cast<Task::Comparison>(operation.flags & 3);
  call.state.streams.enqueue(call.stream(stream), std::move(task));
}

int enqueue_one(Stream stream, const ValueOperation& operation) {
  return cuStreamBatchMemOp_v2(stream, 1, const_cast<ValueOperation*>(&operation), 0);
}

}  // namespace

int cuStreamBatchMemOp_v2(Stream stream, unsigned count, void* operations, unsigned /*flags*/) {
  return program_call([&](DriverCall& call) {
    for (const ValueOperation& it : std::span(&given_as<ValueOperation>(operations), count))
      enqueue(call, stream, it);
  });
}
int cuStreamWaitValue32_v2(Stream stream, Address address, unsigned value, unsigned flags) {
  return enqueue_one(stream, {ValueOperation::wait_32, address, value, flags});
}
int cuStreamWaitValue64_v2(Stream stream, Address address, std::uint64_t value, unsigned flags) {
  return enqueue_one(stream, {ValueOperation::wait_64, address, value, flags});
}

int cuMemAllocAsync(Address* address, std::size_t bytes, Stream stream) {
  return program_call([&](DriverCall& call) {
    required(address) = address_of(allocate_in_order(call, bytes, nullptr, stream));
  });
}
int cuMemFreeAsync(Address address, Stream stream) {
  return program_call([&](DriverCall& call) { free_in_order(call, pointer_at(address), stream); });
}

int cuIpcGetEventHandle(IpcHandle* handle, Event event) {
  return program_call([&](DriverCall& call) { export_event(call, &required(handle), event); });
}
int cuIpcOpenEventHandle(Event* event, IpcHandle handle) {
  return program_call([&](DriverCall& call) { required(event) = import_event(call, handle); });
}

}  // namespace lockstep::driver
