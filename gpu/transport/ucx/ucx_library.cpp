#include "transport/ucx/ucx_library.h"

#include <filesystem>
#include <fstream>

#include "bootstrap/launcher.h"
#include "transport/packet_transport.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

// Left to itself, UCX listens and sends on every network of the machine, a public one too.
std::string ucx_devices(const net::Address& interface, const std::string& nic) {
  if (interface.is_loopback()) return "lo";
  if (!nic.empty()) return nic;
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

}  // namespace

UcxLibrary::UcxLibrary() {
  net::Platform& platform = net::this_platform();
#define LOCKSTEP_FIND_IN_UCX(name)                                                            \
  (name) = reinterpret_cast<decltype(name)>(platform.library_function("libucp.so.0", #name)); \
  if ((name) == nullptr) fail(ErrorCode::unavailable, "UCX is too old: it has no {}", #name);
  LOCKSTEP_UCX_FUNCTIONS(LOCKSTEP_FIND_IN_UCX)
}

void UcxLibrary::check(ucs_status_t status, const char* step) const {
  if (status != UCS_OK) fail(ErrorCode::network, "UCX cannot {}: {}", step, ucs_status_string(status));
}

ucp_context_h UcxLibrary::context(net::Platform& platform, std::uint64_t features, const std::string& nic) {
  const std::lock_guard lock(mutex_);
  if (const auto known = contexts_.find({features, nic}); known != contexts_.end()) return known->second;
  ucp_config_t* config = nullptr;
  check(ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, ucp_config_release);
  if (!platform.environment().has("UCX_NET_DEVICES")) {
    const std::string devices = ucx_devices(NetworkSettings::read(platform).interface, nic);
    check(ucp_config_modify(config, "NET_DEVICES", devices.c_str()), "choose its devices");
    // Without an RDMA port, a rendezvous saves no copy and costs three more packets.
    if (devices.find(':') == std::string::npos && !platform.environment().has("UCX_RNDV_THRESH"))
      check(ucp_config_modify(config, "RNDV_THRESH", "inf"), "choose its protocols");
  }
  const ucp_params_t parameters{.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                .features = features,
                                .mt_workers_shared = 1};
  ucp_context_h made = nullptr;
  check(ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, config, &made), "start");
  return contexts_[{features, nic}] = made;
}

std::string why_no_ucx(net::Platform& platform) try {
  UcxLibrary::of_this_process().context_for_messages(platform);
  return "";
} catch (const Error& error) {
  return error.what();
}

std::string why_ucx_lacks_cuda(net::Platform& platform, bool needs_dma_buf) {
  UcxLibrary& api = UcxLibrary::of_this_process();
  ucp_context_attr_t found{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  api.check(api.ucp_context_query(api.context_for_messages(platform), &found), "say what memory it takes");
  if ((found.memory_types >> UCS_MEMORY_TYPE_CUDA & 1) == 0)
    return "this UCX was built or set up without CUDA";
  unsigned major = 0, minor = 0, release = 0;
  api.ucp_get_version(&major, &minor, &release);
  return needs_dma_buf && std::pair(major, minor) < std::pair(1U, 14U)
             ? "UCX before 1.14 needs the nvidia_peermem module for it"
             : "";
}

}  // namespace lockstep
