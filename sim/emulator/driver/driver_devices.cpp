// Driver entries for devices and contexts.
#include <algorithm>
#include <cstring>

#include "emulator/driver/attributes.h"
#include "emulator/driver/driver_pools.h"

namespace lockstep::emulator {
namespace {

using driver::Context;
using driver::invalid_device;
using driver::invalid_value;

void init(DriverCall& /*call*/, unsigned /*flags*/) {}
void version(DriverCall& /*call*/, int* number) { *number = 13000; }
void device_count(DriverCall& call, int* count) {
  *count = call.host != nullptr && !call.state.runner.is_in_cluster ? 0 : call.state.config.devices;
}
void device_get(DriverCall& call, int* device, int index) {
  *device = call.ordinal_of(call.check_device(index));
}

int error_string(int code, const char** text) {
  *text = DriverCall::last_message(code);
  return driver::success;
}

void device_name(DriverCall& call, char* text, int size, int device) {
  call.check_device(device);
  const GpuModel* model = call.scheduler.model;
  if (size > 0)
    text[fmt::format("emulated {}", model != nullptr ? model->name : "GPU").copy(text, size - 1)] = '\0';
}

void device_attribute(DriverCall& call, int* value, int attribute, int device) {
  *value = attribute_value(call.state, attribute, call.check_device(device));
}

void can_access_peer(DriverCall& call, int* can, int device, int peer) {
  const auto& linked = call.state.config.can_access_peer;
  *can = call.check_device(device) != call.check_device(peer) && (!linked || linked(device, peer)) ? 1 : 0;
}

void link_attribute(DriverCall& call, int* value, int attribute, int device, int peer) {
  if (device == peer) reject(invalid_device, "a GPU has no link to itself");
  constexpr int performance_rank = 1, has_access = 2, last_attribute = 5;
  if (attribute < performance_rank || attribute > last_attribute)
    reject(invalid_value, "there is no link attribute {}", attribute);
  can_access_peer(call, value, device, peer);
  if (attribute != has_access &&
      (attribute != driver::link_has_atomics || !call.state.config.links_have_atomics))
    *value = 0;
}

void enable_peer_access(DriverCall& call, Context context, unsigned /*flags*/) {
  const int device = call.working_device();
  const int peer = call.device_of(context);
  int can = 0;
  can_access_peer(call, &can, call.ordinal_of(device), call.ordinal_of(peer));
  if (can == 0) reject(driver::peer_access_unsupported, "GPU {} has no link to GPU {}", device, peer);
  if (call.scheduler.may_reach(device, peer))
    reject(driver::peer_access_already_enabled, "peer access is already enabled");
  call.scheduler.enable_peer(device, peer);
}

void retain_context(DriverCall& call, Context* context, int device) {
  ++call.state.context_references[call.check_device(device)];
  *context = call.state.contexts[call.check_device(device)];
}

void release_context(DriverCall& call, int device) {
  call.device_of(call.state.contexts[call.check_device(device)]);
  --call.state.context_references[call.check_device(device)];
}

void push_context(DriverCall& call, Context context) { call.push(context); }
void pop_context(DriverCall& /*call*/, Context* context) { *context = DriverCall::pop(); }
void current_context(DriverCall& /*call*/, Context* context) { required(context) = DriverCall::top(); }

void set_context(DriverCall& call, Context context) {
  if (context != nullptr) call.device_of(context);
  if (DriverCall::top() != nullptr) DriverCall::pop();
  if (context != nullptr) call.push(context);
}

// An emulated reset leaves the driver's modules as they are, so a context needs no new id.
void context_id(DriverCall& call, Context context, driver::Wide* id) {
  required(id) =
      address_of(call.state.contexts[context != nullptr ? call.device_of(context) : call.current_device()]);
}

void context_device(DriverCall& call, int* device) { *device = call.ordinal_of(call.current_device()); }

void synchronize_context(DriverCall& call) {
  call.state.streams.forbid_during_capture("synchronising a context");
  call.state.synchronize_device(call.working_device(), call.held);
  sweep_pools(call);
}

}  // namespace

void add_device_entries(driver::Table& table) {
  table.init = Entry<init>::call;
  table.version = Entry<version>::call;
  table.error_string = error_string;
  table.device_count = Entry<device_count>::call;
  table.device_get = Entry<device_get>::call;
  table.device_name = Entry<device_name>::call;
  table.device_attribute = Entry<device_attribute>::call;
  table.can_access_peer = Entry<can_access_peer>::call;
  table.link_attribute = Entry<link_attribute>::call;
  table.enable_peer_access = Entry<enable_peer_access>::call;
  table.retain_context = Entry<retain_context>::call;
  table.release_context = Entry<release_context>::call;
  table.push_context = Entry<push_context>::call;
  table.pop_context = Entry<pop_context>::call;
  table.current_context = Entry<current_context>::call;
  table.set_context = Entry<set_context>::call;
  table.context_id = Entry<context_id>::call;
  table.context_device = Entry<context_device>::call;
  table.synchronize_context = Entry<synchronize_context>::call;
}

}  // namespace lockstep::emulator
