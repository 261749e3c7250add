// Tries a program's recovery code on a simulated cluster: under each seed, a process is killed at another
// moment.
#include <lockstep/lockstep.h>
#include <lockstep/simulated_cluster.h>

#include <cstdio>

using namespace lockstep;

// Counts the ranks, and again without those that are lost if that fails.
int count_ranks(Communicator& comm) {
  const Stream stream(comm.device());
  for (;;) {
    Buffer<int> count(comm.device(), std::vector{1});
    try {
      comm.all_reduce(count.span(), count.span(), Op::sum, stream);
      comm.synchronize(stream);
      return count.read()[0];
    } catch (const Error&) {
      comm = comm.shrink();
    }
  }
}

int main() {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    emulator::SimulatedCluster cluster({.seed = seed, .machines = 2, .gpus = 2});
    int survivors = 0;
    cluster.launch(2, [&](int rank) {
      Communicator comm = Communicator::join(Job::from_environment(), Device(rank % 2));
      count_ranks(comm);
      if (rank == 3) cluster.inject_after_steps(10 * seed, {emulator::Fault::Kind::kill, rank});
      while (count_ranks(comm) == 4) continue;
      ++survivors;
    });
    const std::string failure = cluster.run();
    if (failure.empty() && survivors == 3) continue;
    std::printf("seed %d: %d ranks went on. %s\n", static_cast<int>(seed), survivors, failure.c_str());
    return 1;
  }
  std::puts("3 ranks went on under each seed");
}
