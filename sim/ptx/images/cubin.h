#pragma once

#include <map>
#include <string>

namespace lockstep::ptx {

using RegisterCounts = std::map<std::string, int, std::less<>>;

// The registers that ptxas gave each kernel of a cubin. Throws an emulator::Failure if it is damaged.
RegisterCounts register_counts(std::string cubin);

}  // namespace lockstep::ptx
