#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::emulator {

struct SourceLine {
  std::string_view path;
  int line;
};

// A line and the calls that were inlined there, innermost first: "move.h:57, from execute.cu:63". Or "".
std::string describe_lines(std::span<const SourceLine> lines);

// The same for a return address.
std::string source_lines(const void* return_address);

std::vector<std::string> calling_functions();  // Of this thread, the innermost first.

}  // namespace lockstep::emulator
