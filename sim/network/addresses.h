// Machine m has the address 10.0.0.0 + m + 1.
#pragma once

#include <netinet/in.h>

#include "net/address.h"
#include "net/bytes.h"

namespace lockstep::network {

inline constexpr std::uint32_t first_address = 0x0a000001;

inline net::Address address_of(int machine) {
  return net::Address::from_bytes(
      net::image_of(sockaddr_in{.sin_family = AF_INET, .sin_addr = {htonl(first_address + machine)}}));
}

// The machine that a process of `own` reaches by the address. It need not exist.
inline int machine_at(const net::Address& address, int own) {
  if (address.is_loopback()) return own;
  if (address.family() != AF_INET) return -1;
  return static_cast<int>(ntohl(reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr.s_addr) -
                          first_address);
}

}  // namespace lockstep::network
