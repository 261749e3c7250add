// Copies, fills, and values that streams write or wait for: as tasks, for a stream or a graph.
#pragma once

#include "emulator/driver/driver_call.h"

namespace lockstep::emulator {

struct Extent {
  std::size_t bytes, rows = 1, slices = 1;
};
struct Rows {
  const void* first;
  Task::Strides strides;
};

// Nothing to do gives a marker.
Task copy_task(DriverCall& call, const Rows& to, const Rows& from, const Extent& extent);
Task fill_task(DriverCall& call, const Rows& to, std::uint32_t value, std::size_t value_bytes,
               const Extent& extent);
Task value_task(DriverCall& call, Task::Kind kind, const void* address, std::uint64_t value,
                std::size_t bytes);

// As with the driver, outside a capture a pageable source is read before this returns, and a pageable
// destination is written.
void enqueue_transfer(DriverCall& call, driver::Stream stream, Task task);

// An event that other processes can open is a counter in memory that they share.
void export_event(DriverCall& call, driver::IpcHandle* handle, driver::Event event);
driver::Event import_event(DriverCall& call, const driver::IpcHandle& handle);
void record_shared_event(DriverCall& call, Event& event, Stream& stream);
Jobs shared_event_jobs(DriverCall& call, Event& event);  // That end when its latest record does.
void close_shared_event(DriverCall& call, Event& event);

}  // namespace lockstep::emulator
