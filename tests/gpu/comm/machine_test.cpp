// What a communicator finds out about its machine, and what it is told of it.
#include "lockstep/profile.h"
#include "lockstep/topology.h"
#include "support/processes.h"
#include "support/temporary_folder.h"

namespace lockstep::test {
namespace {

struct Seen {
  Layout layout;
  std::string algorithm;
  PeerAccess access{};
  std::string log;  // Of warnings.
};

// Joins with a rank on that GPU, and makes one call.
Seen first_call(Process& self, int gpu) {
  Seen seen;
  self.settings.on_launch = [&](const LaunchRecord& it) {
    seen = {it.request.layout, it.decision.algorithm->name, it.request.access};
  };
  setenv("LOCKSTEP_LOG", "warn", 1);
  testing::internal::CaptureStderr();
  Communicator rank = Communicator::join(Job::from_id(self.id, self.processes, {self.index}),
                                         self.device(gpu), self.settings);
  run_checked(rank, sum_of(100));
  seen.log = testing::internal::GetCapturedStderr();
  return seen;
}

Seen first_call(Process& self) { return first_call(self, self.index); }

// Process r sees only GPU `gpus[r]` of the default machine, or of the real one.
Seen first_call_on_one_of(Process& self, const std::vector<int>& gpus) {
  self.machine.reset();
  setenv("LOCKSTEP_EMU_GPU", "h100", 1);
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
  setenv("CUDA_VISIBLE_DEVICES", std::to_string(gpus[self.index]).c_str(), 1);
  self.settings.scratch_bytes = 64 << 10;
  EXPECT_EQ(Device::count(self.backend), 1);
  return first_call(self);
}

class Discovered : public AnyWiring {};
INSTANTIATE_TEST_SUITE_P(, Discovered, testing::Values(Wiring{Backend::cuda, ""}),
                         testing::PrintToStringParamName());

TEST_P(Discovered, RanksArePlacedByTheirUuidsAndReachHiddenPeers) {
  const auto count = [](const Pipe& parent) { parent.tell(std::to_string(Device::count(Backend::cuda))); };
  if (Child(count).hear() == "1") GTEST_SKIP() << "it needs two GPUs";
  run_processes(2, GetParam(), [](Process& self) {
    const Seen seen = first_call_on_one_of(self, {1, 0});
    const Topology here = Topology::discover();
    ASSERT_NE(seen.layout.placement, nullptr) << seen.log;
    EXPECT_EQ(seen.layout.gpu_of(0), 1);
    EXPECT_EQ(seen.layout.gpu_of(1), 0);
    EXPECT_EQ(seen.layout.memory_bandwidth_gbs, here.gpu().memory_bandwidth_gbs);
    EXPECT_EQ(seen.access == PeerAccess::scratch, here.can_access_peer(0, 1)) << seen.log;
  });
}

// Emulated NVML reads the environment when it is first asked, which is after CUDA has.
TEST_P(Discovered, AllProcessesAgreeWhenTheirMachinesDifferOrOneLacksNvml) {
  const auto ask = [](const Pipe& parent) { parent.tell(is_emulated(Backend::cuda) ? "yes" : "no"); };
  if (Child(ask).hear() == "no") GTEST_SKIP() << "it needs the emulator's NVML";
  const auto run = [](const char* gpus_of_second, bool is_discovered, const char* warning) {
    run_processes(2, GetParam(), [&](Process& self) {
      EXPECT_EQ(Device::count(Backend::cuda), 2);
      if (self.index == 1) setenv("LOCKSTEP_EMU_GPUS", gpus_of_second, 1);
      const Seen seen = first_call(self);
      EXPECT_EQ(seen.layout.placement != nullptr, is_discovered);
      EXPECT_THAT(seen.log, HasSubstr(warning));
      EXPECT_EQ(seen.access, PeerAccess::scratch);
    });
  };
  run("4", true, "the machine of rank 0 differs from that of rank 1");
  run("1", false, "discovery failed on rank 1: NVML does not show the GPU of rank 1");
  run("0", false, "discovery failed on rank 1: cannot discover");
}

TEST_P(Discovered, AProfileThatWasTunedWithNoTopologyStillChooses) {
  run_processes(2, GetParam(), [](Process& self) {
    const Profile profile{Machine::of(Layout::flat(2), "any"), {{.algorithm = "tree"}}};
    self.settings.algorithms =
        CollectionBuilder().add_defaults().selector(select_by_profile(profile, profile.machine)).build();
    EXPECT_EQ(first_call(self).algorithm, "tree");
  });
}

TEST(HiddenPeers, AreReachedByIpc) {
  run_processes(3, {Backend::emu, ""}, [](Process& self) {
    const Seen seen = first_call_on_one_of(self, {5, 2, 5});
    EXPECT_EQ(seen.access, PeerAccess::scratch);
    EXPECT_EQ(seen.layout.placement, nullptr);
    EXPECT_EQ(seen.log, "");
  });
}

TEST(HiddenPeers, WithNoLinkGoThroughHostMemoryWithAWarning) {
  run_processes(2, {Backend::emu, ""}, [](Process& self) {
    self.machine.emplace(emulator::Config{.devices = self.index + 1,
                                          .can_access_peer = [](int from, int /*to*/) { return from == 1; },
                                          .timeout = 60s});
    const Seen seen = first_call(self);
    EXPECT_EQ(seen.access, PeerAccess::messages);
    EXPECT_THAT(seen.log, AllOf(HasSubstr("goes through host memory"), HasSubstr("hidden"),
                                HasSubstr("no link to GPU 1")));
  });
}

TEST(SlowerPaths, ATransportThatIsAskedForIsNamed) {
  run_processes(2, {Backend::emu, "shm"}, [](Process& self) {
    EXPECT_THAT(first_call(self).log,
                AllOf(HasSubstr("warning: data between rank"), HasSubstr("ask for shm")));
  });
}

TEST(MachineVariables, ATopologyPlacesRanksOnTheirGpus) {
  run_processes(2, {Backend::emu, ""}, [](Process& self) {
    setenv("LOCKSTEP_TOPOLOGY", "dgx-1", 1);
    const Seen seen = first_call(self, 6 - 3 * self.index);
    EXPECT_EQ(seen.layout.fingerprint(),
              Layout::of(Topology::preset("dgx-1"), std::vector{6, 3}).fingerprint());

    setenv("LOCKSTEP_TOPOLOGY", "gb200-nvl72", 1);
    const Device devices[] = {self.device(0), self.device(4)};
    EXPECT_THAT(error_of([&] { Communicator::create(devices); }),
                AllOf(HasSubstr("LOCKSTEP_TOPOLOGY"), HasSubstr("4 GPUs in a node, and rank 1 is on GPU 4")));
    EXPECT_NO_THROW(Communicator::create(devices, {.layout = Layout::flat(2)}));
  });
}

TEST(MachineVariables, AProfileChoosesWhereItFits) {
  const TemporaryFolder folder;
  const Profile profile{Machine::of(default_layout(std::vector{0, 0}), "host host memory"),
                        {{.algorithm = "tree"}}};
  const std::string path = folder.write("profile.json", profile.text());
  for (const int processes : {2, 3}) {
    run_processes(processes, {}, [&](Process& self) {
      setenv("LOCKSTEP_PROFILE", path.c_str(), 1);
      setenv("LOCKSTEP_TOPOLOGY", "pcie-8", 1);
      const Seen seen = first_call(self);
      EXPECT_EQ(seen.algorithm == "tree", processes == 2);
      EXPECT_EQ(seen.log.find("the rank count is 2 in the profile and 3 here") != std::string::npos,
                processes == 3);
    });
  }
  run_processes(3, {}, [&](Process& self) {
    setenv("LOCKSTEP_PROFILE", path.c_str(), 1);
    const Communicator part = *self.join().split(self.index / 2);
    EXPECT_EQ(part.decide(sum_of(100)).algorithm->name == "tree", self.index < 2);
  });
}

TEST(MachineVariables, OnesThatAreBadOrDifferFailOnAllRanks) {
  const TemporaryFolder folder;
  const auto profile_of = [&](const std::string& algorithm) {
    return folder.write(algorithm, Profile{{"host"}, {{.algorithm = algorithm}}}.text());
  };
  const auto expect_refused = [](const char* variable, const std::string& value, ErrorCode code,
                                 const char* cause) {
    run_processes(2, {}, [&](Process& self) {
      if (self.index == 1) setenv(variable, value.c_str(), 1);
      EXPECT_THAT(error_of([&] { self.join(); }, code), AllOf(HasSubstr(variable), HasSubstr(cause)));
    });
  };
  expect_refused("LOCKSTEP_TOPOLOGY", "dgx-9", ErrorCode::invalid_argument, "unknown topology");
  expect_refused("LOCKSTEP_TOPOLOGY", "dgx-1", ErrorCode::mismatch, "rank 0 gave none");
  expect_refused("LOCKSTEP_PROFILE", folder.path_of("absent"), ErrorCode::invalid_argument, "No such file");
  expect_refused("LOCKSTEP_PROFILE", profile_of("rung"), ErrorCode::invalid_argument, "unknown algorithm");
  expect_refused("LOCKSTEP_PROFILE", profile_of("ring"), ErrorCode::mismatch, "rank 0 gave none");
}

}  // namespace
}  // namespace lockstep::test
