// The simulated fabric's registered memory and remote writes. A put reads its source some time after it was
// started, and lands later still. Unless the GPU orders such writes, its kernels see them only after a flush.
#include <cstring>
#include <utility>

#include "network/cluster.h"

namespace lockstep::network {

void Rdma::land_writes(int device) {
  for (const auto& [address, bytes] : std::exchange(unflushed[device], {})) bytes.copy(address, bytes.size());
}

}  // namespace lockstep::network

#ifdef LOCKSTEP_UCX
#include "network/rdma_parts.h"

namespace lockstep::network {
namespace {

std::uint64_t number_of(const void* handle) { return reinterpret_cast<std::uintptr_t>(handle); }

ucs_status_t context_query(ucp_context_h /*context*/, ucp_context_attr_t* found) {
  found->memory_types =
      1 << UCS_MEMORY_TYPE_HOST | (caller().cluster.config.gpu_direct ? 1 << UCS_MEMORY_TYPE_CUDA : 0);
  return UCS_OK;
}

ucs_status_t mem_map(ucp_context_h /*context*/, const ucp_mem_map_params_t* parameters, ucp_mem_h* made) {
  Process& process = caller();
  Rdma& rdma = process.cluster.rdma;
  const std::optional<int> device = process.cluster.gpus.device_of(parameters->address);
  if (parameters->memory_type == UCS_MEMORY_TYPE_CUDA && !(device && process.cluster.config.gpu_direct))
    return UCS_ERR_INVALID_PARAM;
  if (process.fails_allocation()) return UCS_ERR_NO_MEMORY;
  rdma.regions[++rdma.last_address] = {
      &process, {static_cast<char*>(parameters->address), parameters->length}, device};
  *made = reinterpret_cast<ucp_mem_h>(rdma.last_address);
  return UCS_OK;
}

ucs_status_t mem_unmap(ucp_context_h /*context*/, ucp_mem_h memory) {
  Cluster& cluster = caller().cluster;
  const Rdma::Region region = cluster.rdma.regions.extract(number_of(memory)).mapped();
  if (!region.device) return UCS_OK;
  if (cluster.gpus.device_of(region.bytes.data()) == region.device) {
    cluster.rdma.land_writes(*region.device);
  } else {
    cluster.fail(fmt::format("process {} freed GPU memory that was still registered with its NIC",
                             region.process->number));
  }
  return UCS_OK;
}

ucs_status_t rkey_pack(ucp_context_h /*context*/, ucp_mem_h memory, void** key, std::size_t* size) {
  *key = new std::uint64_t(number_of(memory));
  *size = sizeof(std::uint64_t);
  return UCS_OK;
}
void rkey_buffer_release(void* key) { delete static_cast<std::uint64_t*>(key); }

ucs_status_t ep_rkey_unpack(ucp_ep_h /*endpoint*/, const void* packed, ucp_rkey_h* key) {
  std::memcpy(static_cast<void*>(key), packed, sizeof(std::uint64_t));
  return UCS_OK;
}
void rkey_destroy(ucp_rkey_h /*key*/) {}

const Rdma::Region* region_with(const Rdma& rdma, const void* key, const char* address, std::size_t size) {
  const auto found = rdma.regions.find(number_of(key));
  if (found == rdma.regions.end()) return nullptr;
  const std::span<char> bytes = found->second.bytes;
  return address >= bytes.data() && address + size <= bytes.data() + bytes.size() ? &found->second : nullptr;
}

ucs_status_t land(Cluster& cluster, const void* key, char* address, std::string bytes) {
  const Rdma::Region* region = region_with(cluster.rdma, key, address, bytes.size());
  if (region == nullptr) return UCS_ERR_IO_ERROR;
  cluster.gpus.count(region->process->status.received, address, bytes.size());
  if (region->device && !cluster.gpus.orders_rdma_writes()) {
    cluster.rdma.unflushed[*region->device].emplace_back(address, std::move(bytes));
  } else {
    bytes.copy(address, bytes.size());
  }
  return UCS_OK;
}

// The fabric's own check keeps bits from flipping on the way between two GPUs.
ucs_status_ptr_t put_nbx(ucp_ep_h handle, const void* source, std::size_t size, std::uint64_t address,
                         ucp_rkey_h key, const ucp_request_param_t* parameters) {
  Process& process = caller();
  Cluster& cluster = process.cluster;
  const std::shared_ptr<Endpoint> endpoint = reinterpret_cast<Endpoint*>(handle)->shared_from_this();
  cluster.loop.note(process.number, "puts {} bytes by RDMA to machine {}", size, endpoint->target_machine);
  if (void* failure = endpoint->refuse_to_send()) return failure;
  const auto request = std::make_shared<Request>();
  const auto bytes = std::make_shared<std::string>();
  const auto read = [=, &process, &cluster, from = endpoint->weak_from_this(), own = parameters->memh] {
    if (request->status != UCS_INPROGRESS || from.expired() || from.lock()->worker == nullptr) return;
    const Rdma::Region* region = region_with(cluster.rdma, own, static_cast<const char*>(source), size);
    if (region == nullptr)
      return cluster.fail(fmt::format("process {} put bytes that were not registered", process.number));
    bytes->assign(static_cast<const char*>(source), size);
    cluster.gpus.count(process.status.sent, source, size);
    if (!region->device && std::exchange(process.flips_bit, false))
      (*bytes)[cluster.loop.random.below(size)] ^= 1;
    request->status = UCS_OK;
    cluster.stir(process.machine);
  };
  const Duration latency = cluster.latency(process, endpoint->target_machine);
  cluster.loop.after(latency / 4, read);
  endpoint->awaiting.push_back(request);
  endpoint->post({.arrival = cluster.loop.now + latency, .act = [=, &cluster] {
                    return bytes->empty()
                               ? UCS_ERR_CANCELED
                               : land(cluster, key, reinterpret_cast<char*>(address), std::move(*bytes));
                  }});
  return endpoint->worker->track(request);
}

ucs_status_ptr_t ep_flush_nbx(ucp_ep_h handle, const ucp_request_param_t* /*parameters*/) {
  Process& process = caller();
  Endpoint& endpoint = *reinterpret_cast<Endpoint*>(handle);
  if (endpoint.failure != UCS_OK) return UCS_STATUS_PTR(endpoint.failure);
  const auto request = std::make_shared<Request>();
  endpoint.post(
      {.send = request,
       .arrival = process.cluster.loop.now + process.cluster.latency(process, endpoint.target_machine),
       .act = [] { return UCS_OK; }});
  return endpoint.worker->track(request);
}

}  // namespace

const UcxFunctions& functions_for_puts() {
  static const UcxFunctions functions{LOCKSTEP_UCP(context_query),       LOCKSTEP_UCP(mem_map),
                                      LOCKSTEP_UCP(mem_unmap),           LOCKSTEP_UCP(rkey_pack),
                                      LOCKSTEP_UCP(rkey_buffer_release), LOCKSTEP_UCP(ep_rkey_unpack),
                                      LOCKSTEP_UCP(rkey_destroy),        LOCKSTEP_UCP(put_nbx),
                                      LOCKSTEP_UCP(ep_flush_nbx)};
  return functions;
}

}  // namespace lockstep::network
#endif
