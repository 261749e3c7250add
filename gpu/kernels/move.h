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
  std::uint32_t stride;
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

  // The packs before this one are whole, but for the first if there is a skew.
  LOCKSTEP_DEVICE std::uint64_t end_of_whole_packs() const {
    return aligned_ ? (skew_ + bytes_) / pack_bytes : 0;
  }
  LOCKSTEP_DEVICE std::uint32_t skew() const { return skew_; }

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

// The switch's memory is the library's own, so it is aligned and padded to whole packs.
LOCKSTEP_DEVICE void store_span(const Endpoint& target, const PackWalk::Span& span, const Pack& pack) {
  if (target.medium == Medium::multicast) {
    multicast(reinterpret_cast<Pack*>(target.address + span.offset), pack);
  } else if (span.whole) {
    store(reinterpret_cast<Pack*>(target.address + span.offset), pack);
  } else {
    store_ragged(target.address + span.offset, pack, span.bytes);
  }
}

// The loads that a thread has in flight in the bulk loops.
inline constexpr int loads_in_flight = 8;

// Stores the first `count` of some packs, each `stride` packs after the one before.
template <bool may_multicast, int most>
LOCKSTEP_DEVICE void store_packs(const Endpoint& target, std::uint64_t offset, std::uint64_t stride,
                                 const Pack (&packs)[most], int count) {
  Pack* const first = reinterpret_cast<Pack*>(target.address + offset);
  if (may_multicast && target.medium == Medium::multicast) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < most; ++i) {
      if (i < count) multicast(first + i * stride, packs[i]);
    }
    return;
  }
  LOCKSTEP_UNROLL
  for (int i = 0; i < most; ++i) {
    if (i < count) store(first + i * stride, packs[i]);
  }
}

// Calls `take(pack, count)` for this thread's packs before `end`, `most` at a time, and returns its next. In
// all calls but the last, the count is a constant.
template <int most, class Take>
LOCKSTEP_DEVICE std::uint64_t in_batches(std::uint64_t pack, std::uint64_t stride, std::uint64_t end,
                                         const Take& take) {
  for (; pack + (most - 1) * stride < end; pack += most * stride) take(pack, most);
  if (most == 1 || pack >= end) return pack;
  const std::uint32_t left =
      static_cast<std::uint32_t>(end - pack - 1) / static_cast<std::uint32_t>(stride) + 1;
  take(pack, static_cast<int>(left));
  return pack + left * stride;
}

// One source, bit for bit.
LOCKSTEP_DEVICE void copy_packs(const Move& move, const Share& share) {
  const PackWalk walk(move);
  const std::byte* source = move.sources[0].address;
  const Endpoint* destinations = move.sources + 1;
  if (move.destination_count == 1 && destinations[0].address == source) return;
  const auto copy_one = [&](std::uint64_t pack) {
    const PackWalk::Span span = walk.span(pack);
    const Pack value = load_span(source, span);
    LOCKSTEP_ROLLED
    for (int d = 0; d < move.destination_count; ++d) {
      if (destinations[d].address != source) store_span(destinations[d], span, value);
    }
  };
  const auto copy_whole = [&](std::uint64_t pack, int count) {
    const std::uint64_t offset = pack * pack_bytes - walk.skew();
    Pack values[loads_in_flight] = {};
    LOCKSTEP_UNROLL
    for (int i = 0; i < loads_in_flight; ++i) {
      if (i < count)
        values[i] = load(reinterpret_cast<const Pack*>(source + offset) + i * std::uint64_t{share.stride});
    }
    LOCKSTEP_ROLLED
    for (int d = 0; d < move.destination_count; ++d) {
      if (destinations[d].address != source)
        store_packs<true>(destinations[d], offset, share.stride, values, count);
    }
  };
  std::uint64_t pack = share.first;
  if (pack == 0 && walk.skew() != 0 && move.bytes > 0) {
    copy_one(0);
    pack = share.stride;
  }
  pack = in_batches<loads_in_flight>(pack, share.stride, walk.end_of_whole_packs(), copy_whole);
  for (; pack < walk.packs(); pack += share.stride) copy_one(pack);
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

// How a reduction reaches its operands when none is packets. packets.h has the other way.
class MemoryAccess {
 public:
  using Place = PackWalk::Span;
  static constexpr int most_fan = 8;

  LOCKSTEP_DEVICE explicit MemoryAccess(const Move& move) : walk(move) {}

  LOCKSTEP_DEVICE std::uint64_t packs() const { return walk.packs(); }
  LOCKSTEP_DEVICE Place place(std::uint64_t pack) const { return walk.span(pack); }
  LOCKSTEP_DEVICE static bool has_failed() { return false; }

  LOCKSTEP_DEVICE static Pack get(const Endpoint& source, const Place& place) {
    return load_span(source.address, place);
  }
  LOCKSTEP_DEVICE static void put(const Endpoint& target, const Place& place, const Pack& pack) {
    store_span(target, place, pack);
  }
  template <class Element>
  LOCKSTEP_DEVICE static Wide<Element> get_wide(const Endpoint& source, const Place& place) {
    return load_wide<Element>(source.address, place.offset);
  }
  template <class Element>
  LOCKSTEP_DEVICE static void put_wide(const Endpoint& target, const Place& place,
                                       const Wide<Element>& wide) {
    store_wide(target.address, place.offset, wide);
  }

  // Gets those of `count` sources that `is_wide` does not pick out, all at once.
  template <int fan, class IsWide>
  LOCKSTEP_DEVICE static void gather(const Endpoint* sources, int count, const Place& place, Pack* raw,
                                     const IsWide& is_wide) {
    const auto get_each = [&](const Place& known) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < fan; ++i) {
        raw[i] = {};
        if (i < count && !is_wide(sources[i])) raw[i] = get(sources[i], known);
      }
    };
    // Two copies of the loop, so that no call stands between the loads of the usual one.
    place.whole ? get_each({place.offset, pack_bytes, true}) : get_each({place.offset, place.bytes, false});
  }

  PackWalk walk;
};

