// The part of libnvidia-ml.so.1 that NCCL and Lockstep's own discovery use. It shows all of the host's
// emulated GPUs, whatever CUDA_VISIBLE_DEVICES says, each with its NVLinks to a switch.
#include <cstdio>
#include <span>

#include "emulator/driver/attributes.h"
#include "topology/readers/discovery.h"

namespace lockstep::emulator {
namespace {

enum Result {
  success,
  uninitialized,
  invalid_argument,
  not_supported,
  not_found = 6,
  too_small,
  no_driver = 9
};

using Handle = std::uintptr_t;  // One more than the GPU's number.

struct FieldValue {  // nvmlFieldValue_t
  static constexpr unsigned link_count = 91, link_state = 165;
  static constexpr int unsigned_type = 1;

  unsigned field, scope;
  long long timestamp, latency;
  int type, result;
  unsigned long long value;
};

struct Host {
  int gpus = 0;  // None if the environment is wrong, which CUDA's first call explains.
  const GpuModel* model = nullptr;
};

const Host& host() {
  static const Host described = []() -> Host {
    try {
      const Environment environment = Environment::read_host();
      const GpuModel* model = GpuModel::find(environment.config.gpu);
      return {environment.config.devices, model != nullptr ? model : GpuModel::find("h100")};
    } catch (const Failure&) {
      return {};
    }
  }();
  return described;
}

template <class T, class Value>
int answer(Handle gpu, T* result, Value value) {
  if (result == nullptr || gpu - 1 >= host().gpus) return invalid_argument;
  *result = value;
  return success;
}

template <class T, class Value>
int answer_for_link(Handle gpu, unsigned link, T* result, Value value) {
  return host().gpus == 0 || link >= host().model->nvlinks ? invalid_argument : answer(gpu, result, value);
}

int answer_text(Handle gpu, char* text, unsigned size, const std::string& value) {
  if (answer(gpu, text, '\0') != success) return invalid_argument;
  return std::snprintf(text, size, "%s", value.c_str()) < size ? success : too_small;
}

NvmlPciInfo pci_info(PciAddress address, unsigned device) {
  NvmlPciInfo info{.domain = static_cast<unsigned>(address.domain),
                   .bus = static_cast<unsigned>(address.bus),
                   .device = device};
  std::snprintf(info.legacy_bus_id, sizeof info.legacy_bus_id, "%04X:%02X:%02X.0", info.domain & 0xffff,
                info.bus & 0xff, device & 0xff);
  std::snprintf(info.bus_id, sizeof info.bus_id, "%08X:%02X:%02X.0", info.domain, info.bus, device);
  return info;
}

// As a virtual machine shows one.
NvmlPciInfo switch_info() { return pci_info({0xffff, 0xff}, 0xff); }

}  // namespace

extern "C" {

int nvmlInit_v2() { return host().gpus > 0 ? success : no_driver; }
int nvmlInit() { return nvmlInit_v2(); }
int nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }
int nvmlShutdown() { return success; }

const char* nvmlErrorString(int result) {
  return result == success            ? "Success"
         : result == invalid_argument ? "Invalid Argument"
         : result == not_supported    ? "Not Supported"
         : result == not_found        ? "Not Found"
         : result == too_small        ? "Insufficient Size"
         : result == no_driver        ? "The emulator's environment variables are wrong"
                                      : "Unknown Error";
}

int nvmlDeviceGetCount_v2(unsigned* count) { return answer(1, count, host().gpus); }
int nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* gpu) {
  return answer(Handle{index} + 1, gpu, index + 1);
}
int nvmlDeviceGetHandleByIndex(unsigned index, Handle* gpu) {
  return nvmlDeviceGetHandleByIndex_v2(index, gpu);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Handle* gpu) {
  unsigned domain = 0, bus = 0;
  if (bus_id == nullptr || std::sscanf(bus_id, "%8x:%2x", &domain, &bus) != 2) return invalid_argument;
  for (int index = 0; index < host().gpus; ++index) {
    if (pci_address(index).domain == domain && pci_address(index).bus == bus)
      return nvmlDeviceGetHandleByIndex_v2(index, gpu);
  }
  return not_found;
}
int nvmlDeviceGetHandleByPciBusId(const char* bus_id, Handle* gpu) {
  return nvmlDeviceGetHandleByPciBusId_v2(bus_id, gpu);
}

int nvmlDeviceGetIndex(Handle gpu, unsigned* index) { return answer(gpu, index, gpu - 1); }

int nvmlDeviceGetName(Handle gpu, char* text, unsigned size) {
  return host().gpus == 0 ? no_driver
                          : answer_text(gpu, text, size, fmt::format("emulated {}", host().model->name));
}
int nvmlDeviceGetUUID(Handle gpu, char* text, unsigned size) {
  return answer_text(gpu, text, size, uuid_text(static_cast<int>(gpu - 1)));
}

int nvmlDeviceGetCudaComputeCapability(Handle gpu, int* major, int* minor) {
  if (answer(gpu, major, 0) != success) return invalid_argument;
  *major = host().model->architecture / 10;
  return answer(gpu, minor, host().model->architecture % 10);
}

int nvmlDeviceGetPciInfo_v3(Handle gpu, NvmlPciInfo* info) {
  return answer(gpu, info, pci_info(pci_address(static_cast<int>(gpu - 1)), 0));
}

int nvmlDeviceGetP2PStatus(Handle gpu, Handle peer, int /*capability*/, int* status) {
  return peer - 1 < host().gpus ? answer(gpu, status, 0) : invalid_argument;
}

int nvmlDeviceGetNvLinkState(Handle gpu, unsigned link, int* is_active) {
  return answer_for_link(gpu, link, is_active, 1);
}

int nvmlDeviceGetNvLinkCapability(Handle gpu, unsigned link, int capability, unsigned* has_it) {
  constexpr int peer_access = 0, peer_atomics = 2, valid = 5;
  return answer_for_link(
      gpu, link, has_it,
      capability == peer_access || capability == peer_atomics || capability == valid ? 1 : 0);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Handle gpu, unsigned link, int* type) {
  constexpr int nvswitch = 2;
  return answer_for_link(gpu, link, type, nvswitch);
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle gpu, unsigned link, NvmlPciInfo* info) {
  return answer_for_link(gpu, link, info, switch_info());
}

// Its structure ends before the long form of the bus id.
int nvmlDeviceGetNvLinkRemotePciInfo(Handle gpu, unsigned link, char* info) {
  if (answer_for_link(gpu, link, info, '\0') != success) return invalid_argument;
  const NvmlPciInfo whole = switch_info();
  std::memcpy(info, &whole, offsetof(NvmlPciInfo, bus_id));
  return success;
}

int nvmlDeviceGetFieldValues(Handle gpu, int count, FieldValue* values) {
  if (values == nullptr || count < 0 || gpu - 1 >= host().gpus) return invalid_argument;
  for (FieldValue& it : std::span(values, count)) {
    it.type = FieldValue::unsigned_type;
    it.result = it.field == FieldValue::link_state   ? answer_for_link(gpu, it.scope, &it.value, 1)
                : it.field == FieldValue::link_count ? answer(gpu, &it.value, host().model->nvlinks)
                                                     : not_supported;
  }
  return success;
}
}

}  // namespace lockstep::emulator
