#pragma once

#include <numeric>

#include "files/text_file.h"
#include "support/errors.h"
#include "workload/step.h"

namespace lockstep::test {

inline std::string workload_sample(const std::string& name) {
  return read_text_file("tests/sim/workload/samples/" + name);
}

inline workload::Cluster cluster_of(int nodes, int gpus_per_node = 8, const char* preset = "dgx-h100",
                                    const Network* network = nullptr) {
  Blueprint blueprint = Topology::preset(preset).blueprint();
  blueprint.nodes = nodes;
  if (network != nullptr) blueprint.network = *network;
  return {.model = timing::Model::uncalibrated(Topology(blueprint)), .gpus_per_node = gpus_per_node};
}

inline double alone_us(const workload::Cluster& cluster, const workload::GroupShape& shape,
                       Collective collective, std::uint64_t bytes) {
  return workload::CallTimes(cluster).alone(shape, collective, bytes).time_us;
}

inline double exposed_us(const workload::Step& step, workload::Activity activity) {
  return step.exposed_us[static_cast<int>(activity)];
}

inline void expect_parts_add_up(const workload::Step& step) {
  EXPECT_NEAR(std::accumulate(step.exposed_us.begin(), step.exposed_us.end(), step.compute_us + step.idle_us),
              step.step_us, 1e-4 * step.step_us);
}

}  // namespace lockstep::test