// `mixed` says whether operands may be wide, here and below.
template <class Element, bool mixed, class Access>
LOCKSTEP_DEVICE void put_results(const Move& move, const Access& access, const typename Access::Place& place,
                                 const Wide<Element>& wide, const Pack& narrow) {
  LOCKSTEP_ROLLED
  for (int i = 0; i < move.destination_count; ++i) {
    const Endpoint& target = move.sources[move.source_count + i];
    if (mixed && Element::wide_packs > 1 && target.wide) {
      access.put_wide(target, place, wide);
    } else {
      access.put(target, place, narrow);
    }
  }
}

template <class Sums, bool mixed, class Access>
LOCKSTEP_DEVICE void average_packs(const Move& move, const Share& share, const Reduction& reduction,
                                   Access& access) {
  for (std::uint64_t pack = share.first; pack < access.packs(); pack += share.stride) {
    const auto place = access.place(pack);
    Wide<Sums> sums{};
    LOCKSTEP_ROLLED
    for (int i = 0; i < move.source_count; ++i) {
      const Endpoint& term = move.sources[i];
      Sums::add(sums, mixed && term.wide ? access.template get_wide<Sums>(term, place)
                                         : Sums::widen(access.get(term, place), reduction));
    }
    if (access.has_failed()) return;
    if (move.finishes) sums = Sums::divide(sums, reduction);
    put_results<Sums, mixed>(move, access, place, sums, Sums::narrow(sums, reduction));
  }
}

// Any reduction, one pack at a time.
template <class Element, bool mixed, class Access>
LOCKSTEP_DEVICE void reduce_each_pack(const Move& move, const Share& share, const Reduction& reduction,
                                      Access& access) {
  if constexpr (Element::has_bit_operators) {
    if (reduction.is_mean) return average_packs<Mean<Element::bytes>, mixed>(move, share, reduction, access);
  }
  constexpr int fan = Element::wide_packs == 4
                          ? 4
                          : Access::most_fan;  // Eight fp8 packs and their sums exceed the registers.
  const auto is_wide = [](const Endpoint& endpoint) {
    return mixed && Element::wide_packs > 1 && endpoint.wide;
  };
  for (std::uint64_t pack = share.first; pack < access.packs(); pack += share.stride) {
    const auto place = access.place(pack);
    const auto fetch = [&](int first, int count, Pack* raw) {
      access.template gather<fan>(move.sources + first, count, place, raw, is_wide);
    };
    const auto widen = [&](int index, const Pack& raw) {
      const Endpoint& source = move.sources[index];
      if (is_wide(source)) return access.template get_wide<Element>(source, place);
      const Wide<Element> wide = Element::widen(raw);
      return reduction.scales && source.is_input ? scale(wide, source.scalar_bits) : wide;
    };
    Wide<Element> result = combine_sources<Element, Pack, fan>(move.source_count, reduction, fetch, widen);
    if (access.has_failed()) return;
    if (move.finishes) result = finish(result, reduction);
    put_results<Element, mixed>(move, access, place, result, Element::narrow(result));
  }
}

