// Making and ending communicators.
#include <future>

#include "gpu/nccl/clique.h"
#include "support/system.h"

namespace lockstep::test {
namespace {

using Comms = std::vector<ncclComm_t>;

ncclUniqueId new_id() {
  ncclUniqueId id;
  must(ncclGetUniqueId(&id));
  return id;
}

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

// It returns from each call although the other rank has not made its own.
Comms non_blocking_pair() {
  const ncclUniqueId id = new_id();
  ncclConfig_t config = non_blocking();
  Comms comms(2);
  for (const int rank : {0, 1}) {
    must(cudaSetDevice(rank));
    EXPECT_EQ(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config), ncclInProgress);
    EXPECT_TRUE(rank == 1 || async_state(comms[0]) == ncclInProgress);
  }
  for (ncclComm_t comm : comms) must(settled_state(comm));
  return comms;
}

Ints rank_size_device(ncclComm_t comm) {
  Ints facts(3);
  must(ncclCommUserRank(comm, &facts[0]));
  must(ncclCommCount(comm, &facts[1]));
  must(ncclCommCuDevice(comm, &facts[2]));
  return facts;
}

void expect_adds_up(const Clique& clique) {
  const auto data = clique.ramps(1);
  for (ncclComm_t comm : clique.comms) must(settled_state(comm));
  const ncclResult_t result = clique.add_up(data, 1);
  ASSERT_TRUE(result == ncclSuccess || result == ncclInProgress) << result;
  for (ncclComm_t comm : clique.comms) must(settled_state(comm));
  EXPECT_EQ(clique.read(data), PerRank(clique.size(), {50 * clique.size() * (clique.size() - 1)}));
}

// Leaves rank 0's kernel waiting for rank 1's, whose graph is never launched.
void get_stuck(const Clique& clique, const std::deque<DeviceInts>& data) {
  cudaGraph_t graphs[2] = {};
  cudaGraphExec_t executable = nullptr;
  for (cudaStream_t stream : clique.streams)
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  must(clique.add_up(data, 1));
  for (const int rank : {0, 1}) must(cudaStreamEndCapture(clique.streams[rank], &graphs[rank]));
  must(cudaGraphInstantiate(&executable, graphs[0], 0));
  must(cudaGraphLaunch(executable, clique.streams[0]));
  for (int i = 0; i < 100; ++i) ASSERT_EQ(cudaStreamQuery(clique.streams[0]), cudaErrorNotReady);
}

TEST(NcclLifecycle, InitAllFollowsTheDeviceList) {
  const int devices[] = {5, 2, 7};
  Comms comms(3);
  must(ncclCommInitAll(comms.data(), 3, devices));
  EXPECT_EQ(rank_size_device(comms[1]), (Ints{1, 3, 2}));
  expect_adds_up(Clique(comms));
  expect_failure(ncclCommDestroy(comms[0]), ncclInvalidArgument, "was destroyed");
}

TEST(NcclLifecycle, AGroupInitsRanksOnTheirCurrentDevices) {
  ncclUniqueId ids[] = {new_id(), new_id()};
  Comms comms(3);
  ncclGroupStart();
  for (const int rank : {2, 0, 1}) {
    must(cudaSetDevice(3 + rank));
    must(ncclCommInitRankScalable(&comms[rank], 3, rank, 2, ids, nullptr));
  }
  must(ncclGroupEnd());
  EXPECT_EQ(rank_size_device(comms[2]), (Ints{2, 3, 5}));
  expect_adds_up(Clique(comms));
}

TEST(NcclLifecycle, BadSetUpIsNamed) {
  const ncclUniqueId id = new_id();
  const int absent = 8;
  ncclComm_t comm = nullptr;
  ncclConfig_t blank{}, odd = non_blocking();
  odd.blocking = 2;
  expect_failure(ncclCommInitRank(&comm, 2, id, 2), ncclInvalidArgument, "rank is 2");
  expect_failure(ncclCommInitRank(&comm, 0, id, 0), ncclInvalidArgument, "nranks is 0");
  expect_failure(ncclCommInitRank(&comm, 2, {}, 0), ncclInvalidArgument, "unique id");
  expect_failure(ncclCommInitRankConfig(&comm, 1, id, 0, &blank), ncclInvalidArgument,
                 "NCCL_CONFIG_INITIALIZER");
  expect_failure(ncclCommInitRankConfig(&comm, 1, id, 0, &odd), ncclInvalidArgument, "blocking is 2");
  odd.blocking = 1;
  odd.maxCTAs = 0;
  expect_failure(ncclCommInitRankConfig(&comm, 1, id, 0, &odd), ncclInvalidArgument, "maxCTAs is 0");
  expect_failure(ncclCommInitAll(&comm, 1, &absent), ncclInvalidArgument, "device is 8");
  const Setting timeout("LOCKSTEP_NCCL_TIMEOUT_MS", "soon");
  expect_failure(ncclCommInitAll(&comm, 1, nullptr), ncclInvalidArgument, "LOCKSTEP_NCCL_TIMEOUT_MS");
  EXPECT_EQ(comm, nullptr);
}

TEST(NcclLifecycle, OneRanksMaxCtasBoundsTheBlocksOfAll) {
  constexpr int count = 1 << 16;
  const auto blocks_with = [](int most) {
    const ncclUniqueId id = new_id();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    Comms comms(2);
    ncclGroupStart();
    for (const int rank : {0, 1}) {
      must(cudaSetDevice(rank));
      config.maxCTAs = rank == 1 ? most : NCCL_CONFIG_UNDEF_INT;
      must(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config));
    }
    must(ncclGroupEnd());
    const Clique clique(comms);
    const auto data = clique.ramps(count);
    cudaGraph_t graphs[2] = {};
    for (cudaStream_t stream : clique.streams)
      must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    must(clique.add_up(data, count));
    for (const int rank : {0, 1}) must(cudaStreamEndCapture(clique.streams[rank], &graphs[rank]));
    std::size_t size = 0;
    must(cudaGraphGetNodes(graphs[0], nullptr, &size));
    std::vector<cudaGraphNode_t> nodes(size);
    must(cudaGraphGetNodes(graphs[0], nodes.data(), &size));
    std::erase_if(nodes, [](cudaGraphNode_t node) {
      cudaGraphNodeType type{};
      must(cudaGraphNodeGetType(node, &type));
      return type != cudaGraphNodeTypeKernel;
    });
    EXPECT_EQ(nodes.size(), 1);
    cudaKernelNodeParams kernel{};
    must(cudaGraphKernelNodeGetParams(nodes.at(0), &kernel));
    for (cudaGraph_t graph : graphs) must(cudaGraphDestroy(graph));
    return kernel.gridDim.x;
  };
  EXPECT_GT(blocks_with(NCCL_CONFIG_UNDEF_INT), 2);
  EXPECT_EQ(blocks_with(2), 2);
}

