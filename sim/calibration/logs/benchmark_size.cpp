#include "calibration/logs/benchmark_size.h"

namespace lockstep::timing {

int blocks_in_size(Collective collective, int ranks) {
  switch (regular_form(collective)) {
    case Collective::all_gather:
    case Collective::reduce_scatter:
    case Collective::all_to_all:
    case Collective::gather:
    case Collective::scatter:
      return ranks;
    default:
      return 1;
  }
}

double bus_factor(Collective collective, int ranks) {
  const double others = (ranks - 1.0) / ranks;
  if (collective == Collective::all_reduce) return 2 * others;
  return blocks_in_size(collective, 2) == 2 ? others : 1;
}

double bus_gbs(Collective collective, int ranks, std::uint64_t bytes, double time_us) {
  return time_us > 0 ? bus_factor(collective, ranks) * static_cast<double>(bytes) / time_us / 1e3 : 0;
}

}  // namespace lockstep::timing
