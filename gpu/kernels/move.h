// The bulk loops: threads share out the packs of one move from some sources to some destinations.
#pragma once

#include "kernels/limits.h"
#include "kernels/program.h"
#include "lockstep/kernels/mean.h"
#include "lockstep/kernels/ragged.h"
#include "lockstep/kernels/reduce.h"

namespace lockstep::kernels {

static_assert(max_step_sources <= max_combined_sources);

struct Move {
  const Endpoint* sources;  // In shared memory, with the destinations after them.
  int source_count;
  int destination_count;
  std::uint64_t bytes;  // In the element type.
  bool finishes;
};

// This thread takes packs first, first + stride, and so on.
struct Share {
  std::uint64_t first;
  std::uint64_t stride;
};

// Cuts a move into packs. If all operands are misaligned alike, a short first pack aligns the rest.
class PackWalk {
 public:
  struct Span {
    std::uint64_t offset;
    std::uint32_t bytes;
    bool whole;  // 16 bytes, and aligned in every operand.
  };

  LOCKSTEP_DEVICE explicit PackWalk(const Move& move) : bytes_(move.bytes) {
    const std::uint32_t common = misalignment(move.sources[0].address);
    for (int i = 1; i < move.source_count + move.destination_count; ++i) {
      aligned_ = aligned_ && misalignment(move.sources[i].address) == common;
    }
    skew_ = aligned_ ? common : 0;
  }

  LOCKSTEP_DEVICE std::uint64_t packs() const { return (skew_ + bytes_ + pack_bytes - 1) / pack_bytes; }

  LOCKSTEP_DEVICE std::uint64_t leading_whole_packs() const {
    return aligned_ && skew_ == 0 ? bytes_ / pack_bytes : 0;
  }

  LOCKSTEP_DEVICE Span span(std::uint64_t pack) const {
    const std::uint64_t begin = pack == 0 ? 0 : pack * pack_bytes - skew_;
    const std::uint64_t end = (pack + 1) * pack_bytes - skew_;
    const auto bytes = static_cast<std::uint32_t>((end < bytes_ ? end : bytes_) - begin);
    return {begin, bytes, aligned_ && bytes == pack_bytes};
  }