TEST(NcclLifecycle, AnAbortEndsASetUpThatWaitsForARankAndLeavesNoThread) {
  const auto give_up_waiting = [] {
    const ncclUniqueId id = new_id();
    ncclConfig_t config = non_blocking();
    Comms comms(2);
    for (const int rank : {0, 1}) {
      must(cudaSetDevice(rank));
      ASSERT_EQ(ncclCommInitRankConfig(&comms[rank], 3, id, rank, &config), ncclInProgress);
    }
    std::this_thread::sleep_for(20ms);
    for (ncclComm_t comm : comms) EXPECT_EQ(async_state(comm), ncclInProgress);
    for (ncclComm_t comm : comms) EXPECT_EQ(ncclCommAbort(comm), ncclSuccess);
  };
  give_up_waiting();
  const auto threads = thread_count();
  for (int attempt = 0; attempt < 4; ++attempt) give_up_waiting();
  EXPECT_TRUE(eventually([&] { return thread_count() <= threads; }));
  expect_adds_up(Clique(non_blocking_pair()));
}

TEST(NcclLifecycle, OneThreadDrivesRanksOnTheirOwnGpusWithoutAGroup) {
  const Clique pair(2);
  expect_adds_up(pair);
  const auto data = pair.ramps(3);
  for (int time = 0; time < 2; ++time) {
    pair.each([&](int rank) {
      must(ncclAllReduce(data[rank].data(), data[rank].data(), 3, ncclInt, ncclSum, pair.comms[rank],
                         pair.streams[rank]));
    });
  }
  EXPECT_EQ(pair.read(data), PerRank(2, {200, 204, 208}));
}

