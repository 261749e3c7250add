#include "net/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/un.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>

#include "net/platform.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::net {
namespace {

const sockaddr_in& as_ipv4(const sockaddr* address) { return *reinterpret_cast<const sockaddr_in*>(address); }
const sockaddr_in6& as_ipv6(const sockaddr* address) {
  return *reinterpret_cast<const sockaddr_in6*>(address);
}

Address copy_address(const sockaddr* address) {
  return Address::from_bytes(address->sa_family == AF_INET ? image_of(as_ipv4(address))
                                                           : image_of(as_ipv6(address)));
}

std::string_view host_bytes(const sockaddr* address) {
  return address->sa_family == AF_INET ? image_of(as_ipv4(address).sin_addr)
                                       : image_of(as_ipv6(address).sin6_addr);
}

std::string host_text(const sockaddr* address) {
  char text[INET6_ADDRSTRLEN] = {};
  inet_ntop(address->sa_family, host_bytes(address).data(), text, sizeof text);
  return text;
}

// -1 unless all of the text is a number from 0 to `most`.
int number_up_to(std::string_view text, int most) {
  int value = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  return parsed.ptr == text.data() + text.size() && value >= 0 && value <= most ? value : -1;
}

// An address with no "/bits" is a subnet of one.
bool in_subnet(const sockaddr* address, std::string_view subnet) {
  const std::string_view actual = host_bytes(address);
  const auto slash = subnet.find('/');
  const int all_bits = 8 * static_cast<int>(actual.size());
  const int bits = slash == subnet.npos ? all_bits : number_up_to(subnet.substr(slash + 1), all_bits);
  char wanted[sizeof(in6_addr)] = {};
  if (bits < 0 || inet_pton(address->sa_family, std::string(subnet.substr(0, slash)).c_str(), wanted) != 1)
    return false;
  for (int bit = 0; bit < bits; ++bit) {
    if (((actual[bit / 8] ^ wanted[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    fail(ErrorCode::unavailable, "cannot list the network interfaces: {}", error_text(errno));
  return {first, freeifaddrs};
}

}  // namespace

HostAndPort HostAndPort::parse(std::string_view text) {
  const auto colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const int port = colon == std::string_view::npos ? -1 : number_up_to(text.substr(colon + 1), 65535);
  if (host.empty() || port < 1 || host.find_first_of(bracketed ? " /" : " /:") != std::string_view::npos)
    refuse("{} is not HOST:PORT, such as node1:29400 or [fd00::1]:29400", quote(text));
  return {std::string(host), port};
}

std::string HostAndPort::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

Address Address::loopback() {
  return from_bytes(image_of(sockaddr_in{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}));
}

std::vector<Interface> Interface::list() {
  const auto all = list_interfaces();
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = all.get(); entry != nullptr; entry = entry->ifa_next) {
      const sockaddr* address = entry->ifa_addr;
      if (address == nullptr || address->sa_family != family || (entry->ifa_flags & IFF_UP) == 0) continue;
      // A link-local address means something only together with the caller's own interface.
      if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&as_ipv6(address).sin6_addr)) continue;
      const sockaddr* mask = entry->ifa_netmask != nullptr ? entry->ifa_netmask : address;
      found.push_back({entry->ifa_name, copy_address(address), copy_address(mask)});
    }
  }
  return found;
}

Address Address::of_interface(std::string_view text) {
  std::vector<std::string> known;
  for (const Interface& it : Interface::list()) {
    if (text == it.name || in_subnet(it.address.get(), text)) return it.address;
    known.push_back(fmt::format("{} ({})", it.name, host_text(it.address.get())));
  }
  refuse("{} is no interface, address or subnet of this machine, which has {}", quote(text),
         known.empty() ? "none that is up" : join(known));
}

std::optional<Address> Address::resolve(const HostAndPort& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(name.host.c_str(), nullptr, &hints, &first) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  const addrinfo* chosen = first;  // Every machine prefers IPv4, so that all choose alike.
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  return copy_address((chosen != nullptr ? chosen : first)->ai_addr).with_port(name.port);
}

Address Address::of_socket(int descriptor) {
  Address result;
  result.size_ = sizeof result.storage_;
  if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&result.storage_), &result.size_) != 0)
    fail(ErrorCode::network, "cannot get a socket's address: {}", error_text(errno));
  return result;
}

Address Address::local(std::string_view name) {
  return from_bytes(std::string(image_of(sa_family_t{AF_UNIX})).append(1, '\0').append(name));
}

Address Address::from_bytes(std::string_view bytes) {
  Address result;
  result.size_ = std::min(bytes.size(), sizeof result.storage_);
  std::memcpy(&result.storage_, bytes.data(), result.size_);
  return result;
}

Address Address::with_port(int port) const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address result = *this;
  const in_port_t field = htons(port);
  std::memcpy(reinterpret_cast<char*>(&result.storage_) + offsetof(sockaddr_in, sin_port), &field,
              sizeof field);
  return result;
}

int Address::port() const { return ntohs(as_ipv4(get()).sin_port); }

bool Address::is_loopback() const {
  return family() == AF_UNIX || in_subnet(get(), family() == AF_INET ? "127.0.0.0/8" : "::1");
}

bool Address::is_wildcard() const {
  return family() != AF_UNIX && (host_bytes(get()).find_first_not_of('\0') == std::string_view::npos ||
                                 in_subnet(get(), "::ffff:0.0.0.0"));
}

bool Address::is_in_subnet(const Address& member, const Address& mask) const {
  if (family() != member.family() || family() != mask.family()) return false;
  const std::string_view own = host_bytes(get()), other = host_bytes(member.get()),
                         bits = host_bytes(mask.get());
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (((own[i] ^ other[i]) & bits[i]) != 0) return false;
  }
  return true;
}

std::string Address::interface_name() const {
  const auto all = list_interfaces();
  for (const ifaddrs* entry = all.get(); entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address == nullptr || address->sa_family != family() || host_bytes(address) != host_bytes(get()))
      continue;
    const std::string label = entry->ifa_name;
    return label.substr(0, label.find(':'));  // "eth0:1" is an address of eth0.
  }
  fail(ErrorCode::network, "no interface of this machine has the address {}", host_text(get()));
}

std::string Address::text() const {
  if (family() == AF_UNIX) return fmt::format("@{}", bytes().substr(offsetof(sockaddr_un, sun_path) + 1));
  return HostAndPort{host_text(get()), port()}.text();
}

}  // namespace lockstep::net
