// `lockstep check` over every transport, and on two nodes.
#include <thread>

#include "launch.h"

namespace lockstep::test {
namespace {

struct Launched {
  std::string backend;
  std::string transport;
  std::string mpi;
  int processes;
  int cases;
};

Words strings_of(const JsonField& list) {
  Words strings;
  for (const JsonField& item : list.list()) strings.push_back(item.string());
  return strings;
}

// Cases that name an algorithm which needs shared memory are skipped on a network.
void expect_agreement(const Outcome& outcome, int processes, int cases, const Words& transports) {
  ASSERT_EQ(outcome.status, 0) << outcome;
  const JsonField result = json_of(outcome);
  EXPECT_TRUE(result["ok"].boolean());
  EXPECT_EQ(result["processes"].number(), processes);
  EXPECT_GE(result["cases"].number(), cases / 2);
  EXPECT_EQ(strings_of(result["transports"]), transports);
}

std::string why_no_transport(const std::string& transport) {
  for (const JsonField& entry : json_of(run_lockstep({"devices", "--json"}))["transports"].list()) {
    if (entry["name"].string() == transport) return entry["reason"].string();
  }
  return "";
}

#define LOCKSTEP_NEEDS_UCX_FOR(transport) \
  if ((transport) == "ucx" && !why_no_transport("ucx").empty()) GTEST_SKIP() << why_no_transport("ucx")

class Suite : public testing::TestWithParam<Launched> {};

TEST_P(Suite, AgreesWithTheReference) {
  const auto& [backend, transport, mpi, processes, cases] = GetParam();
  LOCKSTEP_NEEDS_MPI(mpi);
  LOCKSTEP_NEEDS_UCX_FOR(transport);
  const Words arguments = {
      "check", "--backend", backend, "--cases", std::to_string(cases), "--seed", std::to_string(processes)};
  expect_agreement(launch_lockstep(mpi, processes, arguments, {"LOCKSTEP_TRANSPORT=" + transport}), processes,
                   cases, {transport});
}

std::vector<Launched> suite_runs() {
  std::vector<Launched> runs;
  for (const int processes : {2, 3, 8}) {
    const int cases = 240 / processes;
    runs.insert(runs.end(), {{"host", "shm", "mpich", processes, cases},
                             {"host", "tcp", "mpich", processes, cases},
                             {"host", "mpi", "openmpi", processes, cases},
                             {"host", "mpi", "mpich", processes, cases},
                             {"host", "ucx", "mpich", processes, cases / 4}});
  }
  for (const char* transport : {"peer", "shm", "tcp", "mpi", "ucx"})
    runs.push_back({"emu", transport, "openmpi", 3, 12});
  return runs;
}

std::string name_of_run(const testing::TestParamInfo<Launched>& run) {
  const auto& [backend, transport, mpi, processes, cases] = run.param;
  return backend + "_" + (transport == "mpi" ? mpi : transport) + "_" + std::to_string(processes);
}

INSTANTIATE_TEST_SUITE_P(Launched, Suite, testing::ValuesIn(suite_runs()), name_of_run);

class GpuDirect : public testing::TestWithParam<std::string> {};

TEST_P(GpuDirect, AgreesWithTheReference) {
  LOCKSTEP_NEEDS_MPI("openmpi");
  LOCKSTEP_NEEDS_UCX_FOR(GetParam());
  const Outcome outcome = launch_lockstep(
      "openmpi", 3, {"check", "--backend", "emu", "--cases", "12"},
      {"LOCKSTEP_TRANSPORT=" + GetParam(), "LOCKSTEP_GPU_DIRECT=as_host", "LOCKSTEP_LOG=info"});
  expect_agreement(outcome, 3, 12, {GetParam()});
  EXPECT_THAT(outcome.err, HasSubstr("GPU memory goes over " + GetParam() + " directly"));
}

INSTANTIATE_TEST_SUITE_P(Launched, GpuDirect, testing::Values("ucx", "mpi"),
                         [](const auto& transport) { return transport.param; });

class EachMpi : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { LOCKSTEP_NEEDS_MPI(GetParam()); }
};

TEST_P(EachMpi, TwoJobsAtOnceNeedNoSettings) {
  const auto job = [](int seed) {
    const Words arguments = {"check", "--cases", "10", "--seed", std::to_string(seed)};
    expect_agreement(launch_lockstep(GetParam(), 2, arguments), 2, 10, {"shm"});
  };
  const std::jthread other(job, 1);
  job(2);
}

TEST_P(EachMpi, ItsOwnCollectivesAgreeWithTheReference) {
  Words arguments = {"check", "--backend", "mpi", "--ranks", "2", "--type", "i32,f32,f64", "--cases", "200"};
  // MPICH 4.0.2 crashes in MPI_Reduce if a root other than 0 works in place.
  if (GetParam() == "mpich")
    arguments.insert(
        arguments.end(),
        {"--collective",
         "all_reduce,broadcast,all_gather,reduce_scatter,all_to_all,gather,scatter,send_recv,barrier,"
         "all_gather_v,reduce_scatter_v,gather_v,scatter_v,all_to_all_v"});
  expect_agreement(launch_lockstep(GetParam(), 3, arguments), 3, 200, {"mpi"});
}

TEST_P(EachMpi, AnApplicationJoinsByItsCommunicator) {
  const Outcome outcome =
      launch(GetParam(), 3, {built_program("application_" + GetParam()), "--gtest_color=no"});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("[  PASSED  ] 4 tests"));
}

