#include "symmetric/heap_access.h"

#include <cstring>
#include <deque>
#include <map>

#include "device/memory.h"
#include "executor/tiling.h"
#include "kernels/host_update.h"
#include "lockstep/gpu.h"
#include "lockstep/symmetric/context.h"

namespace lockstep::symmetric {
namespace {

net::Bytes word_bytes(const std::uint64_t& word) { return std::as_bytes(std::span(&word, 1)); }

class CpuAccess final : public HeapAccess {
 public:
  void write(std::byte* to, const Payload& data, Done done) override {
    net::copy(data.bytes, to);
    done({});
  }
  void read(const std::byte* from, std::size_t bytes, Done done) override { done({{from, bytes}}); }
  void update(std::byte* word, const RmaOp& op, Done done) override {
    const std::uint64_t old = kernels::update_on_host(word, op.bytes, op.change);
    done({word_bytes(old)});
  }
  void follow(Done done) override { done({}); }
};

// Pinned memory that is lent out in pieces. It outlasts its owner if the network still holds one.
class PinnedArea {
 public:
  PinnedArea(const Device& device, std::size_t bytes)
      : memory_(std::make_shared<PinnedMemory>(device, bytes)), bytes_(bytes) {}
  ~PinnedArea() {
    if (in_use_.use_count() > 1) free_once_unheld(memory_, in_use_);
  }
  PinnedArea(const PinnedArea&) = delete;
  PinnedArea& operator=(const PinnedArea&) = delete;

  // Null if there is no room from `start` on.
  net::Loan take(std::size_t bytes, std::size_t start) {
    std::erase_if(pieces_, [](const auto& entry) { return entry.second.keeper.expired(); });
    for (const auto& [begin, piece] : pieces_) {
      if (start + bytes <= begin) break;
      start = std::max(start, piece.end);
    }
    if (start + bytes > bytes_) return nullptr;
    const auto keeper = std::make_shared<std::shared_ptr<bool>>(in_use_);
    pieces_[start] = {start + round_up(std::max<std::size_t>(bytes, 1), 256), keeper};
    return net::lend({memory_->data() + start, bytes}, keeper);
  }

  bool holds(const net::Loan& data) const {
    return data && device_address(data->bytes.data()) - device_address(memory_->data()) < bytes_;
  }

 private:
  struct Piece {
    std::size_t end;
    std::weak_ptr<const void> keeper;
  };

  std::shared_ptr<PinnedMemory> memory_;
  std::size_t bytes_;
  std::shared_ptr<bool> in_use_ = std::make_shared<bool>();  // Every piece holds it.
  std::map<std::size_t, Piece> pieces_;                      // By where they begin.
};

// Data passes through pinned memory, which the network reads and writes itself.
class CopyAccess final : public HeapAccess {
 public:
  explicit CopyAccess(const Device& device)
      : stream_(device), pinned_(device, reserved_bytes + landing_bytes) {
    for (std::size_t i = 0; i < most_started; ++i) markers_.emplace_back(device);
  }
  ~CopyAccess() override {
    gpu().quietly([&] { gpu().api.synchronize_stream(stream_); });
  }

  void write(std::byte* to, const Payload& data, Done done) override {
    net::Loan held = data.loan;
    if (!held && (held = landing(data.bytes.size()))) net::copy(data.bytes, held->bytes.data());
    if (!held) held = pool_.copy_of(data.bytes);
    queue_.push_back(
        {Access::Kind::write, to, {.bytes = data.bytes.size()}, std::move(done), std::move(held)});
  }
  void read(const std::byte* from, std::size_t bytes, Done done) override {
    queue_.push_back({Access::Kind::read, const_cast<std::byte*>(from), {.bytes = bytes}, std::move(done)});
  }
  void update(std::byte* word, const RmaOp& op, Done done) override {
    const bool is_store = op.change.op == kernels::Atomic::exchange && !op.fetches;
    queue_.push_back({is_store ? Access::Kind::store : Access::Kind::update, word, op, std::move(done)});
  }
  void follow(Done done) override { queue_.push_back({Access::Kind::none, nullptr, {}, std::move(done)}); }

