// LOCKSTEP_NCCL_STRICT. The other files show that the same programs pass without it.
#include <future>

#include "gpu/nccl/clique.h"

namespace lockstep::test {
namespace {

class NcclStrict : public testing::Test {
 protected:
  static ncclResult_t send(const Clique& pair, int rank, const DeviceInts& data) {
    return ncclSend(data.data(), 1, ncclInt, 1 - rank, pair.comms[rank], pair.streams[rank]);
  }
  static ncclResult_t receive(const Clique& pair, int rank, const DeviceInts& data) {
    return ncclRecv(data.data(), 1, ncclInt, 1 - rank, pair.comms[rank], pair.streams[rank]);
  }
  static void in_two_threads(const std::function<void(int rank)>& body) {
    auto other = std::async(std::launch::async, body, 1);
    body(0);
    other.get();
  }

  Setting strict{"LOCKSTEP_NCCL_STRICT", "1"};
};

TEST_F(NcclStrict, GroupsAndThreadsAndAnsweredSendsPass) {
  const Clique pair(2), other(2);
  const auto data = pair.ramps(1), more = pair.ramps(1);
  must(pair.add_up(data, 1));
  in_two_threads([&](int rank) {
    must(rank == 0 ? send(pair, rank, data[rank]) : receive(pair, rank, more[rank]));
    must(rank == 1 ? send(pair, rank, data[rank]) : receive(pair, rank, more[rank]));
  });
  EXPECT_EQ(pair.read(more), PerRank(2, {100}));
  const auto last = pair.ramps(1);
  must(pair.group([&](int rank) {
    send(rank == 0 ? pair : other, rank, more[rank]);
    receive(rank == 0 ? other : pair, rank, last[rank]);
  }));
  EXPECT_EQ(last[0].read(other.streams[0]), Ints{100});
  EXPECT_EQ(last[1].read(pair.streams[1]), Ints{100});
}

TEST_F(NcclStrict, SendsThatNeedBufferingTimeOutOnOneCommunicatorOrTwo) {
  const Setting timeout("LOCKSTEP_NCCL_TIMEOUT_MS", "100");
  for (const int communicators : {1, 2}) {
    const Clique pairs[] = {Clique(2), Clique(2)};
    const auto sent = pairs[0].ramps(1), received = pairs[0].ramps(1);
    in_two_threads([&](int rank) {
      send(pairs[rank % communicators], rank, sent[rank]);
      receive(pairs[(1 - rank) % communicators], rank, received[rank]);
    });
    for (const Clique& pair : pairs) pair.read(sent);
    const ncclResult_t first = async_state(pairs[0].comms[0]);
    expect_failure(first != ncclSuccess ? first : async_state(pairs[1].comms[1]), ncclSystemError,
                   "counts on buffering: put the sends and receives in one group");
  }
}

TEST_F(NcclStrict, RanksOnOneGpuAreNamed) {
  const int devices[] = {1, 0, 1};
  ncclComm_t comms[3] = {};
  expect_failure(ncclCommInitAll(comms, 3, devices), ncclInvalidUsage, "ranks 0, 2 are on one GPU");
  for (ncclComm_t comm : comms) must(ncclCommAbort(comm));
}

TEST_F(NcclStrict, AGroupThatWasLeftOutIsNamed) {
  const Clique adding(2), sending(2);
  const auto data = adding.ramps(1), more = adding.ramps(1);
  const auto add_up = [&](int rank) {
    return ncclAllReduce(data[rank].data(), data[rank].data(), 1, ncclInt, ncclSum, adding.comms[rank],
                         adding.streams[rank]);
  };
  must(add_up(0));
  expect_failure(add_up(1), ncclInvalidUsage,
                 "a group was left out: this thread called ncclAllReduce for rank 1");
  must(receive(sending, 1, more[1]));
  expect_failure(send(sending, 0, more[0]), ncclInvalidUsage, "the matching call for rank 1");
}

TEST_F(NcclStrict, ASendOfWhatItsGroupReceivesIsNamed) {
  const Clique alone(1);
  const auto data = alone.ramps(3);
  const auto exchange = [&](int shift) {
    return alone.group([&](int) {
      ncclRecv(data[0].data(), 2, ncclInt, 0, alone.comms[0], alone.streams[0]);
      ncclSend(data[0].data() + shift, 2, ncclInt, 0, alone.comms[0], alone.streams[0]);
    });
  };
  must(exchange(0));
  expect_failure(exchange(1), ncclInvalidArgument, "reads memory that a receive of its group writes");
}

TEST_F(NcclStrict, TypesAndEmptyCallsAndOverlapsAndArgumentsAreChecked) {
  const Clique typed(2), empty(2), alone(1);
  const auto data = typed.ramps(2);
  const auto broadcast = [&](const Clique& pair, std::size_t count, ncclDataType_t type) {
    return pair.group([&](int rank) {
      ncclBcast(data[rank].data(), rank == 0 ? 1 : count, rank == 0 ? ncclInt : type, 0, pair.comms[rank],
                pair.streams[rank]);
    });
  };
  expect_failure(broadcast(typed, 4, ncclChar), ncclInvalidUsage, "disagree on type");
  typed.read(data);
  expect_failure(broadcast(empty, 0, ncclInt), ncclInvalidUsage, "disagree on count");
  const auto three = alone.ramps(3);
  int* const buffer = three[0].data();
  void* handle = nullptr;
  ncclComm_t part = nullptr;
  expect_failure(ncclAllReduce(buffer, buffer + 1, 2, ncclInt, ncclSum, alone.comms[0], nullptr),
                 ncclInvalidArgument, "overlap");
  expect_failure(ncclCommRegister(alone.comms[0], buffer, 13, &handle), ncclInvalidArgument, "ends after 12");
  expect_failure(ncclCommSplit(alone.comms[0], -2, 0, &part, nullptr), ncclInvalidArgument, "color is -2");
}

}  // namespace
}  // namespace lockstep::test
