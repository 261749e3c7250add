#include "cudart/properties.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "cudart/call.h"

namespace lockstep::cudart {
namespace {

int attribute_of(int attribute, int device) {
  int value = 0;
  require(api().device_attribute(&value, attribute, device));
  return value;
}

void fill_properties(Opaque* target, int device, size_t size) {
  char bytes[properties_bytes_in_12] = {};
  const auto put = [&](int offset, auto value) { std::memcpy(bytes + offset, &value, sizeof value); };
  driver::Uuid uuid{};
  size_t free = 0, total = 0;
  require(api().device_name(bytes, name_bytes, device));
  require(api().device_uuid(&uuid, device));
  require(api().memory_info(&free, &total));
  put(name_bytes, uuid);
  put(total_memory_offset, total);
  for (const Property& property : properties) {
    const int offset = runtime_version < 13000 ? property.offset_in_12 : property.offset_in_13;
    if (offset == 0) continue;
    if (property.is_wide) {
      put(offset, static_cast<size_t>(attribute_of(property.attribute, device)));
    } else {
      put(offset, attribute_of(property.attribute, device));
    }
  }
  std::memcpy(&out(reinterpret_cast<char*>(target)), bytes, size);
}

}  // namespace

int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return call(__func__, [&] { out(value) = attribute_of(attribute, device); });
}

int cudaGetDeviceProperties(Opaque* target, int device) {
  return call(__func__, [&] {
    fill_properties(target, device,
                    runtime_version < 13000 ? properties_bytes_in_11 : properties_bytes_in_13);
  });
}

int cudaGetDeviceProperties_v2(Opaque* target, int device) {
  return call(__func__, [&] {
    fill_properties(target, device,
                    runtime_version < 13000 ? properties_bytes_in_12 : properties_bytes_in_13);
  });
}

int cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return call(__func__, [&] { require(driver::cuDeviceGetPCIBusId(text, size, device)); });
}

int cudaDeviceGetByPCIBusId(int* device, const char* text) {
  return call(__func__, [&] {
    unsigned domain = 0, bus = 0, slot = 0;
    if (text == nullptr) turn_down(error::InvalidValue, "the bus id is null");
    if (std::sscanf(text, "%8x:%2x:%2x", &domain, &bus, &slot) != 3) {
      domain = attribute_of(attribute_pci_domain, 0);
      if (std::sscanf(text, "%2x:%2x", &bus, &slot) != 2)
        turn_down(error::InvalidValue, "a bus id is [domain:]bus:device.function");
    }
    int count = 0;
    require(api().device_count(&count));
    for (int index = 0; index < count && slot == 0; ++index) {
      if (attribute_of(attribute_pci_domain, index) != domain ||
          attribute_of(attribute_pci_bus, index) != bus)
        continue;
      out(device) = index;
      return;
    }
    turn_down(error::InvalidDevice, "no GPU has that bus id");
  });
}

}  // namespace lockstep::cudart