TEST_P(EachMpi, AForkedChildThatExitsDoesNotFinalizeIt) {
  const Outcome outcome =
      launch(GetParam(), 2, {built_program("application_" + GetParam()), "fork"}, {"LOCKSTEP_TRANSPORT=mpi"});
  EXPECT_EQ(outcome.status, 0) << outcome;
}

INSTANTIATE_TEST_SUITE_P(Launched, EachMpi, testing::Values("openmpi", "mpich"),
                         [](const auto& mpi) { return mpi.param; });

Outcome on_two_nodes(const Words& environment) {
  return run_program(
      {"timeout", "500", "bash", "tests/harness/launched/two_nodes.sh", built_program("lockstep"), "check",
       "--backend", "host", "--ranks", "3,7", "--cases", "30", "--json"},
      environment);
}

#define LOCKSTEP_NEEDS_NAMESPACES(outcome) \
  if ((outcome).status == 77) GTEST_SKIP() << "no network namespace may be made: " << (outcome).err

TEST(TwoNodes, ShareMemoryWithinAndUseTheNetworkBetween) {
  // Without a device for UCX, there remains tcp.
  const Outcome outcome =
      on_two_nodes({"LOCKSTEP_INTERFACE=10.77.0.0/24", "UCX_TLS=none", "UCX_LOG_LEVEL=fatal"});
  LOCKSTEP_NEEDS_NAMESPACES(outcome);
  expect_agreement(outcome, 3, 30, {"shm", "tcp"});
}

TEST(TwoNodes, PreferUcx) {
  LOCKSTEP_NEEDS_UCX_FOR(std::string("ucx"));
  const Outcome outcome = on_two_nodes({"LOCKSTEP_INTERFACE=cable", "UCX_NET_DEVICES=cable"});
  LOCKSTEP_NEEDS_NAMESPACES(outcome);
  expect_agreement(outcome, 3, 30, {"shm", "ucx"});
}

TEST(TwoNodes, AreToldAtOnceIfUcxHasNoWayBetweenThem) {
  LOCKSTEP_NEEDS_UCX_FOR(std::string("ucx"));
  const Outcome outcome = on_two_nodes({"LOCKSTEP_INTERFACE=cable", "UCX_TLS=posix"});
  LOCKSTEP_NEEDS_NAMESPACES(outcome);
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(outcome.out + outcome.err, HasSubstr("UCX has no way to process"));
}

TEST(TwoNodes, AreToldToNameTheirNetwork) {
  const Outcome outcome = on_two_nodes({});
  LOCKSTEP_NEEDS_NAMESPACES(outcome);
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("set LOCKSTEP_INTERFACE"));
}

}  // namespace
}  // namespace lockstep::test
