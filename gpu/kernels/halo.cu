#include "kernels/halo.h"

#include "lockstep/symmetric/wait.h"

namespace lockstep::symmetric {
namespace {

LOCKSTEP_INLINE std::byte* halo_origin(const HaloView& view, const HaloCopies& work, bool odd) {
  std::byte* base = view.buffer == nullptr ? work.field : view.buffer + (odd ? view.odd_offset : 0);
  return base + view.start * work.cell_bytes;
}

template <class Unit>
LOCKSTEP_INLINE void copy_cells(const HaloCopies& work, const HaloCopy& copy, bool odd) {
  using namespace kernels;
  auto* to = reinterpret_cast<Unit*>(halo_origin(copy.to, work, odd));
  const auto* from = reinterpret_cast<const Unit*>(halo_origin(copy.from, work, odd));
  const std::int64_t units = work.cell_bytes / sizeof(Unit);
  const std::int64_t first = std::int64_t{block_index() % work.slices} * thread_count() + thread_index();
  LOCKSTEP_ROLLED
  for (std::int64_t i = first; i < units * copy.width * copy.height;
       i += std::int64_t{work.slices} * thread_count()) {
    const std::int64_t unit = i % units, x = i / units % copy.width, y = i / units / copy.width;
    store(to + (x * copy.to.step_x + y * copy.to.step_y) * units + unit,
          load(from + (x * copy.from.step_x + y * copy.from.step_y) * units + unit));
  }
}

}  // namespace

LOCKSTEP_KERNEL(halo_copy, HaloCopies, work) {
  const HaloCopy copy = work.copies[kernels::block_index() / work.slices];
  const bool odd = work.rounds != nullptr && (*work.rounds % 2 != 0) != work.unpacks;
  const std::uint64_t uneven = work.cell_bytes | reinterpret_cast<std::uintptr_t>(work.field);
  if (uneven % 16 == 0) return copy_cells<kernels::Pack>(work, copy, odd);
  if (uneven % 8 == 0) return copy_cells<std::uint64_t>(work, copy, odd);
  if (uneven % 4 == 0) return copy_cells<std::uint32_t>(work, copy, odd);
  copy_cells<std::uint8_t>(work, copy, odd);
}

// Two halves of an inbox are enough: a rank packs round n + 2 after its neighbour's signal of round n + 1,
// which that neighbour gave after unpacking round n.
LOCKSTEP_RANK_KERNEL(halo_trade, self, HaloTrade, work) {
  if (detail::block_sees_abort(self)) return;
  const std::uint64_t round = *work.rounds;
  for (std::uint32_t i = Block::index(); i < work.link_count; i += Block::size()) {
    const HaloLink link = work.links[i];
    start_put(self, link.to + round % 2 * work.odd_offset, link.from, link.bytes, link.peer);
    detail::set_word<true>(self, detail::locate_word(self, link.sent, link.peer), round + 1, true);
  }
  for (std::uint32_t i = Block::index(); i < work.link_count; i += Block::size()) {
    const HaloLink link = work.links[i];
    Spin spin(self, link.peer);
    while (!test(self, link.arrived, Compare::greater, round) && spin.again()) continue;
  }
  Block::sync();
  if (Block::index() != 0) return;
  detail::drain(self);
  *work.rounds = round + 1;
}

}  // namespace lockstep::symmetric
