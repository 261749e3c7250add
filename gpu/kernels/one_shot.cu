// One-shot all-reduce. Each rank writes its input to every rank as packets, and reduces what arrives. A
// packet is 64 bits, which arrive whole: 32 of data and an epoch. So there are no fences, and one trip across
// the link.
//
// Every position counts its own uses, so a stale packet is always one or two epochs old, however the count
// wraps. Two buffers are enough: to get two uses ahead, a peer needs the packet that this rank sends after
// reading.
#include "kernels/group_member.h"
#include "kernels/packets.h"
#include "kernels/program.h"
#include "lockstep/kernels/mean.h"
#include "lockstep/kernels/ragged.h"
#include "lockstep/kernels/reduce.h"
#include "lockstep/kernels/semaphore.h"

namespace lockstep::kernels {

class PacketExchange {
 public:
  LOCKSTEP_DEVICE explicit PacketExchange(const Arguments& arguments)
      : arguments_(arguments),
        rank_(block_rank(arguments)),
        positions_(arguments.packet_bytes /
                   (position_bytes_per_rank * arguments.ranks + position_count_bytes)),
        scope_(arguments.local_rank_count == arguments.ranks ? Scope::device : Scope::system),
        inbox_(reinterpret_cast<Pair*>(arguments.memory[rank_].packets)),
        failed_(has_given_up(arguments, rank_)) {}

  LOCKSTEP_DEVICE int rank() const { return rank_; }
  LOCKSTEP_DEVICE std::uint32_t positions() const { return positions_; }
  LOCKSTEP_DEVICE bool failed() const { return failed_; }

  LOCKSTEP_DEVICE void send(std::uint32_t position, const Pack& pack) {
    position_ = position;
    epoch_ = count_one(
        reinterpret_cast<std::uint32_t*>(inbox_ + std::size_t{4} * arguments_.ranks * positions_) + position);
    const std::uint64_t flag = std::uint64_t{epoch_} << 32;
    for (int step = 1; step <= arguments_.ranks && !failed_; ++step) {
      const int peer = rank_ + step < arguments_.ranks ? rank_ + step : rank_ + step - arguments_.ranks;
      Pair* target = reinterpret_cast<Pair*>(arguments_.memory[peer].packets) + slot(rank_);
      store_relaxed(target, {flag | pack.word[0], flag | pack.word[1]}, scope_);
      store_relaxed(target + positions_, {flag | pack.word[2], flag | pack.word[3]}, scope_);
    }
  }

  template <class Element>
  LOCKSTEP_DEVICE Wide<Element> receive_all() {
    constexpr int fan = 4;
    const auto fetch = [&](int first, int count, Packets* raw) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < fan; ++i) raw[i] = i < count ? poll(first + i) : Packets{};
    };
    const auto widen = [&](int peer, const Packets& raw) { return Element::widen(await(peer, raw)); };
    const Reduction& reduction = arguments_.reduction;
    return finish(combine_sources<Element, Packets, fan>(arguments_.ranks, reduction, fetch, widen),
                  reduction);
  }

  LOCKSTEP_DEVICE Pack receive(int peer) { return await(peer, poll(peer)); }

 private:
  struct Packets {
    Pair first, second;
  };

  LOCKSTEP_DEVICE std::size_t slot(int sender) const {
    return (std::size_t{epoch_ % 2} * arguments_.ranks + sender) * 2 * positions_ + position_;
  }

  LOCKSTEP_DEVICE Packets poll(int peer) const {
    return {load_relaxed(inbox_ + slot(peer), scope_),
            load_relaxed(inbox_ + slot(peer) + positions_, scope_)};
  }

  LOCKSTEP_DEVICE bool is_fresh(const Pair& pair) const {
    return pair.low >> 32 == epoch_ && pair.high >> 32 == epoch_;
  }

  LOCKSTEP_DEVICE Pack await(int peer, Packets packets) {
    Spin spin(arguments_, rank_, peer);
    while (!failed_ && !(is_fresh(packets.first) && is_fresh(packets.second))) {
      failed_ = !spin.again();
      packets = poll(peer);
    }
    return {{static_cast<std::uint32_t>(packets.first.low), static_cast<std::uint32_t>(packets.first.high),
             static_cast<std::uint32_t>(packets.second.low),
             static_cast<std::uint32_t>(packets.second.high)}};
  }

  const Arguments& arguments_;
  int rank_;
  std::uint32_t positions_;
  Scope scope_;
  Pair* inbox_;
  std::uint32_t position_ = 0;
  std::uint32_t epoch_ = 0;
  bool failed_;
};

template <class To, class From>
LOCKSTEP_DEVICE Wide<To> first_four(const Wide<From>& from) {
  return {{from.value[0], from.value[1], from.value[2], from.value[3]}};
}

// Products with premul_sum's scalar must not be rounded to a narrow type, so they travel as four f32.
template <class Element>
LOCKSTEP_DEVICE Pack reduce_unit(PacketExchange& exchange, std::uint32_t position, Pack pack,
                                 const Arguments& arguments) {
  if (arguments.reduction.scales) {
    const std::uint64_t scalar = load_scalar(input_of(arguments, exchange.rank()), Element::bytes);
    const Wide<Element> products = scale(Element::widen(pack), scalar);
    if constexpr (Element::wide_packs > 1) {
      exchange.send(position, F32::narrow(first_four<F32>(products)));
      return Element::narrow(first_four<Element>(exchange.receive_all<F32>()));
    } else {
      pack = Element::narrow(products);
    }
  }
  exchange.send(position, pack);
  if constexpr (Element::has_bit_operators) {
    if (arguments.reduction.is_mean)
      return Mean<Element::bytes>::of(arguments.reduction, [&](int peer) { return exchange.receive(peer); });
  }
  return Element::narrow(exchange.receive_all<Element>());
}

template <class Element>
LOCKSTEP_DEVICE void one_shot(const Arguments& arguments) {
  PacketExchange exchange(arguments);
  const Extent& input = input_of(arguments, exchange.rank());
  std::byte* output = output_of(arguments, exchange.rank()).address;
  const std::uint64_t total = input.count * Element::bytes;
  const std::uint32_t unit = arguments.reduction.scales ? pack_bytes / Element::wide_packs : pack_bytes;
  for (std::uint32_t position = block_slice(arguments) * thread_count() + thread_index();
       position < exchange.positions(); position += arguments.slices * thread_count()) {
    if (std::uint64_t{position} * unit >= total) return;
    for (std::uint64_t offset = std::uint64_t{position} * unit; offset < total;
         offset += std::uint64_t{exchange.positions()} * unit) {
      const auto bytes = static_cast<std::uint32_t>(overlap(offset, unit, total));
      const Pack result =
          reduce_unit<Element>(exchange, position, load_ragged(input.address + offset, bytes), arguments);
      if (exchange.failed()) return;
      store_ragged(output + offset, result, bytes);
    }
  }
}

LOCKSTEP_COLLECTIVE_KERNELS(one_shot)

}  // namespace lockstep::kernels
