#include "emulator/driver/driver_transfers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "lockstep/error.h"

namespace lockstep::emulator {
namespace {

bool is_empty(const Extent& extent) { return extent.bytes == 0 || extent.rows == 0 || extent.slices == 0; }

// False for pageable host memory.
bool check_rows(const DriverCall& call, const Rows& rows, const Extent& extent, bool writes) {
  const Arena& arena = call.scheduler.arena;
  const auto* first = static_cast<const std::byte*>(rows.first);
  const std::size_t bytes = rows.strides.offset(extent.rows * extent.slices - 1, extent.rows) + extent.bytes;
  const Allocation* allocation = arena.find(first);
  const auto reserved = call.state.virtual_memory.reservations.upper_bound(const_cast<std::byte*>(first));
  const bool is_reserved = reserved != call.state.virtual_memory.reservations.begin() &&
                           first < std::prev(reserved)->first + std::prev(reserved)->second;
  if (allocation == nullptr && first != nullptr && !arena.covers(first) && !is_reserved) return false;
  if (allocation == nullptr)
    reject(driver::invalid_value, "a copy or fill names memory that is not allocated");
  if (!arena.for_each_part(first, bytes, [](const auto&...) {}))
    reject(driver::invalid_value, "{} bytes do not fit at {}", bytes, allocation->describe(first));
  const auto allows = [&](const auto& entry) {
    return entry.second >= (writes ? Protection::read_write : Protection::read);
  };
  if (allocation->mapped != nullptr && allocation->kind == Allocation::Kind::device &&
      std::ranges::none_of(*allocation->protections, allows))
    reject(driver::invalid_value, "cuMemSetAccess has let no GPU {} {}", writes ? "write" : "read",
           allocation->describe(first));
  return true;
}

Task transfer_to(DriverCall& call, Task::Kind kind, const Rows& to, const Extent& extent) {
  return {.kind = kind,
          .device = call.working_device(),
          .destination = static_cast<std::byte*>(const_cast<void*>(to.first)),
          .bytes = extent.bytes,
          .rows = extent.rows,
          .slices = extent.slices,
          .to_strides = to.strides,
          .to_pageable = !check_rows(call, to, extent, true)};
}

struct EventHandle {
  static constexpr std::uint64_t known_format = 0x3174766575656d65;
  std::uint64_t format = known_format;
  MemoryFile::Name file;
};

void attach(DriverCall& call, Event& event, std::unique_ptr<MemoryFile> file) {
  std::byte* const page = file->map();
  call.scheduler.arena.add_registered(page, sizeof(SharedEvent::Counts), event.device, false);
  event.shared = std::make_shared<SharedEvent>(
      SharedEvent{std::move(file), reinterpret_cast<SharedEvent::Counts*>(page)});
}

}  // namespace

Task copy_task(DriverCall& call, const Rows& to, const Rows& from, const Extent& extent) {
  if (is_empty(extent)) return {.device = call.working_device()};
  Task task = transfer_to(call, Task::Kind::copy, to, extent);
  task.source = static_cast<const std::byte*>(from.first);
  task.from_strides = from.strides;
  task.from_pageable = !check_rows(call, from, extent, false);
  return task;
}

Task fill_task(DriverCall& call, const Rows& to, std::uint32_t value, std::size_t value_bytes,
               const Extent& extent) {
  if (is_empty(extent)) return {.device = call.working_device()};
  Task task = transfer_to(call, Task::Kind::fill, to, extent);
  if (task.to_pageable || reinterpret_cast<std::uintptr_t>(to.first) % value_bytes != 0)
    reject(driver::invalid_value, "a fill needs aligned device or pinned memory");
  task.data.resize(value_bytes);
  std::memcpy(task.data.data(), &value, value_bytes);
  return task;
}

Task value_task(DriverCall& call, Task::Kind kind, const void* address, std::uint64_t value,
                std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0 ||
      !check_rows(call, {address}, {bytes}, kind == Task::Kind::write_value))
    reject(driver::invalid_value, "a stream's value must be in aligned device or pinned memory");
  return {.kind = kind,
          .destination = static_cast<std::byte*>(const_cast<void*>(address)),
          .bytes = bytes,
          .value = value};
}

