// What the race detector remembers of one allocation.
#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "emulator/checks/clock.h"
#include "lockstep/kernels/emulated.h"

namespace lockstep::emulator {

inline constexpr std::size_t line_bytes = 128;
inline constexpr std::size_t page_lines = 32;
inline constexpr std::size_t page_bytes = line_bytes * page_lines;

using ByteMask [[gnu::aligned(8)]] = unsigned __int128;  // A bit for each byte of a line.

inline ByteMask byte_range(std::size_t offset, std::size_t size) {
  return ~ByteMask{0} >> (line_bytes - size) << offset;
}
inline int first_byte(ByteMask bytes) {
  const auto low = static_cast<std::uint64_t>(bytes);
  return low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(static_cast<std::uint64_t>(bytes >> 64));
}

// Accesses to one line, by one instruction of one block. Either some lanes of a warp each took all the bytes,
// or the access is *spread*: thread `origin + (b >> shift)` took byte b.
struct Record {
  bool operator==(const Record&) const = default;
  Agent agent() const { return {chain, sequence, block}; }
  bool is_by(const Agent& other) const {
    return block == other.block && sequence == other.sequence && chain == other.chain;
  }
  bool is_spread() const { return lanes == 0; }
  ThreadSet threads_at(int byte) const {
    return is_spread() ? ThreadSet{1, static_cast<std::uint32_t>(origin + (byte >> shift))}
                       : ThreadSet{lanes, static_cast<std::uint32_t>(origin)};
  }

  ByteMask bytes = 0;  // None: there is no record.
  const void* site = nullptr;
  std::uint32_t sequence = 0;
  std::uint32_t block = 0;
  std::uint32_t chain = 0;
  std::uint32_t tick = 0;
  std::uint32_t lanes = 0;
  std::uint32_t actor = 0;
  std::int16_t origin = 0;
  std::uint8_t shift = 0;
  bool writes = false;
  bool strong = false;
  bool may_be_flag : 1 = false;
  bool updates : 1 = false;
  bool is_overwritten : 1 = false;  // A strong read, after which a strong write has come.
  kernels::Scope scope = kernels::Scope::system;
};

struct Line {
  ByteMask written = 0;
  std::vector<Record> records;
  std::uint64_t version = 0;  // New at each write. 0: the line is not open, and its page speaks for it.
};

// The open lines of a page that has not been touched for long. Coalesced accesses leave the same record in
// line after line, but for its origin, so this is a fraction of the size and loses nothing.
struct FoldedLines {
  struct Run {
    Record record;  // With the origin that it would have in the page's first line.
    std::uint32_t lines;
  };

  std::uint32_t open = 0, written = 0;  // A bit for each line.
  std::vector<Run> runs;
};

// A page that only copies and fills have touched needs no lines.
struct Page {
  Record writer, reader;  // The last of those to cover it whole.
  std::unique_ptr<Line[]> lines;
  std::unique_ptr<FoldedLines> folded;  // In place of the lines.
  bool written = false;
};

class Shadow {
 public:
  Shadow() = default;
  Shadow(std::size_t bytes, bool written);

  Page& page(std::size_t index) { return pages_[index]; }
  std::size_t lines_in(std::size_t page) const { return std::min(page_lines, lines_ - page * page_lines); }
  Line& line(std::size_t index) {
    Line* lines = pages_[index / page_lines].lines.get();
    return lines != nullptr && lines[index % page_lines].version != 0 ? lines[index % page_lines]
                                                                      : open(index);
  }
  void close(std::size_t page);
  void fold(std::size_t page);  // If its lines are regular enough.
  void make_unwritten();

  // Drops the records of operations that all work knows to have ended, and the lines that this leaves empty.
  // Returns how many lines are left.
  std::size_t forget(const Clock& known_to_all);
  std::size_t bytes() const;

  static inline std::uint64_t last_version = 0;  // The machine's lock guards it.

 private:
  Line& open(std::size_t index);
  void unfold(std::size_t page);

  std::vector<Page> pages_;
  std::size_t lines_ = 0;
};

}  // namespace lockstep::emulator