 private:
  std::uint64_t bytes_;
  std::uint32_t skew_;
  bool aligned_ = true;
};

LOCKSTEP_DEVICE Pack load_span(const std::byte* base, const PackWalk::Span& span) {
  if (span.whole) return load(reinterpret_cast<const Pack*>(base + span.offset));
  return load_ragged(base + span.offset, span.bytes);
}

LOCKSTEP_DEVICE void store_span(std::byte* base, const PackWalk::Span& span, const Pack& pack) {
  if (span.whole) {
    store(reinterpret_cast<Pack*>(base + span.offset), pack);
  } else {
    store_ragged(base + span.offset, pack, span.bytes);
  }
}

// One source, bit for bit, with several loads in flight for each thread.
LOCKSTEP_DEVICE void copy_packs(const Move& move, const Share& share) {
  constexpr int unroll = 4;
  const PackWalk walk(move);
  const std::byte* source = move.sources[0].address;
  const Endpoint* destinations = move.sources + 1;
  if (move.destination_count == 1 && destinations[0].address == source) return;
  for (std::uint64_t pack = share.first; pack < walk.packs();) {
    const std::uint64_t last = pack + (unroll - 1) * share.stride;
    const PackWalk::Span span = walk.span(pack);
    if (span.whole && last < walk.packs() && walk.span(last).whole) {
      Pack values[unroll];
      LOCKSTEP_UNROLL
      for (int i = 0; i < unroll; ++i) {
        values[i] = load(reinterpret_cast<const Pack*>(source + span.offset) + i * share.stride);
      }
      for (int d = 0; d < move.destination_count; ++d) {
        if (destinations[d].address == source) continue;
        auto* target = reinterpret_cast<Pack*>(destinations[d].address + span.offset);
        LOCKSTEP_UNROLL
        for (int i = 0; i < unroll; ++i) store(target + i * share.stride, values[i]);
      }
      pack = last + share.stride;
    } else {
      const Pack value = load_span(source, span);
      for (int d = 0; d < move.destination_count; ++d) {
        if (destinations[d].address != source) store_span(destinations[d].address, span, value);
      }
      pack += share.stride;
    }
  }
}

// Wide operands are the library's own, so they are aligned and padded to whole packs.
template <class Element>
struct WidePacks {
  Pack pack[Element::wide_packs];
};

template <class Element>
LOCKSTEP_DEVICE Wide<Element> load_wide(const std::byte* base, std::uint64_t offset) {
  const auto* source = reinterpret_cast<const Pack*>(base + offset * Element::wide_packs);
  WidePacks<Element> packs;
  LOCKSTEP_UNROLL
  for (int i = 0; i < Element::wide_packs; ++i) packs.pack[i] = load(source + i);
  return bit_cast<Wide<Element>>(packs);
}

template <class Element>
LOCKSTEP_DEVICE void store_wide(std::byte* base, std::uint64_t offset, const Wide<Element>& wide) {
  auto* target = reinterpret_cast<Pack*>(base + offset * Element::wide_packs);
  const auto packs = bit_cast<WidePacks<Element>>(wide);
  LOCKSTEP_UNROLL
  for (int i = 0; i < Element::wide_packs; ++i) store(target + i, packs.pack[i]);
}

// `mixed` says whether operands may be wide, here and below.
template <class Sums, bool mixed>
LOCKSTEP_DEVICE void average_packs(const Move& move, const Share& share, const Reduction& reduction) {
  const PackWalk walk(move);
  for (std::uint64_t pack = share.first; pack < walk.packs(); pack += share.stride) {
    const PackWalk::Span span = walk.span(pack);
    Wide<Sums> sums{};
    LOCKSTEP_ROLLED
    for (int i = 0; i < move.source_count; ++i) {
      const Endpoint& term = move.sources[i];
      Sums::add(sums, mixed && term.wide ? load_wide<Sums>(term.address, span.offset)
                                         : Sums::widen(load_span(term.address, span), reduction));
    }
    if (move.finishes) sums = Sums::divide(sums, reduction);
    const Pack elements = Sums::narrow(sums, reduction);
    LOCKSTEP_ROLLED
    for (int i = 0; i < move.destination_count; ++i) {
      const Endpoint& target = move.sources[move.source_count + i];
      if (mixed && target.wide) {
        store_wide(target.address, span.offset, sums);
      } else {
        store_span(target.address, span, elements);
      }
    }
  }
}

// The usual reduction, with its addresses in registers and fan x unroll loads in flight. It takes whole packs
// from `pack` on, and returns the first that it leaves.
template <class Element, int fan, int unroll>
LOCKSTEP_DEVICE std::uint64_t add_packs(const Move& move, std::uint64_t pack, std::uint64_t stride,
                                        std::uint64_t end, const Reduction& reduction) {
  constexpr Reduction sum{.combine = Combine::add};
  const Pack* sources[fan];
  LOCKSTEP_UNROLL
  for (int i = 0; i < fan; ++i) sources[i] = reinterpret_cast<const Pack*>(move.sources[i].address);
  for (; pack + (unroll - 1) * stride < end; pack += unroll * stride) {
    Pack raw[unroll][fan];
    LOCKSTEP_UNROLL
    for (int u = 0; u < unroll; ++u) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < fan; ++i) raw[u][i] = load(sources[i] + pack + u * stride);
    }
    LOCKSTEP_UNROLL
    for (int u = 0; u < unroll; ++u) {
      const Wide<Element> total =
          combine_subtree<Element, 0, fan>(fan, sum, [&](int i) { return Element::widen(raw[u][i]); });
      raw[u][0] = Element::narrow(move.finishes ? finish(total, reduction) : total);
    }
    for (int d = 0; d < move.destination_count; ++d) {
      Pack* const target = reinterpret_cast<Pack*>(move.sources[fan + d].address) + pack;
      LOCKSTEP_UNROLL
      for (int u = 0; u < unroll; ++u) store(target + u * stride, raw[u][0]);
    }
  }
  return pack;
}

