// Packets over the MPI communicator that the job came from. A peer's id is its MPI rank + 1. A body is a
// message of its own, which an MPI that knows CUDA may take from a GPU's memory and leave in another's.
#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "lockstep/mpi_calls.h"
#include "net/message.h"
#include "net/wait.h"
#include "transport/packet_transport.h"

namespace lockstep {

// Lockstep's use of one MPI communicator. It counts the messages that it sends and receives, so that
// MPI_Finalize finds none under way. Any thread may call any method.
class MpiHandle {
 public:
  struct Frame {
    int source;
    net::Loan bytes;
  };
  // MPI can't let go of a receive that has begun, so the handle keeps it, and the transport may end first.
  struct Receive {
    net::Loan room;
    detail::MpiCalls::Request request;
  };

  static constexpr int frame_tag = 1;

  explicit MpiHandle(std::unique_ptr<detail::MpiCalls> calls)
      : calls_(std::move(calls)), sent_to_(calls_->size) {}

  int rank() const { return calls_->rank; }
  bool takes_gpu_memory() const { return calls_->takes_gpu_memory; }

  std::string why_unusable() {
    const std::lock_guard lock(mutex_);
    if (closed_) return "MPI has been finalized";
    return calls_->takes_threads ? "" : "MPI was not started with MPI_THREAD_MULTIPLE";
  }

  std::vector<std::string> exchange(const std::string& mine, std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (closed_) refuse("MPI has been finalized, so its job can't be joined");
    if (!gathering_.empty())
      fail(ErrorCode::network, "an earlier join over this MPI communicator has not ended");
    const auto gather = [&](const std::string& part) {
      const std::string& sent = gathering_.emplace_back(part);
      std::string& all = gathering_.emplace_back(sent.size() * calls_->size, '\0');
      const Request request = calls_->all_gather(sent, all.data());
      lock.unlock();
      const net::WaitResult result = net::Wait{platform_, net::bounded(timeout)}.until([&] {
        const std::lock_guard turn(mutex_);
        return calls_->is_done(request);
      });
      lock.lock();
      if (result != net::WaitResult::done)
        fail(ErrorCode::timeout, "not all {} processes of the MPI communicator came to join by the time-out",
             calls_->size);
      std::vector<std::string> parts;
      for (std::size_t at = 0; at < all.size(); at += part.size())
        parts.push_back(all.substr(at, part.size()));
      return parts;
    };
    std::string padded = net::encode(mine);
    for (const std::string& size : gather(net::encode(padded.size())))
      padded.resize(std::max(padded.size(), net::decode<std::size_t>(size)));
    std::vector<std::string> texts = gather(padded);
    gathering_.clear();
    for (std::string& text : texts) text = net::decode<std::string>(text);
    return texts;
  }

  void send(int rank, int tag, net::Loan message) {
    const std::lock_guard lock(mutex_);
    require_open();
    const Request request = calls_->send(net::text_of(message->bytes), rank, tag);
    ++sent_to_[rank];
    if (!calls_->is_done(request)) sends_[rank].push_back({std::move(message), request});
  }

  std::weak_ptr<Receive> receive(int rank, int tag, const net::Loan& room) {  // It expires once it is done.
    const std::lock_guard lock(mutex_);
    require_open();
    return receives_.emplace_back(
        std::make_shared<Receive>(Receive{room, calls_->receive(chars_of(room), rank, tag)}));
  }

  // Returns whether anything happened.
  bool poll(std::vector<Frame>& arrived) {
    const std::lock_guard lock(mutex_);
    return !closed_ && move_frames(arrived);
  }

  bool has_sends_under_way() {
    const std::lock_guard lock(mutex_);
    return !sends_.empty() && !failure_;
  }

  bool is_closed() {
    const std::lock_guard lock(mutex_);
    return closed_;
  }

  // False if MPI failed, now or when it was first called.
  bool close() try {
    if (platform_.process_id() != owner_) return true;
    const std::lock_guard lock(mutex_);
    if (std::exchange(closed_, true)) return closed_well_;
    drain();
    closed_well_ = true;
    return true;
  } catch (const std::exception&) {
    return false;
  }

