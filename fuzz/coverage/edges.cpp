#include "edges.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <mutex>
#include <string_view>

namespace {

// A slot for each address, but for those that lie a multiple of 64 MiB apart. Calls are over 4 bytes long.
constexpr std::size_t slots = 1 << 24;
std::atomic<bool> is_known[slots];

struct NewEdges {
  std::mutex mutex;
  std::vector<const char*> addresses;
};

NewEdges& new_edges() {
  static auto* edges = new NewEdges;  // Instrumented code also runs at exit.
  return *edges;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the compiler calls it.
extern "C" void __sanitizer_cov_trace_pc() {
  const auto* address = static_cast<const char*>(__builtin_return_address(0));
  std::atomic<bool>& known = is_known[reinterpret_cast<std::uintptr_t>(address) / 4 % slots];
  if (known.load(std::memory_order_relaxed)) return;
  known.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(new_edges().mutex);
  new_edges().addresses.push_back(address);
}

void lockstep_take_new_edges(std::vector<std::uint32_t>& edges) {
  const std::lock_guard lock(new_edges().mutex);
  for (const char* address : new_edges().addresses) {
    dl_find_object object{};
    if (_dl_find_object(const_cast<char*>(address), &object) != 0) continue;
    const std::size_t library = std::hash<std::string_view>()(object.dlfo_link_map->l_name);
    edges.push_back(library + (address - static_cast<const char*>(object.dlfo_map_start)));
  }
  new_edges().addresses.clear();
}
