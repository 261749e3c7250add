#include "device/multicast.h"

namespace lockstep {

bool Multicast::is_offered(Gpu& gpu) {
  constexpr bool has_instructions = LOCKSTEP_CUDA_VERSION == 0 || LOCKSTEP_CUDA_VERSION >= 12020;
  if (!has_instructions || gpu.api.create_multicast == nullptr ||
      gpu.attribute(driver::attribute_multicast) == 0)
    return false;
  int architecture = 0;
  gpu.call("asking what a kernel was built for", gpu.api.function_attribute, &architecture,
           driver::function_ptx_version, gpu.kernel("stage").function);
  return architecture >= 90;
}

Multicast::Undoing::~Undoing() {
  for (; !steps.empty(); steps.pop_back()) {
    const Gpu& gpu = *steps.back().first.gpu();
    gpu.quietly([&] { steps.back().second(gpu.api); });
  }
}

Multicast::Multicast(const Device& device, int gpus, std::size_t bytes, const net::Descriptor& shared)
    : device_(device), used_bytes_(bytes) {
  const Gpu& gpu = *device.gpu();
  driver::MulticastProperties properties{static_cast<unsigned>(gpus), bytes, driver::handle_posix_descriptor};
  gpu.call("sizing a multicast object", gpu.api.multicast_granularity, &granularity_, &properties, 0);
  properties.bytes = bytes_ = (bytes + granularity_ - 1) / granularity_ * granularity_;
  if (shared) {
    gpu.call("opening a multicast object", gpu.api.import_memory, &handle_,
             reinterpret_cast<void*>(std::intptr_t{shared.number()}), driver::handle_posix_descriptor);
  } else {
    gpu.call("making a multicast object", gpu.api.create_multicast, &handle_, &properties);
  }
  undoing_.steps.emplace_back(device,
                              [handle = handle_](const driver::Table& api) { api.release_memory(handle); });
}

net::Descriptor Multicast::share() const {
  const Gpu& gpu = *device_.gpu();
  int number = -1;
  gpu.call("sharing a multicast object", gpu.api.export_memory, &number, handle_,
           driver::handle_posix_descriptor, 0);
  return net::Descriptor::attempt([&] { return number; });
}

void Multicast::add(const Device& device) const {
  const Gpu& gpu = *device.gpu();
  gpu.call("joining a multicast object", gpu.api.join_multicast, handle_, gpu.handle());
}

std::byte* Multicast::map(const Device& device, driver::Wide handle) {
  const Gpu& gpu = *device.gpu();
  const std::size_t bytes = bytes_;
  driver::Address address = 0;
  gpu.call("reserving addresses", gpu.api.reserve_addresses, &address, bytes, granularity_, 0, 0);
  undoing_.steps.emplace_back(device, [=](const driver::Table& api) { api.free_addresses(address, bytes); });
  gpu.call("mapping memory", gpu.api.map_memory, address, bytes, 0, handle, 0);
  undoing_.steps.emplace_back(device, [=](const driver::Table& api) { api.unmap_memory(address, bytes); });
  const driver::MemoryAccess access{{driver::location_device, gpu.handle()}, driver::access_read_write};
  gpu.call("granting access to memory", gpu.api.set_access, address, bytes, &access, 1);
  return reinterpret_cast<std::byte*>(address);
}

Multicast::Addresses Multicast::bind(const Device& device) {
  const Gpu& gpu = *device.gpu();
  const driver::AllocationProperties properties{
      driver::allocation_pinned, driver::handle_posix_descriptor, {driver::location_device, gpu.handle()}};
  driver::Wide memory = 0;
  gpu.call("allocating for multicast", gpu.api.create_memory, &memory, bytes_, &properties, 0);
  undoing_.steps.emplace_back(device, [=](const driver::Table& api) { api.release_memory(memory); });
  gpu.call("binding memory for multicast", gpu.api.bind_multicast, handle_, 0, memory, 0, bytes_, 0);
  undoing_.steps.emplace_back(
      device, [object = handle_, member = gpu.handle(), bytes = bytes_](const driver::Table& api) {
        api.unbind_multicast(object, member, 0, bytes);
      });
  std::byte* const own = map(device, memory);
  const Stream stream(device);
  device.fill(own, std::byte{0}, used_bytes_, stream);
  stream.synchronize();
  return {own, map(device, handle_)};
}

}  // namespace lockstep
