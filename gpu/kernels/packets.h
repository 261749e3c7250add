// Moves whose messages are packets. A packet is 64 bits, which arrive whole: 32 of data and a flag. So they
// need no fence, and take one trip across the link. A pack travels as two pairs of them, in two rows of its
// slot. Both ends always pass a whole tile, so nothing is still under way once a receiver has left its call.
#pragma once

#include "kernels/task.h"
#include "lockstep/kernels/semaphore.h"

namespace lockstep::kernels {

struct Packets {
  LOCKSTEP_DEVICE Pack data() const {
    return {{first.word[0], first.word[2], second.word[0], second.word[2]}};
  }
  LOCKSTEP_DEVICE bool are_fresh(std::uint32_t flag) const {
    return ((first.word[1] ^ flag) | (first.word[3] ^ flag) | (second.word[1] ^ flag) |
            (second.word[3] ^ flag)) == 0;
  }

  Pack first, second;
};

LOCKSTEP_DEVICE std::uint32_t flag_of(const Endpoint& slot) {
  return static_cast<std::uint32_t>(slot.scalar_bits);
}

LOCKSTEP_DEVICE Packets pair_up(const Pack& pack, std::uint32_t flag) {
  return {{{pack.word[0], flag, pack.word[1], flag}}, {{pack.word[2], flag, pack.word[3], flag}}};
}

LOCKSTEP_DEVICE std::uint32_t row_bytes(const Arguments& arguments) {
  return static_cast<std::uint32_t>(arguments.tiling.tile_length) * arguments.element_bytes;
}

LOCKSTEP_DEVICE Packets poll_packets(const std::byte* address, std::uint32_t row) {
  return {load_pair(address), load_pair(address + row)};
}

LOCKSTEP_DEVICE void send_packets(const Endpoint& slot, std::uint32_t offset, std::uint32_t row,
                                  const Pack& pack) {
  const Packets packets = pair_up(pack, flag_of(slot));
  std::byte* const address = slot.address + offset;
  store_pair(address, packets.first);
  store_pair(address + row, packets.second);
}

// False if the rank has to give up.
LOCKSTEP_DEVICE_CALL bool await_packets(const Arguments& arguments, int rank, const Endpoint& slot,
                                        std::uint32_t offset) {
  Spin spin(arguments, rank, static_cast<int>(slot.scalar_bits >> 32));
  const std::byte* const address = slot.address + offset;
  const std::uint32_t flag = flag_of(slot), row = row_bytes(arguments);
  while (!poll_packets(address, row).are_fresh(flag)) {
    if (!spin.again()) return false;
  }
  return true;
}

// The counterpart of MemoryAccess. Operands in memory end where the move does, and read as 0 from there on.
class PacketAccess {
 public:
  static constexpr int most_fan = 4;
  struct Place {
    std::uint32_t offset;
    std::uint32_t bytes;  // In memory.
  };

  LOCKSTEP_DEVICE PacketAccess(const Arguments& arguments, int rank, std::uint32_t tile_bytes)
      : arguments_(arguments),
        rank_(rank),
        row_bytes_(row_bytes(arguments)),
        packs_((tile_bytes + pack_bytes - 1) / pack_bytes) {}
  LOCKSTEP_DEVICE PacketAccess(const Arguments& arguments, const Task& task)
      : PacketAccess(arguments, task.rank, task.endpoints()[task.packets].length * arguments.element_bytes) {}

  LOCKSTEP_DEVICE std::uint32_t packs() const { return packs_; }
  LOCKSTEP_DEVICE bool has_failed() const { return failed_; }
  LOCKSTEP_DEVICE void set_bytes(std::uint64_t bytes) { bytes_ = static_cast<std::uint32_t>(bytes); }

  LOCKSTEP_DEVICE Place place(std::uint64_t pack) const {
    const std::uint32_t offset = static_cast<std::uint32_t>(pack) * pack_bytes;
    return {offset, offset + pack_bytes <= bytes_ ? pack_bytes : offset < bytes_ ? bytes_ - offset : 0};
  }

  LOCKSTEP_DEVICE Pack get(const Endpoint& source, const Place& place) {
    if (source.medium == Medium::packets) return receive(source, place.offset);
    const std::byte* address = source.address + place.offset;
    if (is_whole(address, place)) return load(reinterpret_cast<const Pack*>(address));
    return place.bytes > 0 ? load_ragged(address, place.bytes) : Pack{};
  }

  LOCKSTEP_DEVICE void put(const Endpoint& target, const Place& place, const Pack& pack) const {
    if (target.medium == Medium::packets) return send_packets(target, place.offset, row_bytes_, pack);
    std::byte* address = target.address + place.offset;
    if (is_whole(address, place)) return store(reinterpret_cast<Pack*>(address), pack);
    if (place.bytes > 0) store_ragged(address, pack, place.bytes);
  }