TEST(NcclLifecycle, AGroupSplitsByColorAndKey) {
  const Setting default_timeout("LOCKSTEP_NCCL_TIMEOUT_MS", "");
  const Clique all(5);
  Comms parts(5, all.comms[0]);
  must(all.group([&](int rank) {
    ncclCommSplit(all.comms[rank], rank == 4 ? NCCL_SPLIT_NOCOLOR : -2 * (rank % 2), -rank, &parts[rank],
                  nullptr);
  }));
  EXPECT_EQ(parts[4], nullptr);
  EXPECT_EQ(rank_size_device(parts[3]), (Ints{0, 2, 3}));
  expect_adds_up(Clique({parts[2], parts[0]}));
  expect_adds_up(Clique({parts[3], parts[1]}));
  expect_adds_up(all);
}

TEST(NcclLifecycle, ShrinkingClosesTheGaps) {
  const Clique all(4);
  int left_out[] = {2, 0};
  Comms rest(2);
  expect_failure(ncclCommShrink(all.comms[0], left_out, 2, &rest[0], nullptr, 0), ncclInvalidArgument,
                 "has this rank");
  must(all.group([&](int rank) {
    if (rank % 2 == 1)
      ncclCommShrink(all.comms[rank], left_out, 2, &rest[rank / 2], nullptr, NCCL_SHRINK_DEFAULT);
  }));
  EXPECT_EQ(rank_size_device(rest[1]), (Ints{1, 2, 3}));
  expect_adds_up(Clique(rest));
}

TEST(NcclLifecycle, ShrinkingWithAbortEndsAStuckKernel) {
  const Clique pair(2);
  const auto data = pair.ramps(1);
  get_stuck(pair, data);
  int left_out = 1;
  Comms rest(1);
  must(ncclCommShrink(pair.comms[0], &left_out, 1, &rest[0], nullptr, NCCL_SHRINK_ABORT));
  EXPECT_EQ(cudaStreamQuery(pair.streams[0]), cudaSuccess);
  expect_adds_up(Clique(rest));
}

