#include "emulator/fibers/source_lines.h"

#include <backtrace.h>
#include <execinfo.h>
#include <fmt/core.h>

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <vector>

#include "vocabulary/text.h"

namespace lockstep::emulator {
namespace {

int add_frame(void* lines, std::uintptr_t /*address*/, const char* path, int line, const char* /*function*/) {
  if (path != nullptr) static_cast<std::vector<SourceLine>*>(lines)->push_back({path, line});
  return 0;
}

// Missing debug information leaves the list of frames empty, which the result says.
void ignore_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

backtrace_state* debug_state() {
  static backtrace_state* const state = backtrace_create_state(nullptr, 0, ignore_error, nullptr);
  return state;
}

// The device interface of symmetric memory, and the Toolkit's wrappers round a few instructions.
bool is_interface(std::string_view path, std::string_view file) {
  const auto is_under = [&](std::string_view folder) { return path.find(folder) != std::string_view::npos; };
  return is_under("include/lockstep/symmetric/") || is_under("include/cooperative_groups") ||
         is_under("include/cuda/") || is_under("include/cccl/cuda/") ||
         (file.ends_with(".hpp") &&
          (file.starts_with("sm_") || file.starts_with("device_") || file.starts_with("cuda_")));
}

}  // namespace

// Lines inside an interface are shown only if no caller's line is known. Of many, the outermost stays.
std::string describe_lines(std::span<const SourceLine> lines) {
  constexpr std::size_t most_frames = 4;
  std::vector<std::string> interface, callers;
  for (const auto& [path, line] : lines) {
    const std::string_view file = path.substr(path.rfind('/') + 1);
    if (file != "intrinsics.h" && line > 0)
      (is_interface(path, file) ? interface : callers).push_back(fmt::format("{}:{}", file, line));
  }
  std::vector<std::string>& frames = callers.empty() ? interface : callers;
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());  // A macro's functions share a line.
  if (frames.size() > most_frames) frames.erase(frames.begin() + most_frames - 1, frames.end() - 1);
  return join(frames, ", from ");
}

std::vector<std::string> calling_functions() {
  std::vector<std::string> names;
  const auto add_name = [](void* list, std::uintptr_t, const char* symbol, std::uintptr_t, std::uintptr_t) {
    if (symbol != nullptr)
      static_cast<std::vector<std::string>*>(list)->push_back(boost::core::demangle(symbol));
  };
  void* addresses[64];
  for (void* address : std::span(addresses, backtrace(addresses, std::size(addresses))))
    backtrace_syminfo(debug_state(), reinterpret_cast<std::uintptr_t>(address) - 1, add_name, ignore_error,
                      &names);
  return names;
}

std::string source_lines(const void* return_address) {
  std::vector<SourceLine> lines;
  backtrace_pcinfo(debug_state(), reinterpret_cast<std::uintptr_t>(return_address) - 1, add_frame,
                   ignore_error, &lines);
  const std::string text = describe_lines(lines);
  return text.empty() ? "a line that this build has no debug information for" : text;
}

}  // namespace lockstep::emulator
