// NCCL_SOCKET_IFNAME and NCCL_COMM_ID. They open ports, so only a process that stands in for NCCL reads them.
#pragma once

#include <span>
#include <string_view>

#include "bootstrap/launcher.h"

namespace lockstep {

void start_reading_nccl_variables();  // In this process.

// Completes the settings, if this process reads them. LOCKSTEP_INTERFACE wins over both.
void read_nccl_variables(net::Platform& platform, NetworkSettings& settings);

// The first interface that a list admits. It has prefixes of names, or after "=" whole names. A leading "^"
// admits all the others instead.
net::Address interface_by_names(std::span<const net::Interface> all, std::string_view list);

// The interface that has an address, or else the first on its subnet.
net::Address interface_near(std::span<const net::Interface> all, const net::Address& address);

}  // namespace lockstep