TEST(NcclLifecycle, ARevokedCommunicatorTakesNoCallsAndStillSplits) {
  const Clique pair(2);
  const auto data = pair.ramps(1);
  get_stuck(pair, data);
  for (ncclComm_t comm : pair.comms) must(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
  EXPECT_EQ(cudaStreamQuery(pair.streams[0]), cudaSuccess);
  EXPECT_EQ(async_state(pair.comms[0]), ncclSuccess);
  expect_failure(pair.add_up(data, 1), ncclInvalidUsage, "revoked");
  EXPECT_EQ(ncclCommRevoke(pair.comms[0], 0), ncclInvalidArgument);
  EXPECT_EQ(ncclCommFinalize(pair.comms[0]), ncclInvalidArgument);
  Comms fresh(2);
  must(pair.group([&](int rank) { ncclCommSplit(pair.comms[rank], 0, rank, &fresh[rank], nullptr); }));
  expect_adds_up(Clique(fresh));
}

TEST(NcclLifecycle, FinalizingAndDestroyingFlush) {
  Clique pair(2);
  const auto data = pair.ramps(1);
  must(pair.add_up(data, 1));
  must(ncclCommFinalize(pair.comms[0]));
  EXPECT_EQ(data[0].read(), Ints{100});  // On the default stream, which does not wait for the call's.
  EXPECT_EQ(ncclCommFinalize(pair.comms[0]), ncclInvalidArgument);
  must(ncclCommDestroy(std::exchange(pair.comms[1], nullptr)));
  EXPECT_EQ(data[1].read(), Ints{100});
}

TEST(NcclLifecycle, StuckCommunicatorsAreAbortedInEitherOrder) {
  for (const int first : {0, 1}) {
    Clique cliques[] = {Clique(2), Clique(2)};
    const auto data = cliques[0].ramps(1), more = cliques[1].ramps(1);
    get_stuck(cliques[0], data);
    get_stuck(cliques[1], more);
    for (const int which : {first, 1 - first}) {
      must(ncclCommAbort(std::exchange(cliques[which].comms[0], nullptr)));
      EXPECT_TRUE(eventually([&] { return async_state(cliques[which].comms[1]) == ncclRemoteError; }));
      must(ncclCommAbort(std::exchange(cliques[which].comms[1], nullptr)));
    }
    for (const Clique& clique : cliques) EXPECT_EQ(cudaStreamSynchronize(clique.streams[0]), cudaSuccess);
  }
}

TEST(NcclLifecycle, ARankThatIsDoneAbortsWithoutHarmToOthers) {
  Clique clique(3);
  const auto data = clique.ramps(1);
  must(clique.add_up(data, 1));
  must(cudaStreamSynchronize(clique.streams[0]));
  must(ncclCommAbort(std::exchange(clique.comms[0], nullptr)));
  EXPECT_EQ(data[2].read(clique.streams[2]), Ints{300});
  EXPECT_EQ(async_state(clique.comms[2]), ncclSuccess);
}

TEST(NcclLifecycle, ACallThatNeedsARankThatHasLeftEndsAtOnce) {
  for (const auto leave : {ncclCommDestroy, ncclCommAbort}) {
    for (const bool receives : {false, true}) {
      Clique clique(2);
      const auto data = clique.ramps(1);
      must(leave(std::exchange(clique.comms[0], nullptr)));
      int* const own = data[1].data();
      const ncclResult_t result =
          receives ? ncclRecv(own, 1, ncclInt, 0, clique.comms[1], clique.streams[1])
                   : ncclAllReduce(own, own, 1, ncclInt, ncclSum, clique.comms[1], clique.streams[1]);
      must(cudaStreamSynchronize(clique.streams[1]));
      expect_failure(result != ncclSuccess ? result : async_state(clique.comms[1]), ncclRemoteError,
                     "rank 0 destroyed");
      must(ncclCommAbort(std::exchange(clique.comms[1], nullptr)));
    }
  }
}

TEST(NcclLifecycle, AfterACaptureAnAbortEndsOnlyWhatNeedsTheRank) {
  Clique clique(3);
  const auto data = clique.ramps(1);
  cudaGraph_t graphs[3] = {};
  cudaGraphExec_t executable = nullptr;
  for (cudaStream_t stream : clique.streams)
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  must(clique.add_up(data, 1));
  for (const int rank : {0, 1, 2}) must(cudaStreamEndCapture(clique.streams[rank], &graphs[rank]));
  must(ncclCommAbort(std::exchange(clique.comms[0], nullptr)));
  must(ncclRecv(data[2].data(), 1, ncclInt, 1, clique.comms[2], clique.streams[2]));
  must(ncclSend(data[1].data(), 1, ncclInt, 2, clique.comms[1], clique.streams[1]));
  EXPECT_EQ(data[2].read(clique.streams[2]), Ints{100});
  EXPECT_EQ(async_state(clique.comms[2]), ncclSuccess);
  must(cudaGraphInstantiate(&executable, graphs[2], 0));
  must(cudaGraphLaunch(executable, clique.streams[2]));
  must(cudaStreamSynchronize(clique.streams[2]));
  expect_failure(async_state(clique.comms[2]), ncclRemoteError, "aborted by rank 0");
}

TEST(NcclLifecycle, AWatchdogsAbortEndsABlockedCall) {
  Clique pair(2);
  const auto data = pair.ramps(1);
  ncclComm_t comm = std::exchange(pair.comms[0], nullptr);
  auto blocked = std::async(std::launch::async, [&] {
    ncclRecv(data[0].data(), 1, ncclInt, 1, comm, pair.streams[0]);  // It waits too, if ranks share a GPU.
    return cudaStreamSynchronize(pair.streams[0]);
  });
  EXPECT_EQ(blocked.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  must(ncclCommAbort(comm));
  EXPECT_EQ(blocked.get(), cudaSuccess);
}

TEST(NcclLifecycle, ATimeOutNamesTheMissingRank) {
  const Setting timeout("LOCKSTEP_NCCL_TIMEOUT_MS", "50");
  const Clique pair(2);
  const auto data = pair.ramps(1);
  const ncclResult_t result = ncclRecv(data[0].data(), 1, ncclInt, 1, pair.comms[0], pair.streams[0]);
  if (!pair.has_a_gpu_each()) return expect_failure(result, ncclSystemError, "rank 0 waits for rank 1");
  must(result);
  must(cudaStreamSynchronize(pair.streams[0]));
  expect_failure(async_state(pair.comms[0]), ncclSystemError, "rank 0 waited for rank 1");
}

TEST(NcclNonBlocking, OneThreadDrivesRanksWithoutAGroup) {
  const Clique pair(non_blocking_pair());
  const auto data = pair.ramps(1);
  const auto broadcast = [&](int rank) {
    return ncclBcast(data[rank].data(), 1, ncclInt, 1, pair.comms[rank], pair.streams[rank]);
  };
  EXPECT_EQ(broadcast(0), ncclInProgress);
  EXPECT_EQ(async_state(pair.comms[0]), ncclInProgress);
  expect_failure(broadcast(0), ncclInvalidArgument, "in progress");
  EXPECT_EQ(broadcast(1), ncclInProgress);
  for (ncclComm_t comm : pair.comms) must(settled_state(comm));
  EXPECT_EQ(pair.read(data), PerRank(2, {100}));

  Comms parts(2);
  for (const int rank : {0, 1})
    EXPECT_EQ(ncclCommSplit(pair.comms[rank], 0, rank, &parts[rank], nullptr), ncclInProgress);
  for (ncclComm_t comm : pair.comms) must(settled_state(comm));
  expect_adds_up(Clique(parts));
  for (ncclComm_t comm : pair.comms) EXPECT_EQ(ncclCommFinalize(comm), ncclInProgress);
  for (ncclComm_t comm : pair.comms) must(settled_state(comm));
}

TEST(NcclNonBlocking, ARankThatAShrinkLeavesOutMayGoOnToASplit) {
  const Clique pair(non_blocking_pair());
  int left_out = 0;
  Comms parts(2), rest(1);
  ASSERT_EQ(ncclCommSplit(pair.comms[0], 0, 0, &parts[0], nullptr), ncclInProgress);
  std::this_thread::sleep_for(
      std::chrono::milliseconds(20));  // Either order must work, and this is the hard one.
  ASSERT_EQ(ncclCommShrink(pair.comms[1], &left_out, 1, &rest[0], nullptr, 0), ncclInProgress);
  ASSERT_EQ(settled_state(pair.comms[1]), ncclSuccess);
  ASSERT_EQ(ncclCommSplit(pair.comms[1], 0, 1, &parts[1], nullptr), ncclInProgress);
  for (ncclComm_t comm : pair.comms) must(settled_state(comm));
  expect_adds_up(Clique(rest));
  expect_adds_up(Clique(parts));
}

TEST(NcclNonBlocking, AMismatchIsAnAsyncError) {
  const Clique pair(non_blocking_pair()), blocking(1);
  const auto data = pair.ramps(1);
  ncclGroupStart();
  ncclBcast(data[0].data(), 1, ncclInt, 0, pair.comms[0], nullptr);
  ncclBcast(data[0].data(), 1, ncclInt, 0, blocking.comms[0], nullptr);
  expect_failure(ncclGroupEnd(), ncclInvalidArgument, "both blocking and non-blocking");
  for (const int rank : {0, 1})
    ncclBcast(data[rank].data(), 1, ncclInt, rank, pair.comms[rank], pair.streams[rank]);
  // A rank launches without waiting for the other, so it may learn of the mismatch only on its stream.
  for (ncclComm_t comm : pair.comms) settled_state(comm);
  for (const int rank : {0, 1}) cudaStreamSynchronize(pair.streams[rank]);
  for (ncclComm_t comm : pair.comms)
    expect_failure(settled_state(comm), ncclInvalidUsage, "disagree on root");
}

TEST(NcclNonBlocking, SetUpAndCallsInProgressCanBeAborted) {
  ncclConfig_t config = non_blocking();
  ncclComm_t lonely = nullptr;
  ASSERT_EQ(ncclCommInitRankConfig(&lonely, 2, new_id(), 0, &config), ncclInProgress);
  expect_failure(ncclCommDestroy(lonely), ncclInvalidArgument, "in progress");
  EXPECT_EQ(ncclCommAbort(lonely), ncclSuccess);

  const Clique pair(non_blocking_pair());
  const auto data = pair.ramps(1);
  ASSERT_EQ(ncclRecv(data[0].data(), 1, ncclInt, 1, pair.comms[0], pair.streams[0]), ncclInProgress);
  EXPECT_EQ(ncclCommRevoke(pair.comms[0], 0), ncclInProgress);
  EXPECT_EQ(settled_state(pair.comms[0]), ncclSuccess);
}

}  // namespace
}  // namespace lockstep::test