void enqueue_transfer(DriverCall& call, driver::Stream handle, Task task) {
  Stream& stream = call.stream(handle);
  if (task.kind == Task::Kind::marker) return;
  const bool is_captured = stream.frontier.capture != nullptr, waits = task.to_pageable && !is_captured;
  if (task.from_pageable && !is_captured) {
    for (std::size_t row = 0; row < task.rows * task.slices; ++row) {
      const std::byte* const from = task.source + task.from_strides.offset(row, task.rows);
      task.data.insert(task.data.end(), from, from + task.bytes);
    }
    task.source = nullptr;
    task.from_strides = {task.bytes, task.bytes * task.rows};
  }
  call.state.streams.enqueue(stream, std::move(task));
  if (waits) call.state.wait_for(Jobs(stream.frontier.jobs), call.held);
}

void export_event(DriverCall& call, driver::IpcHandle* handle, driver::Event its_handle) try {
  Event& event = DriverCall::find(call.state.events, its_handle, "event");
  if (!event.may_be_shared)
    reject(driver::invalid_handle,
           "the event was not made with cudaEventInterprocess and cudaEventDisableTiming");
  if (!event.shared) {
    attach(call, event, std::make_unique<MemoryFile>(sizeof(SharedEvent::Counts)));
    Stream after_last_record{event.device, false, Scheduler::no_queue, *event.frontier};
    record_shared_event(call, event, after_last_record);
  }
  const EventHandle contents{.file = event.shared->file->own_name()};
  *handle = {};
  std::memcpy(handle, &contents, sizeof contents);
} catch (const Error& error) {
  reject(driver::out_of_memory, "{}", error.what());
}

driver::Event import_event(DriverCall& call, const driver::IpcHandle& handle) try {
  EventHandle contents;
  std::memcpy(static_cast<void*>(&contents), &handle, sizeof contents);
  if (contents.format != EventHandle::known_format || contents.file.bytes != sizeof(SharedEvent::Counts))
    reject(driver::invalid_value, "that is not the IPC handle of an emulated event");
  if (contents.file.process == getpid())
    reject(driver::invalid_context, "a process can't open its own IPC handle");
  Event event{call.working_device(), false, true};
  attach(call, event, std::make_unique<MemoryFile>(contents.file));
  const auto made = State::new_handle<driver::Event>();
  call.state.events[made] = std::move(event);
  return made;
} catch (const Error& error) {
  reject(driver::invalid_handle, "{}", error.what());
}

// Each record comes after the one before it, so that the count never goes back.
void record_shared_event(DriverCall& call, Event& event, Stream& stream) {
  Streams::forbid_in_capture(stream.frontier, "recording an event that other processes share");
  Jobs before = shared_event_jobs(call, event);
  const Jobs& earlier = stream.frontier.jobs;
  before.insert(before.end(), earlier.begin(), earlier.end());
  SharedEvent::Counts& counts = *event.shared->counts;
  Task task = value_task(call, Task::Kind::write_value, &counts.done, ++counts.recorded, sizeof counts.done);
  task.device = event.device;
  event.shared->latest = task.value;
  event.shared->jobs = {call.scheduler.submit(std::move(task), before)};
}

Jobs shared_event_jobs(DriverCall& call, Event& event) {
  SharedEvent& shared = *event.shared;
  const std::uint64_t recorded = shared.counts->recorded;
  if (std::exchange(shared.latest, recorded) == recorded) return shared.jobs;
  Task task = value_task(call, Task::Kind::wait_value, &shared.counts->done, recorded, sizeof recorded);
  task.device = event.device;
  return shared.jobs = {call.scheduler.submit(std::move(task), shared.jobs)};
}

// Others may be waiting for its records.
void close_shared_event(DriverCall& call, Event& event) {
  const std::shared_ptr<SharedEvent> shared = std::move(event.shared);
  call.state.stall(shared->jobs, call.held, "destroy an event that other processes share");
  call.scheduler.release(*call.scheduler.arena.find(shared->counts));
  munmap(shared->counts, sizeof *shared->counts);
}

}  // namespace lockstep::emulator
