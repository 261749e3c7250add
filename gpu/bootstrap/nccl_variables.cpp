#include "bootstrap/nccl_variables.h"

#include <algorithm>
#include <utility>

#include "net/this_process.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

struct NcclVariables {
  std::atomic<bool> are_read = false;
};

bool take_mark(std::string_view& text, char mark) {
  const bool has_it = text.starts_with(mark);
  if (has_it) text.remove_prefix(1);
  return has_it;
}

std::string describe_interfaces(std::span<const net::Interface> all) {
  std::vector<std::string> names;
  for (const net::Interface& it : all) {
    if (std::ranges::count(names, it.name) == 0) names.push_back(it.name);
  }
  return names.empty() ? "none that is up" : join(names);
}

net::Address resolve_comm_id(net::Platform& platform, std::string_view text) {
  const std::optional<net::Address> address = platform.resolve(net::HostAndPort::parse(text));
  if (!address) refuse("the host of {} is unknown", quote(text));
  if (address->is_wildcard()) refuse("{} names no machine; give an address of rank 0's", quote(text));
  return *address;
}

}  // namespace

void start_reading_nccl_variables() { net::process_local<NcclVariables>().are_read = true; }

net::Address interface_by_names(std::span<const net::Interface> all, std::string_view list) {
  std::string_view rest = list;
  const bool excludes = take_mark(rest, '^');
  const bool is_exact = take_mark(rest, '=');
  std::vector<std::string_view> names = split(rest, ',');
  for (std::string_view& name : names) name = name.substr(0, name.find(':'));  // NCCL ignores a port here.
  std::erase(names, "");
  if (names.empty()) refuse("{} names no interface", quote(list));
  for (const net::Interface& it : all) {
    const auto fits = [&](std::string_view name) {
      return is_exact ? it.name == name : it.name.starts_with(name);
    };
    if (std::ranges::any_of(names, fits) != excludes) return it.address;
  }
  refuse(
      "{} admits no interface of this machine, which has {}; on one machine, LOCKSTEP_INTERFACE=lo will do",
      quote(list), describe_interfaces(all));
}

net::Address interface_near(std::span<const net::Interface> all, const net::Address& address) {
  const net::Address host = address.with_port(0);
  auto found = std::ranges::find_if(all, [&](const auto& it) { return it.address.bytes() == host.bytes(); });
  if (found == all.end())
    found = std::ranges::find_if(all, [&](const auto& it) { return host.is_in_subnet(it.address, it.mask); });
  if (found != all.end()) return found->address;
  refuse("{} is on no subnet of this machine; set NCCL_SOCKET_IFNAME to the interface that reaches it, of {}",
         address.text(), describe_interfaces(all));
}

void read_nccl_variables(net::Platform& platform, NetworkSettings& settings) {
  if (!net::process_local<NcclVariables>().are_read) return;
  const Environment& environment = platform.environment();
  bool is_named = environment.has("LOCKSTEP_INTERFACE");
  environment.parsed("NCCL_SOCKET_IFNAME", [&](std::string_view list) {
    if (!std::exchange(is_named, true)) settings.interface = interface_by_names(platform.interfaces(), list);
    return true;
  });
  settings.comm_id = environment.parsed("NCCL_COMM_ID", [&](std::string_view text) {
    const net::Address address = resolve_comm_id(platform, text);
    if (!is_named && !address.is_loopback())
      settings.interface = interface_near(platform.interfaces(), address);
    return address;
  });
}

}  // namespace lockstep
