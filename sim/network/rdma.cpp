#include "network/rdma.h"

#include "network/cluster.h"

#ifdef LOCKSTEP_UCX
#include <cstring>

#include "network/rdma_parts.h"

namespace lockstep::network {
namespace {

// InfiniBand's defaults in UCX: seven more tries, a second apart.
constexpr Duration retry_pause = 1s;
constexpr int most_retries = 7;

}  // namespace

void Endpoint::break_off(ucs_status_t why) {
  if (failure != UCS_OK) return;
  process->cluster.loop.note(process->number, "its RDMA connection to machine {} breaks", target_machine);
  failure = why;
  for (const Message& message : std::exchange(outgoing, {})) awaiting.push_back(message.send);
  for (const std::weak_ptr<Request>& weak : std::exchange(awaiting, {})) {
    if (const auto send = weak.lock(); send && send->status == UCS_INPROGRESS) send->status = why;
  }
  process->cluster.stir(process->machine);
}

void* Endpoint::refuse_to_send() {
  if (failure != UCS_OK) return UCS_STATUS_PTR(failure);
  if (!std::exchange(process->fails_send, false)) return nullptr;
  if (process->cluster.loop.random.one_in(2)) return UCS_STATUS_PTR(UCS_ERR_IO_ERROR);
  return worker->track(std::make_shared<Request>(Request{UCS_ERR_IO_ERROR}));
}

void Endpoint::post(Message message) {
  if (outgoing.empty())
    process->cluster.loop.at(message.arrival, [self = shared_from_this()] { self->transmit(0); });
  outgoing.push_back(std::move(message));
}

void Endpoint::transmit(int retries) {
  Cluster& cluster = process->cluster;
  const auto again = [&](Duration time, int tries) {
    cluster.loop.at(time, [self = shared_from_this(), tries] { self->transmit(tries); });
  };
  if (outgoing.empty()) return;
  if (!cluster.carries(process->machine, target_machine) ||
      !cluster.carries(target_machine, process->machine)) {
    if (worker == nullptr || retries == most_retries) return break_off(UCS_ERR_ENDPOINT_TIMEOUT);
    return again(cluster.loop.now + retry_pause, retries + 1);
  }
  const auto found = cluster.rdma.workers.find(target);
  if (found == cluster.rdma.workers.end()) return break_off(UCS_ERR_CONNECTION_RESET);
  std::erase_if(awaiting, [](const auto& send) { return send.expired(); });
  for (; !outgoing.empty() && outgoing.front().arrival <= cluster.loop.now; outgoing.pop_front()) {
    Message& message = outgoing.front();
    if (!message.act) {
      if (message.send) awaiting.push_back(message.send);
      found->second->accept(std::move(message));
    } else if (const ucs_status_t status = message.act(); status != UCS_OK) {
      return break_off(status);
    } else if (message.send) {
      message.send->status = UCS_OK;
      cluster.stir(process->machine);
    }
  }
  cluster.stir(target_machine);
  if (!outgoing.empty()) again(outgoing.front().arrival, 0);
}

namespace {

struct WorkerAddress {
  std::uint64_t address;
  std::int64_t machine;
};

// Reads a long message from its sender, trying again while the way is cut.
void fetch(Cluster& cluster, int machine, const Message& message, const std::shared_ptr<Request>& receive,
           int retries) {
  const std::shared_ptr<Endpoint> from = message.from.lock();
  const bool is_there = from && from->worker != nullptr && from->failure == UCS_OK;
  const int other = is_there ? from->process->machine : machine;
  const bool is_cut = !cluster.carries(machine, other) || !cluster.carries(other, machine);
  if (is_cut && retries < most_retries) {
    cluster.loop.after(retry_pause,
                       [=, &cluster] { fetch(cluster, machine, message, receive, retries + 1); });
    return;
  }
  receive->status = !is_there ? UCS_ERR_CONNECTION_RESET : is_cut ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_OK;
  if (is_there) is_cut ? from->break_off(UCS_ERR_ENDPOINT_TIMEOUT) : void(message.send->status = UCS_OK);
  cluster.stir(machine);
  cluster.stir(other);
}

RdmaWorker& own(ucp_worker_h worker) {
  caller();
  return *reinterpret_cast<RdmaWorker*>(worker);
}

void close_worker(Rdma& rdma, std::uint64_t address) {
  const std::shared_ptr<RdmaWorker> worker = std::move(rdma.workers.extract(address).mapped());
  for (const std::shared_ptr<Endpoint>& endpoint : worker->endpoints) endpoint->worker = nullptr;
  for (const Message& unread : worker->arrived) {
    const std::shared_ptr<Endpoint> from = unread.from.lock();
    if (from && unread.send && rdma.cluster.carries(worker->process.machine, from->process->machine))
      from->break_off(UCS_ERR_CONNECTION_RESET);
  }
}

const char* status_string(ucs_status_t status) {
  return status == UCS_ERR_ENDPOINT_TIMEOUT   ? "Endpoint timeout"
         : status == UCS_ERR_CONNECTION_RESET ? "Connection reset by remote peer"
         : status == UCS_ERR_NO_MEMORY        ? "Out of memory"
                                              : "Input/output error";
}

void get_version(unsigned* major, unsigned* minor, unsigned* release) {
  *major = UCP_API_MAJOR;
  *minor = UCP_API_MINOR;
  *release = 0;
}

ucs_status_t config_read(const char* /*prefix*/, const char* /*file*/, ucp_config_t** config) {
  *config = nullptr;
  return UCS_OK;
}
ucs_status_t config_modify(ucp_config_t* /*config*/, const char* /*name*/, const char* /*value*/) {
  return UCS_OK;
}
void config_release(ucp_config_t* /*config*/) {}

ucs_status_t init_version(unsigned /*major*/, unsigned /*minor*/, const ucp_params_t* /*parameters*/,
                          const ucp_config_t* /*config*/, ucp_context_h* context) {
  *context = reinterpret_cast<ucp_context_h>(&caller());
  return UCS_OK;
}

ucs_status_t worker_create(ucp_context_h /*context*/, const ucp_worker_params_t* /*parameters*/,
                           ucp_worker_h* made) {
  Process& process = caller();
  if (process.fails_allocation()) return UCS_ERR_NO_MEMORY;
  Rdma& rdma = process.cluster.rdma;
  const std::uint64_t address = ++rdma.last_address;
  rdma.workers[address] = std::make_shared<RdmaWorker>(RdmaWorker{process, address});
  *made = reinterpret_cast<ucp_worker_h>(rdma.workers[address].get());
  return UCS_OK;
}

void worker_destroy(ucp_worker_h handle) {
  const RdmaWorker& worker = own(handle);
  close_worker(worker.process.cluster.rdma, worker.address);
}

ucs_status_t worker_get_address(ucp_worker_h handle, ucp_address_t** address, std::size_t* size) {
  const RdmaWorker& worker = own(handle);
  *address = reinterpret_cast<ucp_address_t*>(new WorkerAddress{worker.address, worker.process.machine});
  *size = sizeof(WorkerAddress);
  return UCS_OK;
}

void worker_release_address(ucp_worker_h /*worker*/, ucp_address_t* address) {
  delete reinterpret_cast<WorkerAddress*>(address);
}

unsigned worker_progress(ucp_worker_h handle) {
  RdmaWorker& worker = own(handle);
  unsigned events = 0;
  for (const std::shared_ptr<Request>& request : worker.requests)
    events += request->status != UCS_INPROGRESS && !std::exchange(request->is_seen, true) ? 1 : 0;
  for (const std::shared_ptr<Endpoint>& endpoint : worker.endpoints) {
    if (endpoint->failure == UCS_OK || std::exchange(endpoint->is_reported, true)) continue;
    endpoint->handler.cb(endpoint->handler.arg, reinterpret_cast<ucp_ep_h>(endpoint.get()),
                         endpoint->failure);
    ++events;
  }
  return events;
}

ucs_status_t ep_create(ucp_worker_h handle, const ucp_ep_params_t* parameters, ucp_ep_h* made) {
  RdmaWorker& worker = own(handle);
  if (worker.process.fails_allocation()) return UCS_ERR_NO_MEMORY;
  WorkerAddress target{};
  std::memcpy(&target, parameters->address, sizeof target);
  Endpoint& endpoint = *worker.endpoints.emplace_back(std::make_shared<Endpoint>());
  endpoint.worker = &worker;
  endpoint.process = &worker.process;
  endpoint.target = target.address;
  endpoint.target_machine = static_cast<int>(target.machine);
  endpoint.handler = parameters->err_handler;
  *made = reinterpret_cast<ucp_ep_h>(&endpoint);
  return UCS_OK;
}

// It is always forced: what has not arrived is lost.
ucs_status_ptr_t ep_close_nbx(ucp_ep_h handle, const ucp_request_param_t* /*parameters*/) {
  caller();
  const std::shared_ptr<Endpoint> endpoint = reinterpret_cast<Endpoint*>(handle)->shared_from_this();
  endpoint->break_off(UCS_ERR_CANCELED);
  std::exchange(endpoint->worker, nullptr)->endpoints.remove(endpoint);
  return nullptr;
}

ucs_status_ptr_t tag_send_nbx(ucp_ep_h handle, const void* bytes, std::size_t size, ucp_tag_t tag,
                              const ucp_request_param_t* /*parameters*/) {
  Process& process = caller();
  Cluster& cluster = process.cluster;
  Endpoint& endpoint = *reinterpret_cast<Endpoint*>(handle);
  emulator::Random& random = cluster.loop.random;
  cluster.loop.note(process.number, "sends {} bytes by RDMA to machine {}", size, endpoint.target_machine);
  if (void* failure = endpoint.refuse_to_send()) return failure;
  cluster.gpus.count(process.status.sent, bytes, size);
  Message message{tag,
                  {static_cast<const char*>(bytes), size},
                  endpoint.weak_from_this(),
                  size > cluster.habits.eager_bytes ? std::make_shared<Request>() : nullptr,
                  cluster.loop.now + cluster.latency(process, endpoint.target_machine)};
  if (size > 0 && std::exchange(process.flips_bit, false))
    message.bytes[random.below(size)] ^= static_cast<char>(1 << random.below(8));
  const std::shared_ptr<Request> send = message.send;
  endpoint.post(std::move(message));
  return send ? endpoint.worker->track(send) : nullptr;
}

ucp_tag_message_h tag_probe_nb(ucp_worker_h handle, ucp_tag_t tag, ucp_tag_t mask, int removes,
                               ucp_tag_recv_info_t* found) {
  RdmaWorker& worker = own(handle);
  const auto message =
      std::ranges::find_if(worker.arrived, [&](const Message& it) { return ((it.tag ^ tag) & mask) == 0; });
  if (message == worker.arrived.end()) return nullptr;
  *found = {message->tag, message->bytes.size()};
  if (removes != 0) worker.probed.splice(worker.probed.end(), worker.arrived, message);
  return reinterpret_cast<ucp_tag_message_h>(&*message);
}

ucs_status_ptr_t tag_msg_recv_nbx(ucp_worker_h handle, void* room, std::size_t size, ucp_tag_message_h probed,
                                  const ucp_request_param_t* /*parameters*/) {
  RdmaWorker& worker = own(handle);
  Message message = std::move(*reinterpret_cast<Message*>(probed));
  worker.probed.remove_if([&](const Message& it) { return &it == reinterpret_cast<Message*>(probed); });
  const RdmaWorker::Receive receive{
      message.tag, {static_cast<char*>(room), size}, std::make_shared<Request>()};
  worker.deliver(std::move(message), receive);
  return receive.request->status == UCS_OK ? nullptr : worker.track(receive.request);
}

// It takes whole tags only.
ucs_status_ptr_t tag_recv_nbx(ucp_worker_h handle, void* room, std::size_t size, ucp_tag_t tag,
                              ucp_tag_t mask, const ucp_request_param_t* parameters) {
  ucp_tag_recv_info_t found;
  RdmaWorker& worker = *reinterpret_cast<RdmaWorker*>(handle);
  if (ucp_tag_message_h message = tag_probe_nb(handle, tag, mask, 1, &found))
    return tag_msg_recv_nbx(handle, room, size, message, parameters);
  worker.posted.push_back({tag, {static_cast<char*>(room), size}, std::make_shared<Request>()});
  return worker.track(worker.posted.back().request);
}

void request_cancel(ucp_worker_h handle, void* request) {
  own(handle).posted.remove_if([&](const RdmaWorker::Receive& it) {
    if (it.request.get() == request) it.request->status = UCS_ERR_CANCELED;
    return it.request.get() == request;
  });
}

ucs_status_t request_check_status(void* handle) {
  const Request& request = *static_cast<Request*>(handle);
  return request.is_seen ? request.status : UCS_INPROGRESS;
}

void request_free(void* handle) {
  Process& process = caller();
  for (const auto& [address, worker] : process.cluster.rdma.workers) {
    if (&worker->process == &process)
      worker->requests.remove_if([&](const auto& it) { return it.get() == handle; });
  }
}

}  // namespace

void RdmaWorker::accept(Message message) {
  const auto receive = std::ranges::find(posted, message.tag, &Receive::tag);
  if (receive == posted.end()) return arrived.push_back(std::move(message));
  deliver(std::move(message), *receive);
  posted.erase(receive);
}

void RdmaWorker::deliver(Message message, const Receive& receive) {
  Cluster& cluster = process.cluster;
  cluster.gpus.count(process.status.received, receive.room.data(),
                     std::exchange(message.bytes, {}).copy(receive.room.data(), receive.room.size()));
  if (!message.send) return static_cast<void>(receive.request->status = UCS_OK);
  cluster.loop.after(2 * cluster.loop.up_to(cluster.habits.latency),
                     [&cluster, message, machine = process.machine, request = receive.request] {
                       fetch(cluster, machine, message, request, 0);
                     });
}

const bool Rdma::is_built = true;

void* Rdma::function(std::string_view name) {
  static const UcxFunctions functions{
      ucx_entry<decltype(&ucs_status_string)>("ucs_status_string", status_string),
      LOCKSTEP_UCP(get_version),
      LOCKSTEP_UCP(config_read),
      LOCKSTEP_UCP(config_modify),
      LOCKSTEP_UCP(config_release),
      LOCKSTEP_UCP(init_version),
      LOCKSTEP_UCP(worker_create),
      LOCKSTEP_UCP(worker_destroy),
      LOCKSTEP_UCP(worker_get_address),
      LOCKSTEP_UCP(worker_release_address),
      LOCKSTEP_UCP(worker_progress),
      LOCKSTEP_UCP(ep_create),
      LOCKSTEP_UCP(ep_close_nbx),
      LOCKSTEP_UCP(tag_send_nbx),
      LOCKSTEP_UCP(tag_probe_nb),
      LOCKSTEP_UCP(tag_msg_recv_nbx),
      LOCKSTEP_UCP(tag_recv_nbx),
      LOCKSTEP_UCP(request_cancel),
      LOCKSTEP_UCP(request_check_status),
      LOCKSTEP_UCP(request_free)};
  for (const UcxFunctions* some : {&functions, &functions_for_puts()}) {
    if (some->contains(name)) return some->at(name);
  }
  return nullptr;
}

void Rdma::close_all(const Process& process) {
  std::erase_if(regions, [&](const auto& entry) { return entry.second.process == &process; });
  for (auto next = workers.begin(); next != workers.end();) {
    const auto& [address, worker] = *next++;
    if (&worker->process == &process) close_worker(*this, address);
  }
}

std::size_t Rdma::count_of(const Process& process) const {
  return std::ranges::count_if(workers,
                               [&](const auto& entry) { return &entry.second->process == &process; });
}

}  // namespace lockstep::network
#else
namespace lockstep::network {

const bool Rdma::is_built = false;
void* Rdma::function(std::string_view /*name*/) { return nullptr; }
void Rdma::close_all(const Process& /*process*/) {}
std::size_t Rdma::count_of(const Process& /*process*/) const { return 0; }

}  // namespace lockstep::network
#endif
