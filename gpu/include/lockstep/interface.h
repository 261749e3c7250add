// For a framework that knows which network joins its machines. docs/distributed.md is the guide.
#pragma once

#include <string_view>

#pragma GCC visibility push(default)
namespace lockstep {

// From now on, this process's joins listen there and not on loopback, unless LOCKSTEP_INTERFACE is set. Like
// that variable, it is an interface's name, an address or a subnet.
void set_default_interface(std::string_view interface);

// The same, with a list in the form of NCCL_SOCKET_IFNAME.
void set_default_interface_from_list(std::string_view list);

}  // namespace lockstep
#pragma GCC visibility pop
