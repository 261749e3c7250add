// Memory that a transport reads or writes where it lies, so that nothing is copied on the way.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace lockstep::net {

struct LentBytes {
  // Moves the bytes to memory of the loan's own. Only a borrower that looks at `bytes` anew each time, as a
  // FrameStream does, can follow.
  void recall();

  std::span<std::byte> bytes;
  std::shared_ptr<const void>
      keeper;                        // Keeps them in being. Null: they are a caller's, which may recall them.
  std::optional<std::uint32_t> crc;  // Once it is known, for a loan that goes to several peers.
};

// The borrower holds it for as long as it uses the bytes.
using Loan = std::shared_ptr<LentBytes>;

inline Loan lend(std::span<const std::byte> bytes, std::shared_ptr<const void> keeper = nullptr) {
  return std::make_shared<LentBytes>(
      LentBytes{{const_cast<std::byte*>(bytes.data()), bytes.size()}, std::move(keeper)});
}

// Buffers for messages. Large ones are used again, since fresh pages cost more than the copy that fills them.
// One thread at a time may take; any may let go.
class BufferPool {
 public:
  Loan take(std::size_t bytes);
  Loan copy_of(std::span<const std::byte> bytes);

 private:
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes;
  };

  std::vector<Buffer> kept_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace lockstep::net