  template <class Element>
  LOCKSTEP_DEVICE Wide<Element> get_wide(const Endpoint& source, const Place& place) {
    if (source.medium != Medium::packets)
      return place.bytes > 0 ? load_wide<Element>(source.address, place.offset) : Wide<Element>{};
    WidePacks<Element> packs;
    LOCKSTEP_UNROLL
    for (int i = 0; i < Element::wide_packs; ++i)
      packs.pack[i] = receive(source, place.offset + 2 * i * row_bytes_);
    return bit_cast<Wide<Element>>(packs);
  }

  template <class Element>
  LOCKSTEP_DEVICE void put_wide(const Endpoint& target, const Place& place, const Wide<Element>& wide) const {
    if (target.medium != Medium::packets)
      return place.bytes > 0 ? store_wide(target.address, place.offset, wide) : void();
    const auto packs = bit_cast<WidePacks<Element>>(wide);
    LOCKSTEP_UNROLL
    for (int i = 0; i < Element::wide_packs; ++i)
      send_packets(target, place.offset + 2 * i * row_bytes_, row_bytes_, packs.pack[i]);
  }

  template <int fan, class IsWide>
  LOCKSTEP_DEVICE void gather(const Endpoint* sources, int count, const Place& place, Pack* raw,
                              const IsWide& is_wide) {
    const auto is_polled = [&](int i) {
      return i < count && !is_wide(sources[i]) && sources[i].medium == Medium::packets;
    };
    Packets polled[fan] = {};
    LOCKSTEP_UNROLL
    for (int i = 0; i < fan; ++i) {
      if (is_polled(i)) polled[i] = poll_packets(sources[i].address + place.offset, row_bytes_);
    }
    LOCKSTEP_UNROLL
    for (int i = 0; i < fan; ++i) {
      raw[i] = polled[i].data();
      const bool has_come = is_polled(i) && polled[i].are_fresh(flag_of(sources[i]));
      if (i < count && !is_wide(sources[i]) && !has_come) raw[i] = get(sources[i], place);
    }
  }

 private:
  LOCKSTEP_DEVICE static bool is_whole(const std::byte* address, const Place& place) {
    return place.bytes == pack_bytes && misalignment(address) == 0;
  }

  LOCKSTEP_DEVICE Pack receive(const Endpoint& slot, std::uint32_t offset) {
    for (;;) {
      const Packets packets = poll_packets(slot.address + offset, row_bytes_);
      if (packets.are_fresh(flag_of(slot)) || failed_) return packets.data();
      failed_ = !await_packets(arguments_, rank_, slot, offset);
    }
  }

  const Arguments& arguments_;
  int rank_;
  std::uint32_t row_bytes_;
  std::uint32_t packs_;
  std::uint32_t bytes_ = 0;
  bool failed_ = false;
};

// The threads share out the packs of all the task's moves. False, here and below, if the rank has to give up.
LOCKSTEP_DEVICE_CALL bool copy_packets(const Arguments& arguments, std::uint32_t task_place) {
  const Task& task = task_at(task_place);
  PacketAccess access(arguments, task);
  const std::uint32_t packs = access.packs();
  LOCKSTEP_ROLLED
  for (std::uint32_t item = thread_index(); item < task.moves * packs; item += thread_count()) {
    const Move move = move_of(task, item / packs, arguments.element_bytes);
    access.set_bytes(move.bytes);
    const PacketAccess::Place place = access.place(item % packs);
    const Pack pack = access.get(move.sources[0], place);
    if (access.has_failed()) return false;
    LOCKSTEP_ROLLED
    for (int i = 1; i <= move.destination_count; ++i) {
      const Endpoint& target = move.sources[i];
      if (target.medium == Medium::packets || target.address != move.sources[0].address)
        access.put(target, place, pack);
    }
  }
  return true;
}

template <class Element>
LOCKSTEP_DEVICE_CALL bool reduce_any_packets(const Arguments& arguments, std::uint32_t task_place) {
  const Task& task = task_at(task_place);
  PacketAccess access(arguments, task);
  for (std::uint32_t number = 0; number < task.moves && !access.has_failed(); ++number) {
    const Move move = move_of(task, number, Element::bytes);
    access.set_bytes(move.bytes);
    reduce_each_pack<Element, true>(move, {thread_index(), thread_count()}, arguments.reduction, access);
  }
  return !access.has_failed();
}

// The rest is for plain tasks, and has several loads in flight.
LOCKSTEP_DEVICE void put_whole(const Endpoint& target, std::uint32_t offset, std::uint32_t row,
                               const Pack& pack) {
  target.medium == Medium::packets ? send_packets(target, offset, row, pack)
                                   : store(reinterpret_cast<Pack*>(target.address + offset), pack);
}

// Copies `count` packs, `stride` bytes apart.
template <int count>
LOCKSTEP_DEVICE bool copy_some_packets(const Arguments& arguments, const Task& task, const Endpoint* source,
                                       std::uint32_t offset, std::uint32_t stride, std::uint32_t row) {
  Pack packs[count];
  const std::byte* const first = source->address + offset;
  if (source->medium != Medium::packets) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < count; ++i) packs[i] = load(reinterpret_cast<const Pack*>(first + i * stride));
  } else {
    Packets polled[count];
    LOCKSTEP_UNROLL
    for (int i = 0; i < count; ++i) polled[i] = poll_packets(first + i * stride, row);
    LOCKSTEP_UNROLL
    for (int i = 0; i < count; ++i) {
      while (!polled[i].are_fresh(flag_of(*source))) {
        if (!await_packets(arguments, task.rank, *source, offset + i * stride)) return false;
        LOCKSTEP_UNROLL
        for (int late = i; late < count; ++late) polled[late] = poll_packets(first + late * stride, row);
      }
      packs[i] = polled[i].data();
    }
  }
  const Endpoint* const last = source + task.destinations;
  LOCKSTEP_ROLLED
  for (const Endpoint* listed = source + 1; listed <= last; ++listed) {
    const Endpoint target{
        .address = listed->address, .scalar_bits = listed->scalar_bits, .medium = listed->medium};
    if (target.medium != Medium::packets && target.address + offset == first) continue;
    LOCKSTEP_UNROLL
    for (int i = 0; i < count; ++i) put_whole(target, offset + i * stride, row, packs[i]);
  }
  return true;
}

