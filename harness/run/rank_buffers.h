// One rank's buffers for one call: inputs made in place, outputs poisoned, and guards all round.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/backends/subject.h"
#include "harness/run/expected.h"

namespace lockstep::harness {

inline constexpr std::uint8_t poison_byte = 0xfe;  // NaN, or far from any result, in every float type.

class RankBuffers {
 public:
  RankBuffers(const Session& session, const Expected& expected, int rank, bool guards);

  int rank() const { return rank_; }
  Buffers buffers() const;
  void copy_from(const RankBuffers& other, StreamHandle stream);  // All of it, guards too.

  void spoil(StreamHandle stream);  // Likewise.

  // The rest needs the work to be finished.
  Bytes read_output() const;
  bool output_equals(const Bytes& wanted) const;
  std::string damage() const;  // What was written that should not have been, or "".

 private:
  struct Area {
    std::shared_ptr<std::byte> owner;
    std::span<std::byte> memory;
    std::size_t begin;  // Of the data.
    std::size_t size;
  };

  std::byte* add_area(std::size_t offset_elements, std::size_t bytes, bool guards);
  void write(std::span<std::byte> target, const Bytes& bytes) const;
  std::size_t first_difference(std::span<const std::byte> bytes, const Wanted& wanted) const;
  std::size_t first_difference(std::span<const std::byte> bytes, std::span<const std::byte> wanted) const;
  std::string input_damage(std::size_t begin, std::size_t end) const;

  const Session& session_;
  const Device& device_;
  const Workbench& workbench_;
  const Expected& expected_;
  int rank_;
  std::size_t element_bytes_;
  std::vector<Area> areas_;
  std::span<std::byte> input_, output_;
  bool writes_output_;  // False for a buffer that the rank is given but must not use.
  bool in_place_ = false;
  const std::byte* scalar_ = nullptr;
};

}  // namespace lockstep::harness
