// What nccl-tests would print for a job whose time is a latency and a bandwidth.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "lockstep/types.h"

namespace lockstep::test {

struct PrintedJob {
  std::string header() const {
    std::string text = fmt::format(
        "# Collective test starting: {}_perf\n# nThread 1 nGpus 1 minBytes 16 maxBytes 1073741824 step: "
        "4(factor)\n",
        name(collective));
    for (int rank = 0; rank < ranks(); ++rank) {
      text += fmt::format("#  Rank {:2} Group  0 Pid {} on {} device {} [0000:1{}:00] {}\n", rank, 100 + rank,
                          hosts[rank / gpus_per_node], rank % gpus_per_node, rank % gpus_per_node, gpu);
    }
    return text;
  }

  std::string table() const {
    std::string text =
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n";
    const double factor = (collective == Collective::all_reduce ? 2.0 : 1.0) * (ranks() - 1) / ranks();
    for (std::uint64_t bytes = 16; bytes <= 1 << 30; bytes *= 4) {
      const double time_us = latency_us + factor * static_cast<double>(bytes) / bus_gbs / 1e3,
                   gbs = static_cast<double>(bytes) / time_us / 1e3;
      text += fmt::format("{0} {1} float sum -1 {2:.2f} {3:.2f} {4:.2f} 0 {2:.2f} {3:.2f} {4:.2f} 0\n", bytes,
                          bytes / 4 / (collective == Collective::all_reduce ? 1 : ranks()), time_us, gbs,
                          gbs * factor);
    }
    return text + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1\n";
  }

  std::string text() const { return header() + table(); }
  std::string crashed() const {
    return header() + hosts[0] +
           ": Test NCCL failure common.cu:401 'remote process exited or there was a network error'\n";
  }
  int ranks() const { return static_cast<int>(hosts.size()) * gpus_per_node; }

  std::vector<std::string> hosts = {"left", "right"};
  int gpus_per_node = 8;
  double bus_gbs = 300;
  double latency_us = 30;
  std::string gpu = "NVIDIA H100 80GB HBM3";
  Collective collective = Collective::all_reduce;  // Or all_gather.
};

inline std::vector<std::string> numbered_hosts(int count) {
  std::vector<std::string> hosts(count);
  for (int i = 0; i < count; ++i) hosts[i] = fmt::format("n{:02}", i);
  return hosts;
}

}  // namespace lockstep::test