  net::Loan landing(std::size_t bytes) override { return pinned_.take(bytes, reserved_bytes); }

  Activity poll() override {
    bool moved = false;
    while (finish_first() || start_next()) moved = true;
    return moved ? Activity::moved : queue_.empty() ? Activity::idle : Activity::urgent;
  }

  bool halt() override {
    while (started_ > 0 &&
           (queue_[started_ - 1].kind == Access::Kind::none || marker(started_ - 1).has_passed()))
      --started_;
    return started_ == 0;
  }

 private:
  static constexpr std::size_t most_started = 16;
  static constexpr std::size_t landing_bytes = RmaFifo::slots * RmaOp::referred_bytes / 2;
  static constexpr std::size_t reserved_bytes =
      4 * RmaOp::referred_bytes;  // So that the first in the queue can always start.

  struct Access {
    enum class Kind { none, write, read, store, update };

    Kind kind;
    std::byte* address;
    RmaOp op;
    Done done;
    net::Loan data;
    std::uint64_t old = 0;
  };

  const Gpu& gpu() const { return *stream_.device().gpu(); }
  Marker& marker(std::size_t place) { return markers_[(finished_ + place) % most_started]; }

  // It releases what the stream has written before.
  void store(const Access& access, std::uint64_t value) const {
    const driver::Address word = device_address(access.address);
    access.op.bytes == 4 ? gpu().call("writing a word", gpu().api.write_word, stream_, word,
                                      static_cast<std::uint32_t>(value), 0)
                         : gpu().call("writing a word", gpu().api.write_wide_word, stream_, word, value, 0);
  }

  // An update reads its word, and then becomes a store. Nothing starts in between.
  bool start_next() {
    if (started_ == std::min(queue_.size(), most_started) ||
        (started_ > 0 && queue_[started_ - 1].kind == Access::Kind::update))
      return false;
    Access& access = queue_[started_];
    if (access.kind == Access::Kind::none) return ++started_, true;
    const RelaxedCapture relaxed(gpu());
    if (access.kind == Access::Kind::store) {
      store(access, access.op.change.operand);
    } else {
      if (!pinned_.holds(access.data)) {
        net::Loan slot = pinned_.take(access.op.bytes, 0);
        if (!slot) return false;
        if (access.data) net::copy(access.data->bytes, slot->bytes.data());
        access.data = std::move(slot);
      }
      std::byte* const slot = access.data->bytes.data();
      const bool writes = access.kind == Access::Kind::write;
      stream_.device().copy(writes ? access.address : slot, writes ? slot : access.address, access.op.bytes,
                            stream_);
    }
    marker(started_++).record(stream_);
    return true;
  }

  bool finish_first() {
    if (started_ == 0 || (queue_.front().kind != Access::Kind::none && !marker(0).has_passed())) return false;
    if (Access& first = queue_.front(); first.kind == Access::Kind::update) {
      std::byte* const word = first.data->bytes.data();
      first.old = kernels::update_on_host(word, first.op.bytes, first.op.change);
      std::uint64_t changed = 0;
      std::memcpy(&changed, word, first.op.bytes);
      first.kind = changed == first.old ? Access::Kind::none : Access::Kind::store;
      first.op.change.operand = changed;
      started_ = 0;
      return true;
    }
    const Access first = std::move(queue_.front());
    queue_.pop_front();
    --started_;
    ++finished_;
    first.done(first.kind == Access::Kind::read ? Payload{first.data->bytes, first.data}
               : first.op.fetches               ? Payload{word_bytes(first.old)}
                                                : Payload{});
    return true;
  }

  Stream stream_;
  PinnedArea pinned_;
  std::deque<Marker> markers_;
  net::BufferPool pool_;
  std::deque<Access> queue_;
  std::size_t started_ = 0;  // Of the queue's.
  std::size_t finished_ = 0;
};

}  // namespace

std::unique_ptr<HeapAccess> access_by_cpu() { return std::make_unique<CpuAccess>(); }
std::unique_ptr<HeapAccess> access_by_copies(const Device& device) {
  return std::make_unique<CopyAccess>(device);
}

}  // namespace lockstep::symmetric
