#include "transport/ucx/ucx_worker.h"

#include <algorithm>

namespace lockstep {

UcxWorker::UcxWorker(const UcxLibrary& api, ucp_context_h its_context, Reporter report)
    : context(its_context), api_(api), report_(std::move(report)) {
  const ucp_worker_params_t parameters{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                       .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  api_.check(api_.ucp_worker_create(context, &parameters, &handle), "make a worker");
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  const ucs_status_t status = api_.ucp_worker_get_address(handle, &address, &size);
  if (status != UCS_OK) api_.ucp_worker_destroy(handle);
  api_.check(status, "give its address");
  address_.assign(reinterpret_cast<const char*>(address), size);
  api_.ucp_worker_release_address(handle, address);
}

ucp_ep_h UcxWorker::endpoint(Peer peer, const std::string& address) {
  const auto [entry, is_new] = endpoints_.try_emplace(address, Endpoint{this, peer});
  if (!is_new) return entry->second.handle;
  const auto on_failure = [](void* failed, ucp_ep_h, ucs_status_t status) {
    const Endpoint& it = *static_cast<Endpoint*>(failed);
    it.worker->report_(it.peer, status, "stay connected");
  };
  const ucp_ep_params_t parameters{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                   .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                                   .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                   .err_handler = {on_failure, &entry->second}};
  ucp_ep_h made = nullptr;
  const ucs_status_t status = api_.ucp_ep_create(handle, &parameters, &made);
  if (status == UCS_OK) entry->second.handle = made;
  report_(peer, status, "connect");
  return entry->second.handle;
}

void UcxWorker::close() {
  const ucp_request_param_t at_once{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_EP_CLOSE_FLAG_FORCE};
  for (auto& [address, it] : endpoints_) {
    if (it.handle != nullptr)
      it.closing = UcxRequest(api_.ucp_ep_close_nbx(std::exchange(it.handle, nullptr), &at_once));
  }
}

bool UcxWorker::is_closed() {
  return std::ranges::none_of(
      endpoints_, [&](auto& entry) { return entry.second.closing.status(api_) == UCS_INPROGRESS; });
}

}  // namespace lockstep
