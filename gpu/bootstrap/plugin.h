// Plug-ins hold all code that links an optional library. They lie in `lockstep/`, beside liblockstep.
#pragma once

#include <string>

namespace lockstep {

std::string plugin_folder();

// The address of `symbol` in the plug-in NAME.so, which stays loaded. Throws ErrorCode::unavailable.
void* plugin_symbol(const std::string& name, const char* symbol);

}  // namespace lockstep
