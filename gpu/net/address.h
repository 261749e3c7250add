// Where a socket listens: an IPv4 or IPv6 address with a port, or a name that only this machine knows.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::net {

// "node1:29400", "[fd00::1]:29400", not yet looked up.
struct HostAndPort {
  std::string host;
  int port = 0;

  static HostAndPort parse(std::string_view text);
  std::string text() const;
};

class Address {
 public:
  static Address loopback();
  // An abstract Unix socket, which leaves no file behind.
  static Address local(std::string_view name);
  static Address from_bytes(std::string_view bytes);

  // These ask the operating system, so the runtime reaches them through its Platform.
  static Address of_interface(std::string_view text);
  static std::optional<Address> resolve(const HostAndPort& name);
  static Address of_socket(int descriptor);
  std::string interface_name() const;  // Of one of this machine's addresses.

  Address with_port(int port) const;
  int port() const;
  bool is_loopback() const;  // Local names too.
  bool is_wildcard() const;  // 0.0.0.0 or ::, which stand for every interface.
  bool is_in_subnet(const Address& member, const Address& mask) const;
  int family() const { return storage_.ss_family; }
  std::string text() const;
  std::string_view bytes() const { return {reinterpret_cast<const char*>(&storage_), size_}; }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }

  template <class Archive>
  std::string save_minimal(const Archive& /*archive*/) const {
    return std::string(bytes());
  }
  template <class Archive>
  void load_minimal(const Archive& /*archive*/, const std::string& saved) {
    *this = from_bytes(saved);
  }

 private:
  sockaddr_storage storage_{};
  socklen_t size_ = 0;
};

// One address of a network interface that is up.
struct Interface {
  static std::vector<Interface> list();  // Asks the operating system. IPv4 comes first.

  std::string name;
  Address address;
  Address mask;
};

}  // namespace lockstep::net
