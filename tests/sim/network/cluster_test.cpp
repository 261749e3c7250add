// The simulated cluster as a user's test sees it.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "lockstep/communicator.h"
#include "lockstep/job.h"
#include "lockstep/simulated_cluster.h"
#include "support/errors.h"

namespace lockstep::emulator {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Kind = Fault::Kind;

Communicator join_on(Backend backend) {
  return Communicator::join(Job::from_environment(), Device(0, backend), {.timeout = 5s});
}

std::int64_t sum_of(Communicator& comm, std::int64_t own) {
  Buffer<std::int64_t> data(comm.device(), std::vector{own});
  const Stream stream(comm.device());
  comm.all_reduce(data.span(), data.span(), Op::sum, stream);
  comm.synchronize(stream);
  return data.read()[0];
}

// What each process reached: the sum of all ranks' numbers, and that of the survivors', or -1 for an error.
struct Survival {
  Survival(SimulatedCluster& cluster, int processes_each, const Fault& fault,
           Backend backend = Backend::host) {
    cluster.launch(processes_each, [&](int rank) {
      Communicator comm = join_on(backend);
      before[rank] = sum_of(comm, rank);
      if (before.size() == comm.size()) cluster.inject(fault);
      try {
        for (;; SimulatedCluster::sleep(100ms)) sum_of(comm, rank);
      } catch (const Error& error) {
        errors[rank] = error.what();
      }
      try {
        Communicator rest = comm.shrink();
        after[rank] = sum_of(rest, rank);
      } catch (const Error& error) {
        after[rank] = -1;
        errors[rank] = error.what();
      }
    });
    failure = cluster.run();
  }

  std::map<int, std::int64_t> before, after;
  std::map<int, std::string> errors;
  std::string failure;
};

template <class Map>
auto values_of(const Map& map) {
  std::vector<typename Map::mapped_type> values;
  values.reserve(map.size());
  for (const auto& [key, value] : map) values.push_back(value);
  return values;
}

TEST(SimulatedCluster, SurvivorsOfAKillNameTheDeadAndGoOn) {
  for (const Backend backend : {Backend::host, Backend::emu}) {
    SimulatedCluster cluster({.machines = 2, .gpus = backend == Backend::emu ? 1 : 0, .rdma = has_rdma()});
    const Survival job(cluster, 2, {Kind::kill, 2}, backend);
    EXPECT_EQ(job.failure, "");
    EXPECT_THAT(values_of(job.before), ElementsAre(6, 6, 6, 6));
    EXPECT_THAT(values_of(job.after), ElementsAre(4, 4, 4));
    EXPECT_THAT(values_of(job.errors), Each(HasSubstr("rank 2")));
    EXPECT_EQ(cluster.status(2).state, ProcessStatus::State::killed);
    EXPECT_EQ(cluster.status(3).left_open, "");
  }
}

TEST(SimulatedCluster, OnlyTheMajorityGoesOnAfterAPartition) {
  SimulatedCluster cluster({.machines = 3});
  const Survival job(cluster, 1, {Kind::partition, 0});
  EXPECT_EQ(job.failure, "");
  EXPECT_THAT(values_of(job.after), ElementsAre(-1, 3, 3));
  EXPECT_THAT(job.errors.at(0), HasSubstr("majority"));
}

// Its processes take turns to ask what is wrong. tests/benchmarks/cluster.cpp does the same with 512.
TEST(SimulatedCluster, ALargeJobLosesAMachineAndGoesOn) {
  for (const int first : {0, 40}) {
    SimulatedCluster cluster({.machines = 12});
    const Survival job(cluster, 8, {Kind::crash, first});
    EXPECT_EQ(job.failure, "");
    EXPECT_EQ(values_of(job.before), std::vector<std::int64_t>(96, 95 * 96 / 2));
    EXPECT_THAT(values_of(job.errors),
                Each(HasSubstr(fmt::format("ranks {}-{}: could not be reached", first, first + 7))));
    EXPECT_EQ(values_of(job.after), std::vector<std::int64_t>(88, 95 * 96 / 2 - (2 * first + 7) * 4));
  }
}

TEST(SimulatedCluster, AShrinkLeavesOutASilentMachineThoughNoCallTimedOut) {
  for (const int crashed : {0, 4}) {
    SimulatedCluster cluster({.machines = 3, .rdma = has_rdma()});
    std::vector<int> sizes;
    int joined = 0;
    cluster.launch(4, [&](int /*rank*/) {
      Communicator comm = Communicator::join(Job::from_environment(), Device(0, Backend::host));
      sum_of(comm, 1);
      if (++joined == comm.size()) cluster.inject({Kind::crash, crashed});
      SimulatedCluster::sleep(1s);
      comm.abort();
      const int size = comm.shrink().size();
      sizes.push_back(size);
    });
    EXPECT_EQ(cluster.run(), "");
    EXPECT_EQ(sizes, std::vector(8, 8));
    EXPECT_LT(cluster.now(), 30s);
  }
}

TEST(SimulatedCluster, TheSeedDecidesEveryStep) {
  const auto trace_of = [](std::uint64_t seed) {
    SimulatedCluster cluster({.seed = seed, .machines = 2, .gpus = 1, .keeps_trace = true});
    EXPECT_EQ(Survival(cluster, 2, {Kind::kill, 1}, Backend::emu).failure, "");
    return std::pair(cluster.trace_digest(), cluster.trace());
  };
  const auto first = trace_of(7);
  EXPECT_THAT(first.second, HasSubstr("kill"));
  EXPECT_EQ(trace_of(7), first);
  EXPECT_NE(trace_of(8).first, first.first);
}

TEST(SimulatedCluster, ATimeOutPassesInSimulatedTime) {
  SimulatedCluster cluster({.machines = 2});
  std::string error;
  cluster.launch(1, [&](int rank) {
    if (rank == 0)
      error = test::error_of(
          [] { Communicator::join(Job::from_environment(), Device(0, Backend::host), {.timeout = 10min}); },
          ErrorCode::timeout);
  });
  EXPECT_EQ(cluster.run(), "");
  EXPECT_THAT(error, HasSubstr("rank 1"));
  EXPECT_GE(cluster.now(), 10min);
}

TEST(SimulatedCluster, ReportsAHangAndAnExceptionThatLeavesAThread) {
  const auto failure_of = [](const std::function<void()>& main) {
    SimulatedCluster cluster({.time_limit = 10s});
    cluster.start(0, main);
    return cluster.run();
  };
  EXPECT_THAT(failure_of([] { SimulatedCluster::sleep(1h); }), HasSubstr("hang"));
  EXPECT_THAT(failure_of([] { throw std::runtime_error("my own"); }), HasSubstr("my own"));
}

TEST(SimulatedCluster, RefusesWhatItDoesNotHave) {
  SimulatedCluster cluster({.machines = 2});
  EXPECT_THAT(test::error_of([&] { cluster.start(2, [] {}); }), HasSubstr("machine"));
  EXPECT_THAT(test::error_of([&] { cluster.inject({Kind::kill, 0}); }), HasSubstr("process"));
  EXPECT_THAT(test::error_of([] { SimulatedCluster({.time_limit = std::chrono::seconds::max()}); }),
              HasSubstr("ten years"));
  EXPECT_THAT(test::error_of([] { SimulatedCluster::sleep(1s); }), HasSubstr("simulated"));
}

}  // namespace
}  // namespace lockstep::emulator
