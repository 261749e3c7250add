// The way that a GPU's bytes take between machines, by the memory that the simulated network finds them in.
#include <gmock/gmock.h>

#include <numeric>

#include "lockstep/job.h"
#include "lockstep/lockstep.h"
#include "lockstep/mailbox.h"
#include "lockstep/registered_memory.h"
#include "lockstep/simulated_cluster.h"
#include "lockstep/symmetric.h"
#include "support/errors.h"

namespace lockstep::emulator {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t count = 40'000, bytes = count * sizeof(int);

enum class Fabric { tcp, rdma, gpu_direct };

std::vector<int> numbers_from(int first, std::size_t size = count) {
  std::vector<int> numbers(size);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

class GpuTraffic : public testing::TestWithParam<Fabric> {
 protected:
  void SetUp() override {
    if (GetParam() != Fabric::tcp && !has_rdma()) GTEST_SKIP() << "the build has no UCX headers";
    cluster.emplace(ClusterConfig{.machines = 2,
                                  .gpus = 1,
                                  .rdma = GetParam() != Fabric::tcp,
                                  .gpu_direct = GetParam() == Fabric::gpu_direct});
  }

  void run(const std::function<void(Communicator& comm, const Stream& stream)>& work,
           const SimulatedCluster::Variables& variables = {}) {
    cluster->launch(
        1,
        [&](int /*rank*/) {
          Communicator comm = Communicator::join(Job::from_environment(), Device(0, Backend::emu),
                                                 {.scratch_bytes = 1 << 20, .timeout = 60s});
          const Stream stream(comm.device());
          work(comm, stream);
        },
        variables);
    ASSERT_EQ(cluster->run(), "");
  }

  // Headers, and the control plane's messages, are a small part.
  void expect_no_copies(std::size_t least_bytes, bool is_direct) const {
    for (const int process : {0, 1}) {
      for (const Traffic& traffic : {cluster->status(process).sent, cluster->status(process).received}) {
        EXPECT_GE(is_direct ? traffic.gpu_bytes : traffic.pinned_bytes, least_bytes);
        EXPECT_EQ(is_direct ? traffic.pinned_bytes : traffic.gpu_bytes, 0);
        EXPECT_LT(traffic.other_bytes, least_bytes / 4);
      }
    }
  }
  void expect_no_copies(std::size_t least_bytes) const {
    expect_no_copies(least_bytes, GetParam() == Fabric::gpu_direct);
  }

  static void sum(Communicator& comm, const Stream& stream) {
    Buffer<int> data(comm.device(), comm.rank() == 0 ? numbers_from(0) : std::vector(count, 5));
    comm.all_reduce(data.span(), data.span(), Op::sum, stream);
    comm.synchronize(stream);
    EXPECT_EQ(data.read(), numbers_from(5));
  }

  std::optional<SimulatedCluster> cluster;
};

TEST_P(GpuTraffic, OfACollective) {
  run(sum);
  expect_no_copies(bytes);
}

TEST_P(GpuTraffic, IsStagedIfThatIsAskedFor) {
  run(sum, {{"LOCKSTEP_GPU_DIRECT", "off"}});
  expect_no_copies(bytes, false);
}

TEST_P(GpuTraffic, OfSendsAndOfTaggedMessages) {
  run([](Communicator& comm, const Stream& stream) {
    const int peer = 1 - comm.rank();
    const Buffer<int> own(comm.device(), numbers_from(comm.rank()));
    Buffer<int> first(comm.device(), count), second(comm.device(), count);
    group([&] {
      comm.send(own.span(), peer, stream);
      comm.receive(first.span(), peer, stream);
    });
    const Mailbox mailbox(comm);
    Transfer sent = mailbox.send(own.span().data(), bytes, peer, 7, stream);
    mailbox.receive(second.span().data(), bytes, peer, 7, stream).wait();
    sent.wait();
    EXPECT_EQ(first.read(), numbers_from(peer));
    EXPECT_EQ(second.read(), numbers_from(peer));
  });
  expect_no_copies(2 * bytes);
}

TEST_P(GpuTraffic, OfASymmetricHeapWhichStaysOnTheGpus) {
  run([](Communicator& comm, const Stream& stream) {
    const symmetric::Heap heap(comm, 4 * bytes);
    EXPECT_EQ(heap.place(), symmetric::HeapPlace::device);
    const auto own = heap.allocate<int>(count), put = heap.allocate<int>(count),
               got = heap.allocate<int>(count);
    const symmetric::Rank& rank = heap[comm.rank()];
    const int peer = 1 - comm.rank();
    rank.write(own, numbers_from(comm.rank()));
    heap.world().barrier(stream);
    rank.put<int>(put, rank.local(own), peer, stream);
    rank.get<int>(rank.local(got), own, peer, stream);
    heap.world().barrier(stream);
    comm.synchronize(stream);
    EXPECT_EQ(rank.read(put), numbers_from(peer));
    EXPECT_EQ(rank.read(got), numbers_from(peer));
  });
  expect_no_copies(2 * bytes);
}

// In an all-gather the kernels then copy only each rank's own block, which is in place here.
TEST_P(GpuTraffic, BetweenRegisteredBuffersPassesNoKernelIfItIsDirect) {
  run([](Communicator& comm, const Stream& stream) {
    const RegisteredMemory memory(comm, 2 * bytes);
    const std::span<int> all = memory.span<int>(), own = all.subspan(comm.rank() * count, count);
    comm.device().copy(own.data(), numbers_from(comm.rank() * static_cast<int>(count)).data(), bytes, stream);
    comm.all_gather<int>(own, all, stream);
    std::vector<int> result(2 * count);
    comm.device().copy(result.data(), all.data(), 2 * bytes, stream);
    comm.synchronize(stream);
    EXPECT_EQ(result, numbers_from(0, 2 * count));
  });
  expect_no_copies(bytes);
  EXPECT_EQ(cluster->gpu_counters().stored_bytes < 3 * bytes, GetParam() == Fabric::gpu_direct);
}

// A proxy that dozed would take milliseconds to notice each.
TEST_P(GpuTraffic, AReplayWakesTheProxyWhichOtherwiseSleeps) {
  run([&](Communicator& comm, const Stream& stream) {
    Buffer<int> data(comm.device(), std::vector{1});
    stream.begin_capture();
    comm.all_reduce(data.span(), data.span(), Op::sum, stream);
    const Graph graph = stream.end_capture();
    const auto replay = [&] {
      const auto start = cluster->now();
      graph.launch(stream);
      comm.synchronize(stream);
      return cluster->now() - start;
    };
    replay();
    const auto awake = replay();
    for (int turn = 1; turn <= 5; ++turn) {
      const std::uint64_t steps = cluster->status(comm.rank()).steps;
      SimulatedCluster::sleep(turn * 2001ms - cluster->now());
      EXPECT_LT(cluster->status(comm.rank()).steps - steps, 3000);
      EXPECT_LT(replay(), 2 * awake + 1ms);
    }
    EXPECT_EQ(data.read()[0], 1 << 7);
  });
}

std::string label_of(const testing::TestParamInfo<Fabric>& fabric) {
  constexpr const char* labels[] = {"tcp", "rdma", "gpu_direct"};
  return labels[static_cast<int>(fabric.param)];
}

INSTANTIATE_TEST_SUITE_P(, GpuTraffic, testing::Values(Fabric::tcp, Fabric::rdma, Fabric::gpu_direct),
                         label_of);

TEST(TaggedTraffic, BetweenMappedGpusNeverVisitsTheHost) {
  SimulatedCluster cluster({.gpus = 2});
  cluster.launch(2, [&](int rank) {
    Communicator comm = Communicator::join(Job::from_environment(), Device(rank, Backend::emu));
    Buffer<int> data(comm.device(), numbers_from(7 * rank));
    const Mailbox mailbox(comm);
    comm.barrier(nullptr);
    comm.synchronize(nullptr);
    const std::uint64_t before = cluster.gpu_counters().host_copy_bytes;
    (rank == 0 ? mailbox.send(data.span().data(), bytes, 1, 0, nullptr)
               : mailbox.receive(data.span().data(), bytes, 0, 0, nullptr))
        .wait();
    if (rank == 0) return;
    EXPECT_EQ(cluster.gpu_counters().host_copy_bytes, before);
    EXPECT_EQ(data.read(), numbers_from(0));
    EXPECT_EQ(cluster.gpu_counters().host_copy_bytes, before + bytes);
  });
  EXPECT_EQ(cluster.run(), "");
}

TEST(GpuDirectSetting, IsRefusedWhereItCannotHold) {
  for (const auto& [value, cause] :
       {std::pair{"yes", "none of auto, off and as_host"}, {"as_host", "needs the ucx or the mpi"}}) {
    SimulatedCluster cluster({.machines = 2, .gpus = 1});
    cluster.launch(1,
                   [](int /*rank*/) { Communicator::join(Job::from_environment(), Device(0, Backend::emu)); },
                   {{"LOCKSTEP_GPU_DIRECT", value}});
    EXPECT_THAT(cluster.run(), testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace lockstep::emulator
