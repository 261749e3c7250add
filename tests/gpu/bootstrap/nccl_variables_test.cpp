// NCCL_SOCKET_IFNAME and NCCL_COMM_ID. A process reads them for good, so only children do.
#include "bootstrap/nccl_variables.h"

#include <list>

#include "lockstep/job.h"
#include "support/errors.h"
#include "support/private_network.h"
#include "support/system.h"

namespace lockstep::test {
namespace {

net::Address numeric_address(const char* host) { return net::Address::resolve({host, 0}).value(); }

const std::vector<net::Interface>& some_interfaces() {
  const auto interface = [](const char* name, const char* host, const char* mask) {
    return net::Interface{name, numeric_address(host), numeric_address(mask)};
  };
  static const std::vector all = {
      interface("lo", "127.0.0.1", "255.0.0.0"), interface("docker0", "172.17.0.1", "255.255.0.0"),
      interface("eth10", "10.0.0.10", "255.255.255.0"), interface("eth1", "10.0.0.1", "255.255.255.0"),
      interface("ib0", "fd00::5", "ffff:ffff::")};
  return all;
}

TEST(NcclVariables, AListOfInterfacesHasPrefixesOrWholeNamesOrExclusions) {
  const std::pair<const char*, const char*> lists[] = {
      {"eth1", "10.0.0.10:0"},       {"=eth1", "10.0.0.1:0"},
      {"ib,eth", "10.0.0.10:0"},     {"wlan,,ib:1", "[fd00::5]:0"},
      {"^lo,docker", "10.0.0.10:0"}, {"^=lo,docker", "172.17.0.1:0"},
      {"^docker", "127.0.0.1:0"},    {"^=lo,docker0,eth10", "10.0.0.1:0"}};
  for (const auto& [list, address] : lists)
    EXPECT_EQ(interface_by_names(some_interfaces(), list).text(), address) << list;
  EXPECT_THAT(error_of([] { interface_by_names(some_interfaces(), "=eth"); }),
              HasSubstr("lo, docker0, eth10"));
  EXPECT_THAT(error_of([] { interface_by_names(some_interfaces(), "^="); }), HasSubstr("names no interface"));
}

TEST(NcclVariables, CommIdPicksTheInterfaceOnItsSubnet) {
  const auto near = [](const char* host) {
    return interface_near(some_interfaces(), numeric_address(host).with_port(9)).text();
  };
  EXPECT_EQ(near("10.0.0.1"), "10.0.0.1:0");
  EXPECT_EQ(near("10.0.0.7"), "10.0.0.10:0");
  EXPECT_EQ(near("fd00::1"), "[fd00::5]:0");
  EXPECT_THAT(error_of([&] { near("10.0.1.7"); }), HasSubstr("set NCCL_SOCKET_IFNAME"));
}

TEST(NcclVariables, OnlyAProcessThatAsksReadsThemAndAMalformedOneIsNamed) {
  const Child child([](const Pipe&) {
    const ScopedEnvironment names(std::map<std::string, std::string>{{"NCCL_SOCKET_IFNAME", "none0"}});
    make_unique_id();
    use_nccl_variables();
    EXPECT_THAT(error_of(make_unique_id), testing::StartsWith("NCCL_SOCKET_IFNAME"));
    setenv("LOCKSTEP_INTERFACE", "lo", 1);
    make_unique_id();
    for (const char* value : {"29400", "127.0.0.1:0", "::1:29400", "0.0.0.0:29400", "[::]:29400"}) {
      setenv("NCCL_COMM_ID", value, 1);
      EXPECT_THAT(error_of(make_unique_id), testing::StartsWith("NCCL_COMM_ID")) << value;
    }
  });
}

std::vector<std::string> meet_by_comm_id(int rank) {
  use_nccl_variables();
  return Job::from_id(make_unique_id(), 2, {rank}).exchange(std::to_string(rank), long_enough);
}

void expect_to_meet_by_comm_id() {
  std::list<Child> children;
  for (const int rank : {1, 0})
    children.emplace_back(
        [&](const Pipe&) { EXPECT_THAT(meet_by_comm_id(rank), testing::ElementsAre("0", "1")); });
}

TEST(NcclVariables, CommIdOnLoopbackAdmitsOnlyTheSameUser) {
  const ScopedEnvironment address(std::map<std::string, std::string>{
      {"NCCL_COMM_ID", "[::1]:" + std::to_string(1024 + getpid() % 60000)}});
  expect_to_meet_by_comm_id();
  constexpr uid_t nobody = 65534;
  const Child stranger([](const Pipe& parent) {
    if (geteuid() != 0 || setuid(nobody) != 0) return;
    parent.tell();
    EXPECT_THAT(error_of([] { meet_by_comm_id(1); }, ErrorCode::network), HasSubstr("another user"));
    parent.tell();
  });
  if (stranger.hear().empty()) GTEST_SKIP() << "becoming another user takes root";
  Child first([](const Pipe&) { meet_by_comm_id(0); });
  stranger.hear();
  first.kill();
}

TEST(NcclVariables, CommIdElsewhereNeedsAToken) {
  const Child child([](const Pipe& parent) {
    if (!enter_private_network() || !run_ip("link add cable type veth peer name far-end")) return;
    parent.tell();
    ASSERT_TRUE(run_ip("link set lo up") && run_ip("address add 10.77.0.1/24 dev cable") &&
                run_ip("link set cable up"));
    setenv("NCCL_COMM_ID", "10.77.0.1:29400", 1);
    EXPECT_THAT(error_of([] { meet_by_comm_id(0); }), HasSubstr("LOCKSTEP_TOKEN"));
    setenv("LOCKSTEP_TOKEN", "secret", 1);
    expect_to_meet_by_comm_id();
  });
  if (child.hear().empty()) GTEST_SKIP() << "there is no network namespace to be had";
}

}  // namespace
}  // namespace lockstep::test
