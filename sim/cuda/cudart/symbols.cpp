// __device__ and __constant__ variables, from the host.
#include <fmt/core.h>

#include "cudart/modules.h"

namespace lockstep::cudart {
namespace {

template <class Copy>
int copy_at_symbol(const char* function, const void* symbol, size_t bytes, size_t offset, Copy copy) {
  std::byte* place = nullptr;
  const int result = call(function, [&] { place = place_in_variable(symbol, offset, bytes); });
  return result != driver::success ? result : copy(place);
}

}  // namespace

std::byte* place_in_variable(const void* symbol, size_t offset, size_t bytes) {
  const auto [begin, size] = variable_of(symbol);
  if (offset > size || bytes > size - offset)
    turn_down(error::InvalidValue,
              fmt::format("{} bytes do not fit at byte {} of a {}-byte variable", bytes, offset, size));
  return begin + offset;
}

int cudaGetSymbolAddress(void** address, const void* symbol) {
  return call(__func__, [&] { out(address) = variable_of(symbol).first; });
}
int cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return call(__func__, [&] { out(bytes) = variable_of(symbol).second; });
}

int cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, int kind) {
  return copy_at_symbol(__func__, symbol, bytes, offset,
                        [&](void* to) { return cudaMemcpy(to, from, bytes, kind); });
}
int cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, int kind) {
  return copy_at_symbol(__func__, symbol, bytes, offset,
                        [&](void* from) { return cudaMemcpy(to, from, bytes, kind); });
}
int cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset, int kind,
                            Stream stream) {
  return copy_at_symbol(__func__, symbol, bytes, offset,
                        [&](void* to) { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}
int cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset, int kind,
                              Stream stream) {
  return copy_at_symbol(__func__, symbol, bytes, offset,
                        [&](void* from) { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

}  // namespace lockstep::cudart