LOCKSTEP_DEVICE_CALL bool copy_whole_packets(const Arguments& arguments, std::uint32_t task_place) {
  constexpr int unroll = 4;
  const Task& task = task_at(task_place);
  const std::uint32_t row = row_bytes(arguments), bytes = task.endpoints()->length * arguments.element_bytes;
  bool is_going = true;
  side_by_side(task.moves, thread_index(), thread_count(), [&](std::uint32_t move, const Share& share) {
    const Endpoint* const source = task.endpoints() + move * (1 + task.destinations);
    const std::uint32_t stride = share.stride * pack_bytes;
    std::uint32_t offset = static_cast<std::uint32_t>(share.first) * pack_bytes;
    LOCKSTEP_ROLLED
    for (; is_going && offset + (unroll - 1) * stride < bytes; offset += unroll * stride)
      is_going = copy_some_packets<unroll>(arguments, task, source, offset, stride, row);
    LOCKSTEP_ROLLED
    for (; is_going && offset < bytes; offset += stride)
      is_going = copy_some_packets<1>(arguments, task, source, offset, stride, row);
  });
  return is_going;
}

template <class Element, int fan>
LOCKSTEP_DEVICE_CALL bool add_packets(const Arguments& arguments, std::uint32_t task_place) {
  const Task& task = task_at(task_place);
  const Endpoint* const sources = task.endpoints();
  const std::uint32_t row = row_bytes(arguments), bytes = sources->length * Element::bytes;
  for (std::uint32_t offset = thread_index() * pack_bytes; offset < bytes;) {
    Packets polled[fan];
    LOCKSTEP_UNROLL
    for (int i = 0; i < fan; ++i) {
      const std::byte* address = sources[i].address + offset;
      polled[i] = sources[i].medium == Medium::packets
                      ? poll_packets(address, row)
                      : pair_up(load(reinterpret_cast<const Pack*>(address)), 0);
    }
    Pack terms[fan];
    int late = fan;
    LOCKSTEP_UNROLL
    for (int i = 0; i < fan; ++i) {
      terms[i] = polled[i].data();
      if (!polled[i].are_fresh(flag_of(sources[i]))) late = i;
    }
    if (late < fan) {
      if (!await_packets(arguments, task.rank, sources[late], offset)) return false;
      continue;
    }
    const Pack sum = sum_of<Element, fan>(terms, task.finishes, arguments.reduction);
    LOCKSTEP_ROLLED
    for (int i = fan; i < fan + task.destinations; ++i) put_whole(sources[i], offset, row, sum);
    offset += thread_count() * pack_bytes;
  }
  return true;
}

template <class Element>
LOCKSTEP_DEVICE bool reduce_packets(const Arguments& arguments, std::uint32_t task_place) {
  if constexpr (is_usual_type<Element>) {
    const Task& task = task_at(task_place);
    const int fan = task.kind == Task::plain_sum ? task.sources : 0;
    if (fan == 8) return add_packets<Element, 8>(arguments, task_place);
    if (fan == 4) return add_packets<Element, 4>(arguments, task_place);
    if (fan == 2) return add_packets<Element, 2>(arguments, task_place);
  }
  return reduce_any_packets<Element>(arguments, task_place);
}

}  // namespace lockstep::kernels