 private:
  using Request = detail::MpiCalls::Request;
  struct Send {
    net::Loan message;
    Request request;
  };

  static constexpr int most_frames_at_once = 64;

  static std::span<char> chars_of(const net::Loan& room) {
    return {reinterpret_cast<char*>(room->bytes.data()), room->bytes.size()};
  }

  void require_open() const {
    if (closed_) fail(ErrorCode::network, "MPI was finalized while a communicator still used it");
    if (failure_) throw Error(*failure_);
  }

  // In the end it takes bodies too, since nobody is left to ask for them.
  void await_frame() {
    if (!room_) room_ = pool_.take(closed_ ? Channel::max_lent_bytes : PacketTransport::largest_frame_bytes);
    receiving_ =
        calls_->receive(chars_of(room_), detail::MpiCalls::any, closed_ ? detail::MpiCalls::any : frame_tag);
  }

  bool move_frames(std::vector<Frame>& arrived) try {
    if (failure_) throw Error(*failure_);
    bool happened = false;
    for (auto& [rank, queue] : sends_) {
      for (; !queue.empty() && calls_->is_done(queue.front().request); queue.pop_front()) happened = true;
    }
    std::erase_if(sends_, [](const auto& entry) { return entry.second.empty(); });
    const auto bodies =
        std::erase_if(receives_, [&](const auto& it) { return calls_->is_done(it->request); });
    received_ += static_cast<std::int64_t>(bodies);
    happened = happened || bodies > 0;
    if (!room_) await_frame();
    for (int count = 0; count < most_frames_at_once; ++count) {
      const auto status = calls_->received(receiving_);
      if (!status) break;
      ++received_;
      happened = true;
      if (!closed_) arrived.push_back({status->source, pool_.copy_of(room_->bytes.first(status->bytes))});
      await_frame();
    }
    return happened;
  } catch (const Error& error) {
    failure_ = error;
    throw;
  }

  void drain() {
    if (failure_) throw Error(*failure_);
    if (!gathering_.empty()) return;
    if (room_ && !calls_->cancel(receiving_)) ++received_;
    room_ = nullptr;
    std::vector<std::int64_t> sent_here(sent_to_.size());
    const auto move_frames_until = [&](const auto& done) {
      net::Wait{platform_}.until([&] {
        std::vector<Frame> unwanted;
        return done() ? net::Poll::done : move_frames(unwanted) ? net::Poll::moved : net::Poll::idle;
      });
    };
    const Request counting = calls_->all_to_all(sent_to_.data(), sent_here.data());
    move_frames_until([&] { return calls_->is_done(counting); });
    const std::int64_t expected = std::accumulate(sent_here.begin(), sent_here.end(), std::int64_t{0});
    move_frames_until([&] { return received_ == expected && sends_.empty(); });
    if (room_) calls_->cancel(receiving_);
    for (const auto& unanswered : receives_) calls_->cancel(unanswered->request);
    calls_->free();
  }

  net::Platform& platform_ = net::operating_system();
  const int owner_ = platform_.process_id();  // A forked child must leave MPI alone.
  std::mutex mutex_;
  std::unique_ptr<detail::MpiCalls> calls_;
  std::map<int, std::deque<Send>> sends_;  // By rank.
  std::vector<std::shared_ptr<Receive>> receives_;
  net::BufferPool pool_;
  net::Loan room_;
  Request receiving_ = 0;  // Into room_, if there is one.
  std::vector<std::int64_t> sent_to_;
  std::int64_t received_ = 0;
  std::deque<std::string> gathering_;  // Buffers of an exchange. If it timed out, MPI keeps them for good.
  std::optional<Error> failure_;       // Of a request, which MPI has then freed.
  bool closed_ = false;
  bool closed_well_ = false;
};

namespace {

struct AllHandles {
  std::mutex mutex;
  std::vector<std::weak_ptr<MpiHandle>> oldest_first;
};

AllHandles& all_handles() {
  static auto* const all = new AllHandles;  // MPI may be finalized at exit, after the destructors.
  return *all;
}

class MpiTransport final : public PacketTransport {
 public:
  MpiTransport(net::Platform& machine, std::shared_ptr<MpiHandle> mpi)
      : PacketTransport(TransportKind::mpi, machine, 32 << 10), mpi_(std::move(mpi)) {}

