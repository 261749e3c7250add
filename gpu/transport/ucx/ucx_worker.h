// A UCX worker with its endpoints, and the operations that are under way on it.
#pragma once

#include <functional>
#include <utility>

#include "transport/packet_transport.h"
#include "transport/ucx/ucx_library.h"

namespace lockstep {

// From the result of one of UCX's `nbx` functions.
class UcxRequest {
 public:
  UcxRequest() = default;
  explicit UcxRequest(void* result)
      : handle_(UCS_PTR_IS_PTR(result) ? result : nullptr),
        status_(handle_ != nullptr ? UCS_INPROGRESS : UCS_PTR_RAW_STATUS(result)) {}

  ucs_status_t status(const UcxLibrary& api) {
    if (handle_ != nullptr && (status_ = api.ucp_request_check_status(handle_)) != UCS_INPROGRESS)
      api.ucp_request_free(std::exchange(handle_, nullptr));
    return status_;
  }
  // It ends a receive that has no match yet, and nothing else.
  void cancel(const UcxLibrary& api, ucp_worker_h worker) const {
    if (handle_ != nullptr) api.ucp_request_cancel(worker, handle_);
  }

 private:
  void* handle_ = nullptr;
  ucs_status_t status_ = UCS_OK;
};

class UcxWorker {
 public:
  using Peer = PacketTransport::Peer;
  using Reporter = std::function<void(Peer peer, ucs_status_t status, const char* step)>;  // Of any status.

  UcxWorker(const UcxLibrary& api, ucp_context_h its_context, Reporter report);
  ~UcxWorker() { api_.ucp_worker_destroy(handle); }
  UcxWorker(const UcxWorker&) = delete;
  UcxWorker& operator=(const UcxWorker&) = delete;

  const std::string& address() const { return address_; }
  ucp_ep_h endpoint(Peer peer, const std::string& address);  // Made on first use. Null if that fails.
  bool progress() const { return api_.ucp_worker_progress(handle) != 0; }

  // Breaks off all that is under way. The worker must then make progress until it `is_closed`.
  void close();
  bool is_closed();

  ucp_context_h context;
  ucp_worker_h handle = nullptr;

 private:
  struct Endpoint {
    UcxWorker* worker;
    Peer peer;
    ucp_ep_h handle = nullptr;
    UcxRequest closing;
  };

  const UcxLibrary& api_;
  Reporter report_;
  std::string address_;
  std::map<std::string, Endpoint> endpoints_;  // By address.
};

}  // namespace lockstep
