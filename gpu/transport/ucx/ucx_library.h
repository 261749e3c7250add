// UCX, which is loaded when first asked for, and its contexts.
#pragma once

#include <ucp/api/ucp.h>

#include <map>
#include <string>

#include "net/this_process.h"

namespace lockstep {

// clang-format off
#define LOCKSTEP_UCX_FUNCTIONS(X)                                                                                   \
  X(ucs_status_string) X(ucp_get_version) X(ucp_config_read) X(ucp_config_modify) X(ucp_config_release)             \
  X(ucp_init_version) X(ucp_context_query) X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_get_address)     \
  X(ucp_worker_release_address) X(ucp_worker_progress) X(ucp_ep_create) X(ucp_ep_close_nbx) X(ucp_ep_flush_nbx)     \
  X(ucp_tag_send_nbx) X(ucp_tag_probe_nb) X(ucp_tag_msg_recv_nbx) X(ucp_tag_recv_nbx) X(ucp_request_check_status)   \
  X(ucp_request_cancel) X(ucp_request_free) X(ucp_mem_map) X(ucp_mem_unmap) X(ucp_rkey_pack)                        \
  X(ucp_rkey_buffer_release) X(ucp_ep_rkey_unpack) X(ucp_rkey_destroy) X(ucp_put_nbx)
// clang-format on

class UcxLibrary {
 public:
  static UcxLibrary& of_this_process() { return net::process_local<UcxLibrary>(); }
  UcxLibrary();

  void check(ucs_status_t status, const char* step) const;

  // They are never closed: opening the devices is slow.
  ucp_context_h context_for_messages(net::Platform& platform) {
    return context(platform, UCP_FEATURE_TAG, "");
  }
  ucp_context_h context_for_puts(net::Platform& platform, const std::string& nic) {
    return context(platform, UCP_FEATURE_RMA, nic);
  }

#define LOCKSTEP_DECLARE_IN_UCX(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  LOCKSTEP_UCX_FUNCTIONS(LOCKSTEP_DECLARE_IN_UCX)

 private:
  ucp_context_h context(net::Platform& platform, std::uint64_t features, const std::string& nic);

  net::Mutex mutex_;
  std::map<std::pair<std::uint64_t, std::string>, ucp_context_h> contexts_;
};

}  // namespace lockstep