  TransportAddress address() const override { return {static_cast<Peer>(mpi_->rank()) + 1}; }
  bool takes_new_channels() override { return true; }  // A second transport would take this one's packets.

 private:
  void reach(int /*process*/, const TransportAddress& /*address*/) override {}

  struct Arrival {
    net::Loan frame;
    Packet packet;
    std::weak_ptr<MpiHandle::Receive> body;
  };

  // Every MPI has tags up to 32,767.
  static int body_tag(const Packet& packet) {
    return MpiHandle::frame_tag + 1 + static_cast<int>(packet.header.body_number % 32000);
  }

  static void prepare_for(const Packet& packet) {
    if (packet.region && packet.region->gpu != nullptr) packet.region->gpu->make_current();
  }

  void write(Peer peer, Packet& packet) override {
    const int rank = static_cast<int>(peer - 1);
    mpi_->send(rank, MpiHandle::frame_tag, net::make_frame(packet.parts(), pool));
    prepare_for(packet);
    if (packet.body) mpi_->send(rank, body_tag(packet), std::move(packet.body));
  }

  bool poll() override {
    std::vector<MpiHandle::Frame> frames;
    const bool happened = mpi_->poll(frames);
    for (MpiHandle::Frame& frame : frames) {
      deliver_whole();  // In case this one is damaged.
      std::optional<Packet> packet = open_frame(frame.source + 1, frame.bytes);
      if (!packet) continue;
      prepare_for(*packet);
      Arrival arrival{std::move(frame.bytes), std::move(*packet)};
      if (arrival.packet.body)
        arrival.body = mpi_->receive(frame.source, body_tag(arrival.packet), arrival.packet.body);
      arrivals_[frame.source + 1].push_back(std::move(arrival));
    }
    deliver_whole();
    return happened;
  }

  void deliver_whole() {
    for (auto& [peer, queue] : arrivals_) {
      for (; !queue.empty() && queue.front().body.expired(); queue.pop_front())
        deliver(peer, queue.front().packet);
    }
    std::erase_if(arrivals_, [](const auto& entry) { return entry.second.empty(); });
  }

  bool has_queued_packets() const override { return mpi_->has_sends_under_way() || !arrivals_.empty(); }

  // What MPI has taken arrives by MPI_Finalize at the latest. A peer that is in there already can't answer.
  bool has_handed_over(Peer /*peer*/, net::Duration waited) const override {
    return !mpi_->has_sends_under_way() && (waited >= std::chrono::seconds(1) || mpi_->is_closed());
  }

  std::shared_ptr<MpiHandle> mpi_;
  std::map<Peer, std::deque<Arrival>> arrivals_;
};

}  // namespace

std::string why_no_mpi(MpiHandle* mpi) {
  if (mpi != nullptr) return mpi->why_unusable();
  return "the job is neither from job_from_mpi, nor from mpirun's environment with LOCKSTEP_TRANSPORT=mpi";
}

std::string why_mpi_lacks_cuda(MpiHandle& mpi) {
  return mpi.takes_gpu_memory() ? "" : "MPIX_Query_cuda_support says that this MPI takes no GPU memory";
}

std::unique_ptr<Transport> make_mpi_transport(net::Platform& platform, std::shared_ptr<MpiHandle> mpi) {
  return std::make_unique<MpiTransport>(platform, std::move(mpi));
}

Job detail::job_over(std::unique_ptr<MpiCalls> calls) {
  const auto handle = std::make_shared<MpiHandle>(std::move(calls));
  const std::lock_guard lock(all_handles().mutex);
  all_handles().oldest_first.push_back(handle);
  return {.exchange = std::bind_front(&MpiHandle::exchange, handle), .mpi = handle};
}

bool detail::close_job(const Job& job) { return job.mpi->close(); }

void detail::close_all_jobs() {
  const std::lock_guard lock(all_handles().mutex);
  for (auto& handles = all_handles().oldest_first; !handles.empty(); handles.pop_back()) {
    if (const auto handle = handles.back().lock()) handle->close();
  }
}

}  // namespace lockstep
