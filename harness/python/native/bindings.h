// The parts of lockstep._native. The package's Python modules are its public face.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>

#include "lockstep/algorithm.h"
#include "lockstep/device.h"
#include "native/gil.h"

namespace lockstep::python {

namespace nb = nanobind;
using namespace nb::literals;

using WithoutGil = nb::call_guard<ReleasedGil>;

// Pointers and streams cross as integers.
using Address = std::uintptr_t;
inline void* pointer(Address address) { return reinterpret_cast<void*>(address); }
inline StreamHandle stream_at(Address address) { return static_cast<StreamHandle>(pointer(address)); }

// A Request that Python may keep.
struct OwnedRequest {
  static OwnedRequest of(const Request& request) {
    return {request.call,    request.layout,     request.access,  request.placement,
            request.on_host, request.has_switch, request.protocol};
  }
  Request view() const { return {call, layout, access, placement, on_host, has_switch, protocol}; }

  Call call;
  Layout layout;
  PeerAccess access;
  Placement placement;
  bool on_host;
  bool has_switch = false;
  Protocol protocol = Protocol::simple;
};

void bind_calls(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_layouts(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_algorithms(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_communicators(nb::module_& module);
void bind_messages(nb::module_& module);
void bind_queues(nb::module_& module);
void bind_simulator(nb::module_& module);

}  // namespace lockstep::python
