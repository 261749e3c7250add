#include <cstring>

#include "native/bindings.h"

namespace lockstep::python {
namespace {

const char* exception_name(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return "InvalidArgumentError";
    case ErrorCode::mismatch:
      return "MismatchError";
    case ErrorCode::unavailable:
      return "UnavailableError";
    case ErrorCode::out_of_memory:
      return "OutOfMemoryError";
    case ErrorCode::timeout:
      return "TimedOutError";
    case ErrorCode::aborted:
      return "AbortedError";
    case ErrorCode::device:
      return "DeviceError";
    case ErrorCode::network:
      return "NetworkError";
    case ErrorCode::corrupt:
      return "CorruptError";
  }
  return "Error";
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // A message may quote a file that is not UTF-8.
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
    const nb::object type = nb::module_::import_("lockstep.errors").attr(exception_name(error.code()));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

}  // namespace
}  // namespace lockstep::python

NB_MODULE(_native, native) {
  using namespace lockstep::python;
  nb::set_leak_warnings(false);  // A selector and its module's globals form a cycle through C++.
  nb::register_exception_translator(translate);
  native.def("version", [] { return LOCKSTEP_VERSION; });
  bind_calls(native);
  bind_devices(native);
  bind_layouts(native);
  bind_plans(native);
  bind_algorithms(native);
  bind_tuning(native);
  bind_communicators(native);
  bind_messages(native);
  bind_queues(native);
  bind_simulator(native);
}