// Sums and averages of f32, f16 and bf16 from 2, 4 or 8 sources are most of what training reduces.
template <class Element>
LOCKSTEP_DEVICE std::uint64_t add_usual_packs(const Move& move, const Share& share, const PackWalk& walk,
                                              const Reduction& reduction) {
  if constexpr (!Element::has_bit_operators && (Element::bytes == 2 || Element::bytes == 4)) {
    bool is_usual = reduction.combine == Combine::add && !reduction.scales;
    const int operands = Element::wide_packs > 1 ? move.source_count + move.destination_count : 0;
    for (int i = 0; i < operands; ++i) is_usual = is_usual && !move.sources[i].wide;
    const std::uint64_t end = is_usual ? walk.leading_whole_packs() : 0;
    if (move.source_count == 2)
      return add_packs<Element, 2, 4>(move, share.first, share.stride, end, reduction);
    if (move.source_count == 4)
      return add_packs<Element, 4, 2>(move, share.first, share.stride, end, reduction);
    if (move.source_count == 8)
      return add_packs<Element, 8, 1>(move, share.first, share.stride, end, reduction);
  }
  return share.first;
}

template <class Element, bool mixed>
LOCKSTEP_DEVICE void reduce_packs(const Move& move, const Share& share, const Reduction& reduction) {
  if constexpr (Element::has_bit_operators) {
    if (reduction.is_mean) return average_packs<Mean<Element::bytes>, mixed>(move, share, reduction);
  }
  constexpr int fan =
      Element::wide_packs == 4 ? 4 : 8;  // Eight fp8 packs and their sums exceed the registers.
  const auto is_wide = [](const Endpoint& endpoint) {
    return mixed && Element::wide_packs > 1 && endpoint.wide;
  };
  const PackWalk walk(move);
  for (std::uint64_t pack = add_usual_packs<Element>(move, share, walk, reduction); pack < walk.packs();
       pack += share.stride) {
    const PackWalk::Span span = walk.span(pack);
    const auto fetch = [&](int first, int count, Pack* raw) {
      const auto fetch_each = [&](const PackWalk::Span& known) {
        LOCKSTEP_UNROLL
        for (int i = 0; i < fan; ++i) {
          raw[i] = {};
          if (i < count && !is_wide(move.sources[first + i]))
            raw[i] = load_span(move.sources[first + i].address, known);
        }
      };
      // Two copies of the loop, so that no call stands between the loads of the usual one.
      span.whole ? fetch_each({span.offset, pack_bytes, true}) : fetch_each({span.offset, span.bytes, false});
    };
    const auto widen = [&](int index, const Pack& raw) {
      const Endpoint& source = move.sources[index];
      if (is_wide(source)) return load_wide<Element>(source.address, span.offset);
      const Wide<Element> wide = Element::widen(raw);
      return reduction.scales && source.is_input ? scale(wide, source.scalar_bits) : wide;
    };
    Wide<Element> result = combine_sources<Element, Pack, fan>(move.source_count, reduction, fetch, widen);
    if (move.finishes) result = finish(result, reduction);
    const Pack narrow = Element::narrow(result);
    for (int d = 0; d < move.destination_count; ++d) {
      const Endpoint& destination = move.sources[move.source_count + d];
      if (is_wide(destination)) {
        store_wide(destination.address, span.offset, result);
      } else {
        store_span(destination.address, span, narrow);
      }
    }
  }
}

}  // namespace lockstep::kernels
