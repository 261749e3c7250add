#include "harness/run/rank_buffers.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::harness {
namespace {

constexpr std::uint8_t guard_byte = 0xab;
constexpr std::size_t guard_bytes = 128;

}  // namespace

RankBuffers::RankBuffers(const Session& session, const Expected& expected, int rank, bool guards)
    : session_(session),
      device_(session.device(rank)),
      workbench_(session.workbench()),
      expected_(expected),
      rank_(rank),
      element_bytes_(size_of(expected.step.call.type)),
      writes_output_(expected.outputs[rank] && !expected.step.disagree) {
  const CaseCall& step = expected.step;
  const auto bytes_of = [&](Side side) {
    const bool as_root =
        (step.unused_buffers || step.disagree) && block_count(step.call, expected.ranks, rank, side) == 0;
    return buffer_elements(step.call, expected.ranks, as_root ? step.call.root : rank, side) * element_bytes_;
  };
  const std::size_t input_bytes = bytes_of(Side::input);
  const std::size_t output_bytes = bytes_of(Side::output);
  in_place_ = step.in_place[rank] && input_bytes > 0 && output_bytes > 0;
  if (in_place_) {
    std::byte* outer = add_area(step.offset[rank], std::max(input_bytes, output_bytes), guards);
    Call as_root = step.call;
    as_root.root = rank;
    std::byte* inner = outer + in_place_offset(as_root, expected.ranks, rank) * element_bytes_;
    input_ = {input_bytes < output_bytes ? inner : outer, input_bytes};
    output_ = {input_bytes < output_bytes ? outer : inner, output_bytes};
  } else {
    input_ = {add_area(step.offset[rank], input_bytes, guards), input_bytes};
    output_ = {add_area((step.output_offset.values.empty() ? step.offset : step.output_offset)[rank],
                        output_bytes, guards),
               output_bytes};
  }
  if (!expected.scalars.empty()) scalar_ = expected.scalars[rank].data();
  const bool scalar_on_device = scalar_ != nullptr && step.device_scalars;
  if (scalar_on_device) scalar_ = add_area(step.offset[rank], element_bytes_, guards);
  device_.synchronize();

  if (scalar_on_device) write({const_cast<std::byte*>(scalar_), element_bytes_}, expected.scalars[rank]);
  if (step.pattern == Pattern::listed) {
    write(input_, expected.inputs[rank]);
  } else {
    workbench_.generate(device_.index(), input_.data(), expected.inputs[rank].size() / element_bytes_,
                        expected.generator(rank));
  }
}

std::byte* RankBuffers::add_area(std::size_t offset_elements, std::size_t bytes, bool guards) {
  if (bytes == 0 && !expected_.step.unused_buffers) return nullptr;
  const std::size_t margin = guards || bytes == 0 ? guard_bytes : 0;
  const std::size_t begin = margin + offset_elements * element_bytes_;
  const std::shared_ptr<std::byte> owner = session_.allocate(expected_.step, rank_, begin + bytes + margin);
  const std::span memory(owner.get(), begin + bytes + margin);
  areas_.push_back({owner, memory, begin, bytes});
  device_.fill(memory.data(), std::byte{guard_byte}, memory.size());
  device_.fill(memory.data() + begin, std::byte{poison_byte}, bytes);
  return memory.data() + begin;
}

void RankBuffers::write(std::span<std::byte> target, const Bytes& bytes) const {
  device_.copy(target.data(), bytes.data(), bytes.size());
  device_.synchronize();
}

Buffers RankBuffers::buffers() const {
  return {input_.data(), output_.data(), {scalar_, expected_.step.device_scalars}};
}

void RankBuffers::copy_from(const RankBuffers& other, StreamHandle stream) {
  for (std::size_t i = 0; i < areas_.size(); ++i)
    device_.copy(areas_[i].memory.data(), other.areas_[i].memory.data(), areas_[i].memory.size(), stream);
}

void RankBuffers::spoil(StreamHandle stream) {
  for (const Area& area : areas_)
    device_.fill(area.memory.data(), std::byte{poison_byte}, area.memory.size(), stream);
}

Bytes RankBuffers::read_output() const {
  Bytes bytes(output_.size());
  device_.copy(bytes.data(), output_.data(), bytes.size());
  device_.synchronize();
  return bytes;
}

std::size_t RankBuffers::first_difference(std::span<const std::byte> bytes, const Wanted& wanted) const {
  const std::size_t size = wanted.generator.size;
  return bytes.empty()
             ? 0
             : size * workbench_.first_difference(device_.index(), bytes.data(), bytes.size() / size, wanted);
}

std::size_t RankBuffers::first_difference(std::span<const std::byte> bytes,
                                          std::span<const std::byte> wanted) const {
  if (device_.backend() != Backend::cuda)
    return first_difference(bytes, {expected_.generator(rank_), wanted.data()});
  Memory copy(device_, wanted.size());
  copy.write(wanted, nullptr);
  return first_difference(bytes, {expected_.generator(rank_), copy.data()});
}

bool RankBuffers::output_equals(const Bytes& wanted) const {
  return first_difference(output_, std::span(wanted)) == wanted.size();
}

std::string RankBuffers::input_damage(std::size_t begin, std::size_t end) const {
  const std::span<const std::byte> part = input_.subspan(begin, end - begin);
  const Bytes& original = expected_.inputs[rank_];
  const std::size_t at = original.empty()
                             ? first_difference(part, {constant_bytes(poison_byte)})
                             : first_difference(part, std::span(original).subspan(begin, end - begin));
  return at == part.size() ? ""
                           : fmt::format("its input was changed at index {}", (begin + at) / element_bytes_);
}

std::string RankBuffers::damage() const {
  for (const Area& area : areas_) {
    const std::span<const std::byte> all(area.memory.data(), area.memory.size());
    const std::span after = all.subspan(area.begin + area.size);
    const char* what = &all[area.begin] == output_.data() || in_place_ ? "output" : "input";
    if (const std::size_t at = first_difference(all.first(area.begin), {constant_bytes(guard_byte)});
        at < area.begin) {
      return fmt::format("the guard {} bytes before its {} was overwritten", area.begin - at, what);
    }
    if (const std::size_t at = first_difference(after, {constant_bytes(guard_byte)}); at < after.size()) {
      return fmt::format("the guard {} bytes past the end of its {} was overwritten", at, what);
    }
  }
  if (!writes_output_ && !in_place_ &&
      first_difference(output_, {constant_bytes(poison_byte)}) < output_.size())
    return "an output that it must not use was written";
  if (!in_place_ || !writes_output_) return input_damage(0, input_.size());
  if (input_.size() <= output_.size()) return "";
  const std::size_t own = output_.data() - input_.data();
  const std::string before = input_damage(0, own);
  return before.empty() ? input_damage(own + output_.size(), input_.size()) : before;
}

}  // namespace lockstep::harness
