#include "harness/run/stream_set.h"

namespace lockstep::harness {
namespace {

void order(const Stream& first, const Stream& second) {
  if (&first == &second) return;
  Event event(first.device(), Event::Timing::off);
  event.record(first);
  event.hold(second);
}

}  // namespace

StreamSet::StreamSet(const Session& session, int streams_each) : streams_each_(streams_each) {
  std::map<int, int> first_on_device;
  leads_ = {session.ranks(), [&](int rank) {
              for (int i = 0; i < streams_each; ++i) streams_.emplace_back(session.device(rank));
              return first_on_device.try_emplace(session.device(rank).index(), rank).first->second;
            }};
}

Graphs StreamSet::capture(std::span<const int> used, const std::function<void()>& calls) const {
  const RankRange ranks = leads_.ranks();
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    if (rank == leads_[rank]) of(rank, used[0]).begin_capture();
  }
  scatter(used);
  std::exception_ptr failure;
  try {
    calls();
  } catch (...) {
    failure = std::current_exception();
  }
  gather(used);
  Graphs graphs;
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    try {
      if (rank == leads_[rank]) graphs.emplace(rank, of(rank, used[0]).end_capture());
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  return graphs;
}

void StreamSet::gather(std::span<const int> used) const {
  for (int rank = leads_.ranks().begin; rank < leads_.ranks().end; ++rank) {
    for (const int stream : used) order(of(rank, stream), of(leads_[rank], used[0]));
  }
}

void StreamSet::scatter(std::span<const int> used) const {
  for (int rank = leads_.ranks().begin; rank < leads_.ranks().end; ++rank) {
    for (const int stream : used) order(of(leads_[rank], used[0]), of(rank, stream));
  }
}

void StreamSet::synchronize() const {
  for (const Stream& stream : streams_) stream.synchronize();
}

}  // namespace lockstep::harness