// Sums and averages of f32, f16 and bf16 are most of what training reduces.
template <class Element>
inline constexpr bool is_usual_type =
    !Element::has_bit_operators && (Element::bytes == 2 || Element::bytes == 4);

template <class Element, int fan>
LOCKSTEP_DEVICE Pack sum_of(const Pack* terms, bool finishes, const Reduction& reduction) {
  constexpr int leaves = fan + (fan == 3 ? 1 : 0);  // A power of two.
  const Wide<Element> total = combine_subtree<Element, 0, leaves>(
      fan, {.combine = Combine::add}, [&](int i) { return Element::widen(terms[i]); });
  return Element::narrow(finishes ? finish(total, reduction) : total);
}

// A usual sum, with its addresses in registers. It takes the whole packs before `end`, and returns the first
// that it leaves. `load_term` reads one.
template <class Element, int fan, bool mixed, class Load>
LOCKSTEP_DEVICE std::uint64_t add_packs(const Move& move, const Share& share, std::uint64_t end,
                                        const Reduction& reduction, const Load& load_term) {
  constexpr int unroll = (loads_in_flight + fan - 1) / fan;
  const Pack* sources[fan];
  LOCKSTEP_UNROLL
  for (int i = 0; i < fan; ++i) sources[i] = reinterpret_cast<const Pack*>(move.sources[i].address);
  return in_batches<unroll>(share.first, share.stride, end, [&](std::uint64_t pack, int count) {
    Pack raw[unroll][fan] = {};
    LOCKSTEP_UNROLL
    for (int u = 0; u < unroll; ++u) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < fan; ++i) {
        if (u < count) raw[u][i] = load_term(sources[i] + pack + u * std::uint64_t{share.stride});
      }
    }
    Pack sums[unroll] = {};
    LOCKSTEP_UNROLL
    for (int u = 0; u < unroll; ++u) {
      if (u < count) sums[u] = sum_of<Element, fan>(raw[u], move.finishes, reduction);
    }
    for (int d = 0; d < move.destination_count; ++d)
      store_packs<mixed>(move.sources[fan + d], pack * pack_bytes, share.stride, sums, count);
  });
}

// The one source is a multicast range, so each load gives the sum over all GPUs.
template <class Element>
LOCKSTEP_DEVICE void add_in_switch(const Move& move, const Share& share, const PackWalk& walk,
                                   const Reduction& reduction) {
  constexpr SwitchType type = std::is_same_v<Element, F32>   ? SwitchType::f32
                              : std::is_same_v<Element, F16> ? SwitchType::f16
                                                             : SwitchType::bf16;
  const auto load_sum = [](const Pack* address) { return switch_sum<type>(address); };
  std::uint64_t pack =
      add_packs<Element, 1, true>(move, share, walk.end_of_whole_packs(), reduction, load_sum);
  for (; pack < walk.packs(); pack += share.stride) {
    const Pack sum = load_sum(reinterpret_cast<const Pack*>(move.sources[0].address) + pack);
    const Pack result = sum_of<Element, 1>(&sum, move.finishes, reduction);
    LOCKSTEP_ROLLED
    for (int d = 1; d <= move.destination_count; ++d) store_span(move.sources[d], walk.span(pack), result);
  }
}

// `mixed` is for plans, whose source may also be the switch. A plain sum has no wide operand, and no scalar.
template <class Element, bool mixed>
LOCKSTEP_DEVICE void reduce_packs(const Move& move, Share share, const Reduction& reduction,
                                  bool is_plain_sum) {
  MemoryAccess access(move);
  if constexpr (is_usual_type<Element>) {
    if (mixed && move.sources[0].medium == Medium::multicast)
      return add_in_switch<Element>(move, share, access.walk, reduction);
    const std::uint64_t end = is_plain_sum && access.walk.skew() == 0 ? access.walk.end_of_whole_packs() : 0;
    const auto load_term = [](const Pack* address) { return load(address); };
    if (move.source_count == 2)
      share.first = add_packs<Element, 2, mixed>(move, share, end, reduction, load_term);
    if (move.source_count == 3)
      share.first = add_packs<Element, 3, mixed>(move, share, end, reduction, load_term);
    if (move.source_count == 4)
      share.first = add_packs<Element, 4, mixed>(move, share, end, reduction, load_term);
    if (move.source_count == 8)
      share.first = add_packs<Element, 8, mixed>(move, share, end, reduction, load_term);
  }
  reduce_each_pack<Element, mixed>(move, share, reduction, access);
}

}  // namespace lockstep::kernels
