// Each rank's streams, and graphs captured over all ranks at once.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "harness/backends/subject.h"

namespace lockstep::harness {

// A graph for each GPU, launched on the stream of its first rank.
using Graphs = std::map<int, Graph>;

class StreamSet {
 public:
  StreamSet(const Session& session, int streams_each);

  const Stream& of(int rank, int stream) const {
    return streams_[(rank - leads_.ranks().begin) * streams_each_ + stream];
  }
  int lead_of(int rank) const { return leads_[rank]; }  // The first rank on its device.

  // On each GPU, the `used` streams of all its ranks are forked from its lead's first one.
  Graphs capture(std::span<const int> used, const std::function<void()>& calls) const;
  // Makes that stream wait for the others, and the reverse.
  void gather(std::span<const int> used) const;
  void scatter(std::span<const int> used) const;

  void synchronize() const;

 private:
  std::size_t streams_each_;
  std::vector<Stream> streams_;
  ByRank<int> leads_;
};

}  // namespace lockstep::harness
