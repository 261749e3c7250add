// Two-shot all-reduce: each rank reduces 1/n of the data straight out of all inputs, in the reference's
// order, and writes it into all outputs. Each byte is read once and written once. Ranks on different GPUs
// meet before and after; ranks on one GPU never wait. The kernel is kernels/two_shot.cu.
#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "kernels/program.h"

namespace lockstep::algorithms {
namespace {

NativeKernel two_shot_kernel(const Request& request) {
  const std::size_t packs = (request.call.count * size_of(request.call.type) + 15) / 16;
  return {.name = kernel_name("two_shot", request.call.type),
          .useful_threads = std::max<std::size_t>((packs + request.ranks() - 1) / request.ranks(), 8),
          .shared_bytes = 2 * sizeof(kernels::Endpoint) * request.ranks(),
          .ranks_wait = false};
}

Work two_shot_work(const Request& request) {
  const double n = request.ranks();
  const double bytes = block_bytes(request.call);
  return {.far_hops = shares_memory(request) ? 0.0 : 1.0,
          .local_steps = 1,
          .connections = n - 1,
          .spread_bytes = 2 * bytes * (n - 1) / n,
          .memory_bytes = 2 * bytes,
          .native = true};
}

}  // namespace

Algorithm two_shot() {
  return {.name = "two_shot",
          .summary = "reduces out of peers' inputs into peers' outputs; no copies",
          .collectives = {Collective::all_reduce},
          .plan = direct().plan,
          .obstacle = [](const Request& request) { return native_obstacle(request, PeerAccess::buffers); },
          .reference_order = always,
          .estimate_us = timed(two_shot_work),
          .native = two_shot_kernel};
}

}  // namespace lockstep::algorithms
