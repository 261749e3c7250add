// Packets over UCX, which is loaded when first asked for. A packet's tag is its sender.
#include "net/this_process.h"
#include "transport/packet_transport.h"
#include "vocabulary/fail.h"

#ifdef LOCKSTEP_UCX

#include <ucp/api/ucp.h>

#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <utility>

#include "bootstrap/launcher.h"
#include "net/wait.h"

namespace lockstep {
namespace {

// clang-format off
#define LOCKSTEP_UCX_FUNCTIONS(X)                                                                                   \
  X(ucs_status_string) X(ucp_config_read) X(ucp_config_modify) X(ucp_config_release) X(ucp_init_version)            \
  X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_get_address) X(ucp_worker_release_address)                \
  X(ucp_worker_progress) X(ucp_ep_create) X(ucp_ep_close_nbx) X(ucp_tag_send_nbx) X(ucp_tag_probe_nb)               \
  X(ucp_tag_msg_recv_nbx) X(ucp_request_check_status) X(ucp_request_free)
// clang-format on

struct Ucx {
  Ucx() {
    net::Platform& platform = net::this_platform();
#define LOCKSTEP_FIND_IN_UCX(name)                                                            \
  (name) = reinterpret_cast<decltype(name)>(platform.library_function("libucp.so.0", #name)); \
  if ((name) == nullptr) fail(ErrorCode::unavailable, "UCX is too old: it has no {}", #name);
    LOCKSTEP_UCX_FUNCTIONS(LOCKSTEP_FIND_IN_UCX)
  }

  void check(ucs_status_t status, const char* step) const {
    if (status != UCS_OK) fail(ErrorCode::network, "UCX cannot {}: {}", step, ucs_status_string(status));
  }

#define LOCKSTEP_DECLARE_IN_UCX(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  LOCKSTEP_UCX_FUNCTIONS(LOCKSTEP_DECLARE_IN_UCX)
  net::Mutex mutex;
  ucp_context_h context = nullptr;  // Never closed: opening the devices is slow.
};

Ucx& ucx() { return net::process_local<Ucx>(); }

// Left to itself, UCX listens and sends on every network of the machine, a public one too.
std::string ucx_devices(const net::Address& interface) {
  if (interface.is_loopback()) return "lo";
  std::string devices = interface.interface_name();
  std::error_code none;
  for (const auto& adapter : std::filesystem::directory_iterator("/sys/class/infiniband", none)) {
    for (const auto& port : std::filesystem::directory_iterator(adapter.path() / "ports", none)) {
      std::string state;
      std::getline(std::ifstream(port.path() / "state"), state);
      if (state.ends_with(" ACTIVE"))
        devices += fmt::format(",{}:{}", adapter.path().filename().string(), port.path().filename().string());
    }
  }
  return devices;
}

ucp_context_h ucx_context(net::Platform& platform) {
  Ucx& api = ucx();
  const std::lock_guard lock(api.mutex);
  if (api.context != nullptr) return api.context;
  ucp_config_t* config = nullptr;
  api.check(api.ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, api.ucp_config_release);
  if (!platform.environment().has("UCX_NET_DEVICES")) {
    const std::string devices = ucx_devices(NetworkSettings::read(platform).interface);
    api.check(api.ucp_config_modify(config, "NET_DEVICES", devices.c_str()), "choose its devices");
  }
  const ucp_params_t parameters{.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                .features = UCP_FEATURE_TAG,
                                .mt_workers_shared = 1};
  ucp_context_h made = nullptr;
  api.check(api.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, config, &made), "start");
  return api.context = made;
}

class UcxTransport final : public PacketTransport {
 public:
  explicit UcxTransport(net::Platform& machine)
      : PacketTransport(TransportKind::ucx, machine), id_(machine.random() | 1) {
    const ucp_worker_params_t parameters{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    api_.check(api_.ucp_worker_create(ucx_context(machine), &parameters, &worker_), "make a worker");
  }

  ~UcxTransport() override {
    for (auto& [peer, route] : routes_) {
      if (route.endpoint == nullptr) continue;
      const ucp_request_param_t at_once{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                        .flags = UCP_EP_CLOSE_FLAG_FORCE};
      start(route.sends, {}, api_.ucp_ep_close_nbx(std::exchange(route.endpoint, nullptr), &at_once));
      note_disconnect(peer, "closed");
    }
    net::Wait{platform, std::chrono::seconds(1)}.until(
        [&] { return progress() != Activity::moved && under_way_ == 0; });
    api_.ucp_worker_destroy(worker_);
  }

  std::size_t unsent() const override {
    std::size_t sends = 0;
    for (auto route = routes_.begin(); under_way_ > 0 && route != routes_.end(); ++route)
      sends += route->second.sends.size();
    return sends;
  }

  TransportAddress address() const override {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    api_.check(api_.ucp_worker_get_address(worker_, &address, &size), "give its address");
    std::string bytes(reinterpret_cast<const char*>(address), size);
    api_.ucp_worker_release_address(worker_, address);
    return {id_, std::move(bytes)};
  }

 private:
  struct Request {
    std::vector<char> frame;
    void* handle;
    ucs_status_t status;
  };
  struct Route {
    std::string address;
    ucp_ep_h endpoint = nullptr;
    std::function<void(ucs_status_t)> on_failure;  // Of the endpoint.
    bool broke_off = false;  // A packet from it was lost, so no later one may be delivered.
    std::deque<Request> sends;
    std::deque<Request> receives;
  };

  // Endpoints are made on first use. The first shows now whether UCX has a way out at all.
  void reach(int process, const TransportAddress& address) override {
    routes_[address.id].address = address.bytes;
    if (std::exchange(has_a_way_out_, true) || connected(address.id).endpoint != nullptr) return;
    fail(ErrorCode::network,
         "UCX has no way to process {}; see its log and UCX_NET_DEVICES, or set LOCKSTEP_TRANSPORT=tcp",
         process);
  }

  void write(Peer peer, const PacketHeader& header, net::Bytes payload) override {
    std::vector<char> frame = net::make_frame(parts_of(header, payload));
    Route& route = connected(peer);
    if (route.endpoint == nullptr) return;
    void* handle = api_.ucp_tag_send_nbx(route.endpoint, frame.data(), frame.size(), id_, &plain_);
    if (!UCS_PTR_IS_PTR(handle)) return note_status(peer, UCS_PTR_RAW_STATUS(handle), "send");
    start(route.sends, std::move(frame), handle);
  }

  bool poll() override {
    bool happened = api_.ucp_worker_progress(worker_) != 0;
    ucp_tag_recv_info_t found;
    while (ucp_tag_message_h message = api_.ucp_tag_probe_nb(worker_, 0, 0, 1, &found)) {
      std::vector<char> frame(found.length);
      void* handle = api_.ucp_tag_msg_recv_nbx(worker_, frame.data(), frame.size(), message, &plain_);
      start(routes_[found.sender_tag].receives, std::move(frame), handle);
    }
    if (under_way_ == 0) return happened;
    for (auto& [peer, route] : routes_) {
      while (const auto sent = take_finished(route.sends)) {
        note_status(peer, sent->status, "send");
        happened = true;
      }
      while (const auto got = take_finished(route.receives)) {
        note_status(peer, got->status, "receive");
        route.broke_off = route.broke_off || got->status != UCS_OK;
        if (!route.broke_off) deliver_frame(peer, {got->frame.data(), got->frame.size()});
        happened = true;
      }
    }
    return happened;
  }

  bool has_queued_packets() const override { return under_way_ > 0; }

  void note_status(Peer peer, ucs_status_t status, const char* step) {
    if (status != UCS_OK)
      note_disconnect(peer, fmt::format("UCX cannot {}: {}", step, api_.ucs_status_string(status)));
  }

  Route& connected(Peer peer) {
    Route& route = routes_.at(peer);
    if (route.endpoint != nullptr) return route;
    route.on_failure = [this, peer](ucs_status_t status) { note_status(peer, status, "stay connected"); };
    const ucp_ep_params_t parameters{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                   UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                   UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                     .address = reinterpret_cast<const ucp_address_t*>(route.address.data()),
                                     .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                     .err_handler = {[](void* failed, ucp_ep_h, ucs_status_t status) {
                                                       static_cast<Route*>(failed)->on_failure(status);
                                                     },
                                                     &route}};
    ucp_ep_h endpoint = nullptr;
    const ucs_status_t status = api_.ucp_ep_create(worker_, &parameters, &endpoint);
    if (status == UCS_OK) route.endpoint = endpoint;
    note_status(peer, status, "connect");
    return route;
  }

  void start(std::deque<Request>& queue, std::vector<char> frame, void* handle) {
    queue.push_back(
        {std::move(frame), handle, UCS_PTR_IS_PTR(handle) ? UCS_INPROGRESS : UCS_PTR_RAW_STATUS(handle)});
    ++under_way_;
  }

  std::optional<Request> take_finished(std::deque<Request>& queue) {
    if (queue.empty()) return std::nullopt;
    if (Request& first = queue.front(); first.status == UCS_INPROGRESS) {
      first.status = api_.ucp_request_check_status(first.handle);
      if (first.status == UCS_INPROGRESS) return std::nullopt;
      api_.ucp_request_free(first.handle);
    }
    Request finished = std::move(queue.front());
    queue.pop_front();
    --under_way_;
    return finished;
  }

  const Ucx& api_ = ucx();
  const ucp_request_param_t plain_{};
  Peer id_;
  ucp_worker_h worker_ = nullptr;
  std::map<Peer, Route> routes_;
  std::size_t under_way_ = 0;
  bool has_a_way_out_ = false;
};

}  // namespace

std::string why_no_ucx(net::Platform& platform) try {
  ucx_context(platform);
  return "";
} catch (const Error& error) {
  return error.what();
}

std::unique_ptr<Transport> make_ucx_transport(net::Platform& platform) {
  return std::make_unique<UcxTransport>(platform);
}

}  // namespace lockstep

#else

namespace lockstep {

std::string why_no_ucx(net::Platform& /*platform*/) {
  return "this build was made without UCX's headers (libucx-dev)";
}
std::unique_ptr<Transport> make_ucx_transport(net::Platform& platform) {
  fail(ErrorCode::unavailable, "{}", why_no_ucx(platform));
}

}  // namespace lockstep

#endif
