#include "comm/buffer_offers.h"

#include <algorithm>
#include <utility>

#include "comm/comm_state.h"
#include "lockstep/gpu.h"
#include "lockstep/local_registration.h"
#include "trace/log.h"

namespace lockstep {

struct BufferOffers::Registered {
  SharedMemory own;
  std::map<std::pair<int, std::uint64_t>, SharedMemory> mapped;  // What was used with it, by rank and number.
};

// A rank has two, and writes the one of the round's parity. That changes when a round is accepted, so a rank
// writes an accepted offer again only after a later round, to which every reader of that offer has come.
struct BufferOffers::Offer {
  struct Place {
    std::uint64_t registration = 0;  // 0 for a buffer that the rank does not use.
    std::byte* address = nullptr;
    std::size_t offset = 0;
    std::array<char, SharedMemory::most_ticket_bytes + 1> ticket{};
  };

  std::uint64_t sizes_hash;
  std::array<Place, 2> places;         // By side.
  std::array<std::uint64_t, 4> ended;  // Registrations that the others should unmap. A call adds two at most.
};

struct BufferOffers::Round {
  std::uint64_t call : 41;
  std::uint64_t offers : 21;
  std::uint64_t is_over : 1;
  std::uint64_t parity : 1;
};

namespace {

constexpr std::size_t round_bytes = 64;
constexpr std::chrono::milliseconds patience_for_offers(2000);

std::span<const std::byte> buffer_on(const Operation& operation, int side) {
  return side == 0 ? operation.input : operation.output;
}

void warn_of_scratch(int rank, std::string_view cause) {
  log_at(LogLevel::warn, "a buffer that rank {} registered still goes through scratch: {}", rank, cause);
}

// Of all that decides how long each rank's buffers are.
std::uint64_t hash_of_sizes(const Call& call) {
  std::uint64_t hash = CallLog::mix(static_cast<std::uint64_t>(call.collective), size_of(call.type));
  hash = CallLog::mix(CallLog::mix(hash, call.count), call.root);
  for (const std::size_t count : call.counts) hash = CallLog::mix(hash, count);
  return hash;
}

}  // namespace

std::atomic<BufferOffers::Round>& BufferOffers::round() const {
  static_assert(std::atomic<Round>::is_always_lock_free);
  return *reinterpret_cast<std::atomic<Round>*>(board_.get());
}

BufferOffers::Offer& BufferOffers::offer_of(int rank, bool parity) const {
  return reinterpret_cast<Offer*>(board_.get() + round_bytes)[2 * rank + (parity ? 1 : 0)];
}

// A rank knows the number of its next call only if it launches by itself.
void BufferOffers::set_up(CommState& comm) {
  const LaunchSets& sets = comm.group->launch_sets;
  if (comm.on_host() || comm.is_one_launch_set() || !comm.routes.all_near) return;
  board_bytes_ = round_bytes + 2 * sizeof(Offer) * comm.ranks();
  file_name_ = comm.group->all_or_none([&]() -> std::string {
    if (comm.group->processes() == 1 || comm.group->self() != 0) return "";
    file_ = comm.runtime.platform.make_shared_file(board_bytes_, net::SharedFile::Use::sparse);
    return file_->name();
  })[0];
  if (sets.size() < comm.local_ranks().size()) return;
  for (int set = 0; set < std::ssize(sets); ++set) ranks_[sets[set][0]].launch_set = set;
}

std::shared_ptr<void> BufferOffers::add(CommState& comm, int rank, std::span<std::byte> memory,
                                        std::size_t least_bytes) {
  if (comm.on_host() || comm.is_one_launch_set() || memory.empty()) return nullptr;
  const auto decline = [&](std::string_view cause) {
    warn_of_scratch(rank, cause);
    return nullptr;
  };
  if (!comm.routes.all_near) return decline("not all ranks can map each other's memory");
  if (ranks_.empty()) return decline("its rank shares its launches with another");
  const Device& device = comm.devices[rank];
  const RelaxedCapture relaxed(*device.gpu());
  const PointerInfo info = device.gpu()->inspect(memory.data());
  if (!info.reaches_peers || info.device != device.index())
    return decline("it is not from cudaMalloc or cuMemAlloc on the rank's GPU");
  memory = memory.first(std::min(memory.size(), info.bytes_left));
  const bool is_alone = comm.group->processes() == 1;
  const auto registered = std::make_shared<Registered>(Registered{SharedMemory::borrow(device, memory)});
  if (!is_alone) registered->own.ticket();  // So that it is exported here, and not in a call.

  const std::lock_guard lock(mutex_);
  if (!board_ && is_alone) board_ = {new std::byte[board_bytes_](), [](const std::byte* it) { delete[] it; }};
  if (!board_) {
    if (!file_) file_ = comm.runtime.platform.open_shared_file(file_name_);
    if (!file_) return decline("rank 0 has left");
    board_ = file_->map(0, board_bytes_);
  }
  std::list<Listed>& listed = ranks_.at(rank).listed;
  listed.remove_if([](const Listed& it) { return it.registered.expired() && !it.is_mapped; });
  listed.push_front({registered, ++registrations_, memory, least_bytes});
  has_any_ = true;
  return registered;
}

const BufferOffers::Listed* BufferOffers::holder_of(const RankOffers& own, const Operation& operation,
                                                    int side) {
  const std::span<const std::byte> buffer = buffer_on(operation, side);
  for (const Listed& it : own.listed) {
    const std::size_t offset = device_address(buffer.data()) - device_address(it.memory.data());
    if (offset < it.memory.size() && buffer.size() <= it.memory.size() - offset && !it.registered.expired() &&
        std::max(operation.input.size(), operation.output.size()) >= it.least_bytes)
      return &it;
  }
  return nullptr;
}

// No rank could read another's scalar.
bool BufferOffers::can_offer(const Operation& operation) {
  if (!has_any_ || (operation.input.empty() && operation.output.empty()) ||
      operation.call.op == Op::premul_sum)
    return false;
  const std::lock_guard lock(mutex_);
  const RankOffers& own = ranks_.at(operation.rank);
  const auto is_registered = [&](int side) {
    return buffer_on(operation, side).empty() || holder_of(own, operation, side) != nullptr;
  };
  return is_registered(0) && is_registered(1) && operation.comm->runtime.platform.now() >= own.resumes_at;
}

void BufferOffers::offer(const Operation& operation) {
  const CommState& comm = *operation.comm;
  const std::lock_guard lock(mutex_);
  RankOffers& own = ranks_.at(operation.rank);
  Round seen = round();
  Offer& offer = offer_of(operation.rank, seen.parity) = {hash_of_sizes(operation.call)};
  for (const int side : {0, 1}) {
    const auto* address = buffer_on(operation, side).data();
    if (buffer_on(operation, side).empty()) continue;
    const Listed* holder = holder_of(own, operation, side);
    if (holder == nullptr || !(own.used[side] = holder->registered.lock())) return;  // It has just ended.
    Offer::Place& place = offer.places[side];
    place = {holder->number, const_cast<std::byte*>(address),
             static_cast<std::size_t>(address - holder->memory.data())};
    if (comm.group->processes() > 1)
      own.used[side]->own.ticket().copy(place.ticket.data(), place.ticket.size() - 1);
  }
  for (std::size_t ended = 0; const Listed& it : own.listed) {
    if (it.is_mapped && it.registered.expired() && ended < offer.ended.size())
      offer.ended[ended++] = it.number;
  }

  // A rank that is past an earlier round without having closed it has made no offer, so that round is lost.
  const std::uint64_t call = comm.group->log.calls(own.launch_set) + 1;
  while (seen.call < call || (seen.call == call && !seen.is_over)) {
    const std::uint64_t offers = (seen.call == call ? seen.offers : 0) + 1;
    const bool is_last = offers == comm.ranks();
    if (!round().compare_exchange_weak(seen, {call, offers, is_last, seen.parity != is_last})) continue;
    own.call = call;
    own.parity = seen.parity;
    return;
  }
}

// The parity can't change again until this rank makes another offer, so it tells the outcome however late.
bool BufferOffers::await_acceptance(CommState& comm, RankOffers& own, std::uint64_t call) const {
  const auto is_open = [&](const Round& it) { return it.call == call && !it.is_over; };
  net::Wait wait = comm.abort().wait();
  wait.timeout = std::min<net::Duration>(wait.timeout / 2, patience_for_offers);
  const net::WaitResult result = wait.until([&] {
    return !is_open(round()) || comm.group->log.has_any_made(call) || comm.abort().departures.any();
  });
  Round seen = round();
  while (is_open(seen) && !round().compare_exchange_weak(seen, {call, seen.offers, true, seen.parity}))
    continue;
  if (seen.parity != own.parity) return true;
  if (result == net::WaitResult::timed_out) {
    log_at(LogLevel::warn,
           "call {} goes through scratch though its buffers are registered: some rank had not made it after "
           "{} ms",
           call, wait.timeout / std::chrono::milliseconds(1));
    own.pause = std::clamp(2 * own.pause, wait.timeout, 32 * wait.timeout);  // So waits cost 3% at most.
    own.resumes_at = comm.runtime.platform.now() + own.pause;
  }
  return false;
}

// Unmapping may wait for all of a process's GPUs, and the kernel of another rank here may wait for this call.
// So among several it is left to the end of their own registrations.
void BufferOffers::forget_ended(const CommState& comm, int rank) {
  RankOffers& own = ranks_.at(rank);
  const Offer& told = offer_of(rank, own.parity);
  std::vector<std::pair<int, std::uint64_t>> ended;
  for (int peer = 0; peer < comm.ranks() && comm.local_ranks().size() == 1; ++peer) {
    for (const std::uint64_t number : offer_of(peer, own.parity).ended) {
      if (number != 0 && peer != rank) ended.emplace_back(peer, number);
    }
  }
  std::vector<std::shared_ptr<Registered>> holders;
  {
    const std::lock_guard lock(mutex_);
    own.listed.remove_if([&](const Listed& it) { return std::ranges::count(told.ended, it.number) > 0; });
    for (Listed& it : own.listed) {
      if (std::ranges::count(told.places, it.number, &Offer::Place::registration) > 0) it.is_mapped = true;
      if (auto holder = ended.empty() ? nullptr : it.registered.lock()) holders.push_back(std::move(holder));
    }
  }
  for (const auto& holder : holders) {
    const RelaxedCapture relaxed(*comm.devices[rank].gpu());
    for (const auto& key : ended) holder->mapped.erase(key);
  }
}

std::vector<BufferAddresses> BufferOffers::settle(const Operation& operation) {
  if (!has_any_) return {};
  CommState& comm = *operation.comm;
  RankOffers& own = ranks_.at(operation.rank);
  const auto used = std::exchange(own.used, {});
  const std::uint64_t call = std::exchange(own.call, 0);
  if (call == 0 || !await_acceptance(comm, own, call)) return {};
  // Ranks that disagree would run past each other's buffers. The CallLog reports them.
  for (int rank = 0; rank < comm.ranks(); ++rank) {
    if (offer_of(rank, own.parity).sizes_hash != offer_of(0, own.parity).sizes_hash) return {};
  }
  try {
    forget_ended(comm, operation.rank);
    const auto address_of = [&](int rank, int side) {
      const Offer::Place& place = offer_of(rank, own.parity).places[side];
      if (comm.is_local(rank) || place.registration == 0) return place.address;
      SharedMemory& mapped = (used[side] ? used[side] : used[1 - side])->mapped[{rank, place.registration}];
      if (mapped.data() == nullptr) {
        const Device& device = comm.devices[operation.rank];
        const RelaxedCapture relaxed(*device.gpu());
        mapped = SharedMemory::map(device, place.ticket.data());
        log_at(LogLevel::info, "rank {} maps a registered buffer of rank {}", operation.rank, rank);
      }
      return mapped.data() + place.offset;
    };
    std::vector<BufferAddresses> all(comm.ranks());
    for (int rank = 0; rank < comm.ranks(); ++rank) all[rank] = {address_of(rank, 0), address_of(rank, 1)};
    return all;
  } catch (const Error& error) {
    comm.abort().fail_and_throw(
        error.within(fmt::format("rank {}, mapping a registered buffer", operation.rank)));
  }
}

LocalRegistration::LocalRegistration(const Communicator& rank, std::span<std::byte> own,
                                     std::size_t least_bytes)
    : state_(rank.handle()->regions.offers.add(*rank.handle(), rank.rank(), own, least_bytes)) {}

void LocalRegistration::decline(const Communicator& rank, std::string_view cause) {
  warn_of_scratch(rank.rank(), cause);
}

}  // namespace lockstep
