#include "net/loan.h"

#include <bit>

#include "net/bytes.h"

namespace lockstep::net {
namespace {

constexpr std::size_t least_kept_bytes = 32 << 10;
constexpr std::size_t most_bytes_kept = 32 << 20;

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  return {new std::byte[bytes], [](const std::byte* memory) { delete[] memory; }};
}

}  // namespace

void LentBytes::recall() {
  if (keeper) return;
  const std::shared_ptr<std::byte> own = allocate(bytes.size());
  copy(bytes, own.get());
  bytes = {own.get(), bytes.size()};
  keeper = own;
}

Loan BufferPool::take(std::size_t bytes) {
  const bool is_large = bytes >= least_kept_bytes;
  const std::size_t room = is_large ? std::bit_ceil(bytes) : bytes;
  for (auto buffer = kept_.begin(); is_large && buffer != kept_.end(); ++buffer) {
    if (buffer->bytes == room && buffer->memory.use_count() == 1)
      return lend({buffer->memory.get(), bytes}, buffer->memory);
  }
  const std::shared_ptr<std::byte> fresh = allocate(room);
  if (is_large) {
    kept_.push_back({fresh, room});
    for (kept_bytes_ += room; kept_bytes_ > most_bytes_kept; kept_.erase(kept_.begin()))
      kept_bytes_ -= kept_.front().bytes;
  }
  return lend({fresh.get(), bytes}, fresh);
}

Loan BufferPool::copy_of(std::span<const std::byte> bytes) {
  Loan room = take(bytes.size());
  copy(bytes, room->bytes.data());
  return room;
}

}  // namespace lockstep::net
