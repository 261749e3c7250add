#include "harness/jobs/job_session.h"

#include <fmt/format.h>

#include <algorithm>

#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

constexpr std::size_t region_alignment = 256;

// For all the copies of a call's buffers that a CaseRun makes, with their guards.
std::size_t registered_bytes(const CaseCall& step, int ranks) {
  const std::size_t elements = buffer_elements(step.call, ranks, 0, Side::input) +
                               buffer_elements(step.call, ranks, 0, Side::output) + 3 * step.offset[0] +
                               step.output_offset[0];
  return (elements * size_of(step.call.type) + 8 * region_alignment) * (std::max(step.graph_replays, 1) + 1);
}

}  // namespace

std::string key_of(const Call& call) {
  return fmt::format("{} {} {} {}", name(call.collective), name(call.type), call.count,
                     fmt::join(call.counts, " "));
}

JobSession::JobSession(JobApi& api, std::vector<JobRank*> own, const Case& phase,
                       const ChosenAlgorithms& chosen)
    : api_(api), phase_(phase), chosen_(chosen), communicators_{own} {
  const int first = own[0]->rank();
  devices_ = {{first, first + static_cast<int>(own.size())},
              [&](int rank) { return own[rank - first]->device; }};
}

void JobSession::set_up() {
  const int count = ranks().end - ranks().begin;
  while (std::ssize(communicators_) < communicator_count(phase_)) {
    JobRanks made(count);
    api_.together(count, [&](int index) { made[index] = communicators_[0][index]->split(0, 0); });
    std::vector<JobRank*>& added = communicators_.emplace_back();
    for (JobRank::Pointer& one : made) added.push_back(copies_.emplace_back(std::move(one)).get());
  }
  for (const CaseCall& step : phase_.calls) {
    if (!step.is_tagged && !step.is_registered) continue;
    api_.together(count, [&](int index) {
      const Communicator& own = *communicators_[step.communicator][index]->communicator();
      if (step.is_tagged) mailboxes_.try_emplace({step.communicator, own.rank()}, own);
      if (step.is_registered) register_region(step, own);
    });
  }
}

// Under half of all seeds each rank on a GPU registers by itself, and under a quarter of those some rank does
// not.
void JobSession::register_region(const CaseCall& step, const Communicator& own) {
  Region& region = regions_[{&step, own.rank()}];
  const std::size_t bytes = registered_bytes(step, phase_.ranks);
  if (phase_.seed % 4 < 2 || own.device().gpu() == nullptr) return void(region.memory.emplace(own, bytes));
  region.used = own.rank() % 2 * region_alignment;
  region.own = Session::allocate(step, own.rank(), region.used + bytes);
  if (phase_.seed % 8 != 7 || own.rank() != phase_.seed / 8 % own.size())
    region.local.emplace(own, std::span(region.own.get(), region.used + bytes), 1);
}

std::shared_ptr<std::byte> JobSession::allocate(const CaseCall& step, int rank, std::size_t bytes) const {
  if (!step.is_registered) return Session::allocate(step, rank, bytes);
  const Region& region = regions_.at({&step, rank});
  const std::size_t room = (bytes + region_alignment - 1) / region_alignment * region_alignment;
  std::byte* const start = region.memory ? region.memory->data() : region.own.get();
  return {std::shared_ptr<void>(), start + std::exchange(region.used, region.used + room)};
}

void JobSession::issue(const CaseCall& step, const Call& call, int rank, const Buffers& buffers,
                       StreamHandle stream) {
  if (!step.is_tagged)
    return communicators_[step.communicator][rank - ranks().begin]->issue(step, call, buffers, stream);
  const Mailbox& mailbox = mailboxes_.at({step.communicator, rank});
  std::vector<Transfer>& own = transfers_[net::this_thread_id()];
  const Tag tag = &step - phase_.calls.data();
  const std::size_t size = size_of(call.type);
  const bool has_one_source = call.collective == Collective::send_recv;
  as_messages(
      call, phase_.ranks, rank, buffers,
      [&](std::byte* data, std::size_t count, int peer) {
        own.push_back(mailbox.send(data, count * size, peer, tag, stream));
      },
      [&](std::byte* data, std::size_t count, int peer) {
        own.push_back(mailbox.receive(data, count * size,
                                      has_one_source && step.in_stream ? any_source : peer, tag, stream));
      });
}

void JobSession::group(const std::function<void()>& calls) {
  std::vector<Transfer>& own = transfers_[net::this_thread_id()];
  const auto needs_a_group = [](const CaseCall& step) { return step.group || step.point_to_point; };
  const bool is_plain = ranks().end - ranks().begin == 1 && promises() == Promises::own &&
                        std::ranges::none_of(phase_.calls, needs_a_group);
  try {
    is_plain ? calls() : api_.group(calls);
    for (Transfer& transfer : own) {
      if (phase_.seed % 2 == 0 || !transfer.wait_for(std::chrono::milliseconds(1))) transfer.wait();
    }
  } catch (const Error&) {
    own.clear();
    throw;
  }
  own.clear();
}

void JobSession::in_threads(int threads, const std::function<void(RankRange)>& work) const {
  const int first = ranks().begin, count = ranks().end - first;
  threads = std::min(threads, count);
  emulator::SimulatedCluster::in_threads(threads, [&](int part) {
    work({first + part * count / threads, first + (part + 1) * count / threads});
  });
}

// Launch sets tell of their launches in no one order, so no algorithm's promise of exactness is relied on.
Launch JobSession::take_launch(const CaseCall& step) {
  const auto found = chosen_.find(key_of(step.call));
  return {step.is_tagged           ? "tagged messages"
          : step.point_to_point    ? "messages"
          : found != chosen_.end() ? found->second
                                   : "the drop-in",
          false};
}

void JobSession::check() const {
  for (const std::vector<JobRank*>& own : communicators_) {
    for (JobRank* rank : own) rank->check();
  }
}

void JobSession::abort(int communicator) {
  for (JobRank* rank : communicators_[communicator]) rank->abort();
}

void JobSession::abort_all() {
  for (int communicator = 0; communicator < std::ssize(communicators_); ++communicator) abort(communicator);
}

bool JobSession::may_be_cut_short() const {
  return std::ranges::any_of(communicators_, [](const auto& own) { return own[0]->may_be_cut_short(); });
}

std::vector<std::string> JobSession::transports() const {
  const Communicator* own = communicators_[0][0]->communicator();
  return own != nullptr ? own->transports() : std::vector<std::string>{"nccl"};
}

Session::Promises JobSession::promises() const {
  return communicators_[0][0]->communicator() != nullptr ? Promises::own : Promises::nccl;
}

}  // namespace lockstep::harness
