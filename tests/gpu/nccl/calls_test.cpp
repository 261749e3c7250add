// Collectives, messages and groups, with one thread for all GPUs.
#include <cstring>

#include "gpu/nccl/clique.h"
#include "lockstep/reference.h"

namespace lockstep::test {
namespace {

using reference::Bytes;

TEST(NcclCalls, EachTypeAndOperatorGivesTheReferenceBits) {
  const std::pair<ncclDataType_t, Type> types[] = {
      {ncclInt8, Type::i8},       {ncclUint8, Type::u8},          {ncclInt32, Type::i32},
      {ncclUint32, Type::u32},    {ncclInt64, Type::i64},         {ncclUint64, Type::u64},
      {ncclFloat16, Type::f16},   {ncclFloat32, Type::f32},       {ncclFloat64, Type::f64},
      {ncclBfloat16, Type::bf16}, {ncclFloat8e4m3, Type::f8e4m3}, {ncclFloat8e5m2, Type::f8e5m2}};
  const std::pair<ncclRedOp_t, Op> ops[] = {
      {ncclSum, Op::sum}, {ncclProd, Op::prod}, {ncclMax, Op::max}, {ncclMin, Op::min}, {ncclAvg, Op::avg}};
  constexpr std::size_t bytes = 136;
  const Setting exact("LOCKSTEP_NCCL_REPRODUCIBLE", "1");
  const Clique clique(3);
  std::vector<Bytes> values(3, Bytes(bytes));
  std::vector<reference::Contribution> contributions;
  std::deque<DeviceArray<std::byte>> inputs, outputs;
  clique.each([&](int rank) {
    for (std::size_t i = 0; i < bytes; ++i)
      values[rank][i] = static_cast<std::byte>((i * i + 89) * (2 * rank + 37) >> 2);
    contributions.push_back({values[rank]});
    inputs.emplace_back(values[rank]);
    outputs.emplace_back(bytes);
  });
  for (const auto& type : types) {
    for (const auto& op : ops) {
      const Call call{
          .type = type.second, .op = op.second, .count = bytes / size_of(type.second), .wraps_average = true};
      must(clique.group([&](int rank) {
        ncclAllReduce(inputs[rank].data(), outputs[rank].data(), call.count, type.first, op.first,
                      clique.comms[rank], clique.streams[rank]);
      }));
      EXPECT_EQ(outputs[2].read(clique.streams[2]), reference::evaluate(call, contributions)[2])
          << describe(call);
    }
  }
}

// What the first of eight ranks gets from a reduce-scatter, where all of rank r's elements are `element(r)`.
template <class T>
T reduced_by_eight(ncclDataType_t type, ncclRedOp_t op, const std::function<T(int rank)>& element) {
  constexpr std::size_t count = 16;
  const Clique clique(8);
  std::deque<DeviceArray<T>> inputs, outputs;
  clique.each([&](int rank) {
    inputs.emplace_back(std::vector<T>(8 * count, element(rank)));
    outputs.emplace_back(count);
  });
  must(clique.group([&](int rank) {
    ncclReduceScatter(inputs[rank].data(), outputs[rank].data(), count, type, op, clique.comms[rank],
                      clique.streams[rank]);
  }));
  return outputs[0].read(clique.streams[0]).back();
}

TEST(NcclCalls, AGroupMayHoldThousandsOfMessages) {
  constexpr int count = 2050;
  const Clique pair(2);
  const auto sent = pair.ramps(count), received = pair.ramps(count);
  must(pair.group([&](int rank) {
    for (int i = 0; i < count; ++i) {
      must(ncclSend(sent[rank].data() + i, 1, ncclInt, 1 - rank, pair.comms[rank], pair.streams[rank]));
      must(ncclRecv(received[rank].data() + i, 1, ncclInt, 1 - rank, pair.comms[rank], pair.streams[rank]));
    }
  }));
  const PerRank inputs = pair.read(sent);
  EXPECT_EQ(pair.read(received), (PerRank{inputs[1], inputs[0]}));
}

TEST(NcclCalls, AveragesOfIntegersWrapAsNcclsDoAndThoseOfHalvesDoNotOverflow) {
  EXPECT_EQ(reduced_by_eight<std::uint8_t>(ncclUint8, ncclAvg, [](int) { return 200; }), 8 * 200 % 256 / 8);
  EXPECT_EQ(reduced_by_eight<std::uint16_t>(ncclHalf, ncclAvg, [](int) { return 0x7800; }), 0x7800);
}

TEST(NcclCalls, TakeWidePartialsFromTheEnvironment) {
  const Setting wrong("LOCKSTEP_NCCL_WIDE_PARTIALS", "2");
  ncclComm_t comm = nullptr;
  EXPECT_NE(ncclCommInitAll(&comm, 1, nullptr), ncclSuccess);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("LOCKSTEP_NCCL_WIDE_PARTIALS"));
  const Setting wide("LOCKSTEP_NCCL_WIDE_PARTIALS", "1");
  // In bf16, 256 and seven ones make 263, which rounds to 264.
  EXPECT_EQ(reduced_by_eight<std::uint16_t>(ncclBfloat16, ncclSum,
                                            [](int rank) { return rank == 1 ? 0x4380 : 0x3f80; }),
            0x4384);
}

// Each of two ranks has four numbers, 100 r + i, in both buffers. `call` gives them to NCCL.
PerRank outputs_of(const std::function<void(int rank, int* in, int* out, ncclComm_t, cudaStream_t)>& call) {
  const Clique clique(2);
  const auto inputs = clique.ramps(4), outputs = clique.ramps(4);
  must(clique.group([&](int rank) {
    call(rank, inputs[rank].data(), outputs[rank].data(), clique.comms[rank], clique.streams[rank]);
  }));
  EXPECT_EQ(clique.read(inputs), (PerRank{{0, 1, 2, 3}, {100, 101, 102, 103}}));
  return clique.read(outputs);
}

#define OUTPUTS_OF(...)                                                                         \
  outputs_of([]([[maybe_unused]] int rank, [[maybe_unused]] int* in, int* out, ncclComm_t comm, \
                cudaStream_t stream) { __VA_ARGS__; })

TEST(NcclCalls, EachCollectiveOutOfPlace) {
  EXPECT_EQ(OUTPUTS_OF(ncclReduce(in, rank == 1 ? out : nullptr, 3, ncclInt, ncclSum, 1, comm, stream)),
            (PerRank{{0, 1, 2, 3}, {100, 102, 104, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclBroadcast(rank == 1 ? in + 1 : nullptr, out, 2, ncclInt, 1, comm, stream)),
            (PerRank{{101, 102, 2, 3}, {101, 102, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclAllGather(in, out, 2, ncclInt, comm, stream)), PerRank(2, {0, 1, 100, 101}));
  EXPECT_EQ(OUTPUTS_OF(ncclReduceScatter(in, out, 2, ncclInt, ncclSum, comm, stream)),
            (PerRank{{100, 102, 2, 3}, {104, 106, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclAlltoAll(in, out, 2, ncclInt, comm, stream)),
            (PerRank{{0, 1, 100, 101}, {2, 3, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclGather(in, out, 2, ncclInt, 1, comm, stream)),
            (PerRank{{0, 1, 2, 3}, {0, 1, 100, 101}}));
  EXPECT_EQ(OUTPUTS_OF(ncclScatter(in, out, 2, ncclInt, 1, comm, stream)),
            (PerRank{{100, 101, 2, 3}, {102, 103, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclAllReduce(nullptr, out, 0, ncclInt, ncclSum, comm, stream)),
            (PerRank{{0, 1, 2, 3}, {100, 101, 102, 103}}));
}

TEST(NcclCalls, EachCollectiveInPlace) {
  EXPECT_EQ(OUTPUTS_OF(ncclReduce(out, out, 2, ncclInt, ncclMax, 0, comm, stream)),
            (PerRank{{100, 101, 2, 3}, {100, 101, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclBcast(out, 4, ncclInt, 1, comm, stream)), PerRank(2, {100, 101, 102, 103}));
  EXPECT_EQ(OUTPUTS_OF(ncclAllGather(out + 2 * rank, out, 2, ncclInt, comm, stream)),
            PerRank(2, {0, 1, 102, 103}));
  EXPECT_EQ(OUTPUTS_OF(ncclReduceScatter(out, out + 2 * rank, 2, ncclInt, ncclSum, comm, stream)),
            (PerRank{{100, 102, 2, 3}, {100, 101, 104, 106}}));
  EXPECT_EQ(OUTPUTS_OF(ncclGather(out + 2 * rank, out, 2, ncclInt, 1, comm, stream)),
            (PerRank{{0, 1, 2, 3}, {0, 1, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclScatter(out, out + 2 * rank, 2, ncclInt, 1, comm, stream)),
            (PerRank{{100, 101, 2, 3}, {100, 101, 102, 103}}));
}

TEST(NcclCalls, AnExchangeMayUseOneBuffer) {
  EXPECT_EQ(OUTPUTS_OF(ncclAlltoAll(out, out, 2, ncclInt, comm, stream)),
            (PerRank{{0, 1, 100, 101}, {2, 3, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclSend(out, 3, ncclInt, 1 - rank, comm, stream),
                       ncclRecv(out + 1, 3, ncclInt, 1 - rank, comm, stream)),
            (PerRank{{0, 100, 101, 102}, {100, 0, 1, 2}}));
}

TEST(NcclCalls, AnyOverlapReadsTheInputAsItWas) {
  EXPECT_EQ(OUTPUTS_OF(ncclAllReduce(out, out + 1, 3, ncclInt, ncclSum, comm, stream)),
            (PerRank{{0, 100, 102, 104}, {100, 100, 102, 104}}));
  EXPECT_EQ(OUTPUTS_OF(ncclReduce(out + 1, out, 3, ncclInt, ncclSum, 1, comm, stream)),
            (PerRank{{0, 1, 2, 3}, {102, 104, 106, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclBroadcast(out + 1, out, 3, ncclInt, 0, comm, stream)),
            (PerRank{{1, 2, 3, 3}, {1, 2, 3, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclReduceScatter(out, out, 2, ncclInt, ncclSum, comm, stream)),
            (PerRank{{100, 102, 2, 3}, {104, 106, 102, 103}}));
  EXPECT_EQ(OUTPUTS_OF(ncclAllGather(out, out, 2, ncclInt, comm, stream)), PerRank(2, {0, 1, 100, 101}));
  EXPECT_EQ(OUTPUTS_OF(ncclGather(out, out, 2, ncclInt, 1, comm, stream)),
            (PerRank{{0, 1, 2, 3}, {0, 1, 100, 101}}));
  EXPECT_EQ(OUTPUTS_OF(ncclScatter(out, out, 2, ncclInt, 1, comm, stream)),
            (PerRank{{100, 101, 2, 3}, {102, 103, 102, 103}}));
}

TEST(NcclCalls, ThoseThatOnlyMoveDataNeedEqualBytes) {
  const auto count = [](int rank) { return rank == 0 ? 2 : 8; };
  const auto type = [](int rank) { return rank == 0 ? ncclInt : ncclChar; };
  const Clique pair(2);
  const auto inputs = pair.ramps(4), outputs = pair.ramps(20);
  must(pair.group([&](int rank) {
    int *const in = inputs[rank].data(), *const out = outputs[rank].data();
    const auto [comm, stream] = std::pair(pair.comms[rank], pair.streams[rank]);
    ncclBroadcast(in, out, count(rank), type(rank), 0, comm, stream);
    ncclAllGather(in, out + 2, count(rank), type(rank), comm, stream);
    ncclAlltoAll(in, out + 6, count(rank), type(rank), comm, stream);
    ncclGather(in, out + 10, count(rank), type(rank), 1, comm, stream);
    ncclScatter(in, out + 14, count(rank), type(rank), 0, comm, stream);
    ncclSend(in, count(rank), type(rank), 1 - rank, comm, stream);
    ncclRecv(out + 16, count(rank), type(rank), 1 - rank, comm, stream);
  }));
  EXPECT_EQ(pair.read(outputs)[1],
            (Ints{0, 1, 0, 1, 100, 101, 2, 3, 102, 103, 0, 1, 100, 101, 2, 3, 0, 1, 118, 119}));
}

TEST(NcclCalls, EmptyOnesNeedNoPartner) {
  const Clique pair(2);
  const auto data = pair.ramps(2);
  must(ncclAllReduce(nullptr, nullptr, 0, ncclInt, ncclSum, pair.comms[0], pair.streams[0]));
  must(ncclSend(nullptr, 0, ncclInt, 0, pair.comms[1], pair.streams[1]));
  must(ncclRecv(nullptr, 0, ncclInt, 0, pair.comms[1], pair.streams[1]));
  must(pair.add_up(data, 2));
  EXPECT_EQ(pair.read(data), PerRank(2, {100, 102}));
}

TEST(NcclCalls, EightSendsOrFourMebibytesEndBeforeTheirReceives) {
  const Clique pair(2);
  if (!pair.has_a_gpu_each()) GTEST_SKIP() << "ranks on one GPU share their launches";
  for (const auto& [messages, count] : {std::pair(8, 3), std::pair(1, 1 << 20)}) {
    const auto data = pair.ramps(messages * count);
    for (int i = 0; i < messages; ++i)
      must(ncclSend(data[0].data() + i * count, count, ncclInt, 1, pair.comms[0], pair.streams[0]));
    const Ints sent = data[0].read(pair.streams[0]);
    for (int i = 0; i < messages; ++i)
      must(ncclRecv(data[1].data() + i * count, count, ncclInt, 0, pair.comms[1], pair.streams[1]));
    EXPECT_TRUE(data[1].read(pair.streams[1]) == sent);
  }
}

TEST(NcclCalls, AGroupMixesCollectivesAndMessagesAndNests) {
  const auto calls = [](int rank, int* in, int* out, ncclComm_t comm, cudaStream_t stream) {
    ncclGroupStart();
    ncclRecv(out, 1, ncclInt, 1 - rank, comm, stream);
    ncclAllReduce(in + 1, out + 1, 1, ncclInt, ncclSum, comm, stream);
    ncclSend(in + 3, 1, ncclInt, 1 - rank, comm, stream);
    EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
    ncclSend(in, 2, ncclInt, rank, comm, stream);
    ncclRecv(out + 2, 2, ncclInt, rank, comm, stream);
  };
  EXPECT_EQ(outputs_of(calls), (PerRank{{103, 102, 0, 1}, {3, 102, 100, 101}}));
}

TEST(NcclCalls, AllStreamsOfAGroupWaitForAllOfIt) {
  const Clique clique(2), other(2);
  const auto first = clique.ramps(1), second = clique.ramps(1);
  must(clique.group([&](int rank) {
    ncclBcast(first[rank].data(), 1, ncclInt, 1, clique.comms[rank], other.streams[rank]);
    ncclBcast(second[rank].data(), 1, ncclInt, 0, clique.comms[rank], clique.streams[rank]);
  }));
  EXPECT_EQ(other.read(second), PerRank(2, {0}));
  EXPECT_EQ(clique.read(first), PerRank(2, {100}));
}

TEST(NcclCalls, PremultipliedSumsReadAHostScalarAtOnceAndADeviceScalarLate) {
  const Clique clique(2);
  const auto data = clique.ramps(2), scalars = clique.ramps(1);
  must(cudaMemsetAsync(scalars[1].data(), 7, 1, clique.streams[1]));
  must(clique.group([&](int rank) {
    int factor = 3;
    ncclRedOp_t op = ncclSum;
    must(ncclRedOpCreatePreMulSum(&op, rank == 0 ? &factor : scalars[1].data(), ncclInt,
                                  rank == 0 ? ncclScalarHostImmediate : ncclScalarDevice,
                                  clique.comms[rank]));
    factor = 0;
    ncclAllReduce(data[rank].data(), data[rank].data(), 2, ncclInt, op, clique.comms[rank],
                  clique.streams[rank]);
    expect_failure(ncclRedOpDestroy(op, clique.comms[1 - rank]), ncclInvalidArgument,
                   "not made for this communicator");
    must(ncclRedOpDestroy(op, clique.comms[rank]));
  }));
  EXPECT_EQ(clique.read(data), PerRank(2, {700, 710}));
}

TEST(NcclCalls, GraphsReplayWithNewData) {
  const Clique clique(2);
  auto data = clique.ramps(2);
  cudaGraph_t graphs[2] = {};
  cudaGraphExec_t executables[2] = {};
  clique.each(
      [&](int rank) { must(cudaStreamBeginCapture(clique.streams[rank], cudaStreamCaptureModeGlobal)); });
  must(clique.group([&](int rank) {
    ncclAlltoAll(data[rank].data(), data[rank].data(), 1, ncclInt, clique.comms[rank], clique.streams[rank]);
  }));
  must(clique.add_up(data, 1));
  clique.each([&](int rank) { must(cudaStreamEndCapture(clique.streams[rank], &graphs[rank])); });
  clique.each([&](int rank) { must(cudaGraphInstantiate(&executables[rank], graphs[rank], 0)); });
  for (int k = 1; k <= 3; ++k) {
    clique.each([&](int rank) { data[rank].write({k * (rank + 1), 10 * k * (rank + 1)}); });
    clique.each([&](int rank) { must(cudaGraphLaunch(executables[rank], clique.streams[rank])); });
    EXPECT_EQ(clique.read(data), (PerRank{{11 * k, 2 * k}, {11 * k, 20 * k}}));
  }
  must(clique.add_up(data, 2));
  EXPECT_EQ(clique.read(data), PerRank(2, {66, 66}));
}

TEST(NcclCalls, SimulatingEstimatesAndRunsNothing) {
  const Clique clique(2);
  const auto data = clique.ramps(1);
  const auto simulate = [&](std::size_t count, int calls, bool messages = false) {
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    ncclGroupStart();
    for (int i = 0; i < 2 * calls; ++i) {
      int* buffer = data[i % 2].data();
      must(messages ? ncclSend(buffer, count, ncclInt, 1 - i % 2, clique.comms[i % 2], clique.streams[i % 2])
                    : ncclAllReduce(buffer, buffer, count, ncclInt, ncclSum, clique.comms[i % 2],
                                    clique.streams[i % 2]));
    }
    must(ncclGroupSimulateEnd(&info));
    return info.estimatedTime;
  };
  EXPECT_GT(simulate(1, 1), 0);
  EXPECT_FLOAT_EQ(simulate(1, 3), 3 * simulate(1, 1));
  EXPECT_GT(simulate(1 << 28, 1), 100 * simulate(1, 1));
  EXPECT_GT(simulate(1 << 28, 1, true), 100 * simulate(1, 1, true));
  EXPECT_EQ(clique.read(data), (PerRank{{0}, {100}}));
  ncclSimInfo_t blank{};
  ncclGroupStart();
  expect_failure(ncclGroupSimulateEnd(&blank), ncclInvalidArgument, "NCCL_SIM_INFO_INITIALIZER");
}

TEST(NcclCalls, BadArgumentsAreNamed) {
  const Clique clique(1), pair(2);
  const auto data = pair.ramps(4);
  int* const buffer = data[0].data();
  int on_host[4] = {};
  ncclComm_t comm = clique.comms[0];
  const auto bad = [](ncclResult_t result, const char* cause) {
    expect_failure(result, ncclInvalidArgument, cause);
  };
  bad(ncclBcast(buffer, 4, ncclInt, 0, nullptr, nullptr), "ncclBcast: comm is null");
  bad(ncclBcast(buffer, 4, ncclNumTypes, 0, comm, nullptr), "datatype is 12");
  bad(ncclBcast(buffer, 4, ncclInt, 1, comm, nullptr), "root");
  bad(ncclBcast(buffer, 5, ncclInt, 0, comm, nullptr), "allocation ends after 16");
  bad(ncclBcast(on_host, 4, ncclInt, 0, comm, nullptr), "not memory that GPU 0 can reach");
  bad(ncclBcast(data[1].data(), 4, ncclInt, 0, comm, nullptr), "is on GPU 1");
  bad(ncclBcast(buffer, 4, ncclInt, 0, comm, pair.streams[1]), "stream belongs to another GPU");
  bad(ncclAllReduce(buffer, buffer, 4, ncclInt, ncclMaxRedOp, comm, nullptr), "op is 2147483647");
  bad(ncclAllReduce(buffer, buffer, SIZE_MAX, ncclInt, ncclSum, comm, nullptr), "count");
  bad(ncclSend(buffer, 4, ncclInt, -1, comm, nullptr), "peer is -1");
  ncclRedOp_t op = ncclSum;
  must(ncclRedOpCreatePreMulSum(&op, on_host, ncclFloat, ncclScalarHostImmediate, comm));
  bad(ncclAllReduce(buffer, buffer, 4, ncclInt, op, comm, nullptr), "op was made for f32");
  expect_failure(ncclGroupEnd(), ncclInvalidUsage, "no group was started");
}

TEST(NcclCalls, AFailedGroupStartsNothingAndTheNextOneWorks) {
  const Clique clique(2);
  const auto data = clique.ramps(2);
  ncclGroupStart();
  must(clique.add_up(data, 2));
  EXPECT_EQ(ncclSend(data[0].data(), 1, ncclInt, 2, clique.comms[0], nullptr), ncclInvalidArgument);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
  must(clique.add_up(data, 2));
  EXPECT_EQ(clique.read(data), PerRank(2, {100, 102}));
}

TEST(NcclCalls, AMismatchEndsTheCommunicatorOfRanksWithAGpuEach) {
  const Clique clique(2);
  const auto data = clique.ramps(2);
  const auto broadcast = [&](int rank) {
    ncclBcast(data[rank].data(), 1 + rank, ncclInt, 0, clique.comms[rank], clique.streams[rank]);
  };
  expect_failure(clique.group(broadcast), ncclInvalidUsage, "count: rank 0 gave 4; rank 1 gave 8");
  EXPECT_EQ(clique.add_up(data, 2), clique.has_a_gpu_each() ? ncclInvalidUsage : ncclSuccess);
}

TEST(NcclCalls, RegisteredBuffersWork) {
  const Clique clique(1);
  ncclComm_t comm = clique.comms[0];
  void *buffer = nullptr, *handle = nullptr;
  ncclWindow_t window = nullptr;
  const DeviceInts data(Ints{5, 6});
  must(ncclMemAlloc(&buffer, 8));
  must(ncclCommRegister(comm, buffer, 8, &handle));
  must(ncclCommWindowRegister(comm, buffer, 8, &window, NCCL_WIN_COLL_SYMMETRIC));
  must(ncclAllGather(data.data(), buffer, 2, ncclInt, comm, nullptr));
  Ints result(2);
  must(cudaMemcpy(result.data(), buffer, 8, cudaMemcpyDefault));
  EXPECT_EQ(result, (Ints{5, 6}));
  must(ncclCommDeregister(comm, handle));
  must(ncclCommWindowDeregister(comm, window));
  expect_failure(ncclCommDeregister(comm, handle), ncclInvalidUsage, "not registered");
  must(ncclCommRegister(comm, result.data(), 9, &handle));
  must(ncclCommWindowRegister(comm, nullptr, 0, &window, 0));
  EXPECT_EQ(window, nullptr);
  expect_failure(ncclCommWindowRegister(comm, buffer, 9, &window, 0), ncclInvalidArgument, "ends after 8");
  expect_failure(ncclCommWindowRegister(comm, result.data(), 8, &window, 0), ncclInvalidArgument,
                 "not memory of its GPU");
  must(ncclMemFree(buffer));
  EXPECT_EQ(ncclMemFree(buffer), ncclUnhandledCudaError);
}

// The emulator would report a race between a rank's fill and its neighbour's copy.
TEST(NcclCalls, ASmallCallIsABarrierThoughItHasNoFence) {
  const Clique clique(3);
  const auto tokens = clique.ramps(3), own = clique.ramps(1), copies = clique.ramps(1);
  const auto exchange = [&](int rank) {
    for (const int step : {1, 2}) {
      ncclSend(tokens[rank].data(), 1, ncclInt, (rank + step) % 3, clique.comms[rank], clique.streams[rank]);
      ncclRecv(tokens[rank].data() + step, 1, ncclInt, (rank + step) % 3, clique.comms[rank],
               clique.streams[rank]);
    }
  };
  for (int round = 0; round < 4; ++round) {
    const auto barrier = [&] { must(round < 2 ? clique.add_up(tokens, 1) : clique.group(exchange)); };
    clique.each(
        [&](int rank) { must(cudaMemsetAsync(own[rank].data(), round, sizeof(int), clique.streams[rank])); });
    barrier();
    clique.each([&](int rank) {
      must(cudaMemcpyAsync(copies[rank].data(), own[(rank + 1) % 3].data(), sizeof(int), cudaMemcpyDefault,
                           clique.streams[rank]));
    });
    barrier();
  }
  EXPECT_EQ(clique.read(copies), PerRank(3, {0x03030303}));
}

}  // namespace
}  // namespace lockstep::test
