// The real time that a simulated job takes to join, reduce, lose a machine, shrink, reduce again and end.
#include <benchmark/benchmark.h>

#include "lockstep/communicator.h"
#include "lockstep/job.h"
#include "lockstep/simulated_cluster.h"

namespace lockstep::emulator {
namespace {

constexpr int processes_on_a_machine = 8;

int count_ranks(Communicator& comm) {
  int count = 1;
  comm.all_reduce<int>(std::span(&count, 1), std::span(&count, 1), Op::sum, nullptr);
  return count;
}

void lose_a_machine(benchmark::State& state) {
  const int size = static_cast<int>(state.range(0)), survivors = size - processes_on_a_machine;
  while (state.KeepRunning()) {
    SimulatedCluster cluster({.machines = size / processes_on_a_machine});
    int right_before = 0, right_after = 0;
    cluster.launch(processes_on_a_machine, [&](int /*rank*/) {
      Communicator comm = Communicator::join(Job::from_environment(), Device(0, Backend::host),
                                             {.timeout = std::chrono::seconds(5)});
      if (count_ranks(comm) == size && ++right_before == size) cluster.inject({Fault::Kind::crash, size / 2});
      try {
        for (;;) count_ranks(comm);
      } catch (const Error&) {
        Communicator rest = comm.shrink();
        if (count_ranks(rest) == survivors) ++right_after;
      }
    });
    const std::string failure = cluster.run();
    if (!failure.empty() || right_after != survivors) state.SkipWithError(("it failed: " + failure).c_str());
  }
}

BENCHMARK(lose_a_machine)->Arg(64)->Arg(128)->Arg(256)->Arg(512)->Iterations(1)->Unit(benchmark::kSecond);

}  // namespace
}  // namespace lockstep::emulator

BENCHMARK_MAIN();
