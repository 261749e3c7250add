#include "topology/readers/discovery.h"

#include <fmt/core.h>

#include <cstring>
#include <filesystem>
#include <map>

#include "files/text_file.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

// Four GPUs on buses 0x11 to 0x14. A handle points at its GPU's bus.
struct MockDriver {
  unsigned buses[4] = {0x11, 0x12, 0x13, 0x14};
  int init_status = 0;
  int sessions = 0;
  bool has_nvswitch = false;  // Otherwise only the first two GPUs have NVLinks, to each other.
  bool reads_across_sockets = false;
  unsigned denied = 0;  // A bit for each GPU.
};
MockDriver driver;

int init() {
  driver.sessions += driver.init_status == 0;
  return driver.init_status;
}
int shutdown() { return --driver.sessions; }
const char* error_string(int /*status*/) { return "Driver Not Loaded"; }
int get_count(unsigned* count) {
  *count = 4;
  return 0;
}
int get_handle(unsigned index, unsigned** gpu) {
  *gpu = &driver.buses[index];
  return (driver.denied >> index & 1) != 0 ? 4 : 0;
}
int get_uuid(const unsigned* gpu, char* text, unsigned size) {
  std::snprintf(text, size, "GPU-%08x-0123-4567-89ab-cdef01234567", *gpu);
  return 0;
}
int get_name(unsigned* /*gpu*/, char* name, unsigned size) {
  std::strncpy(name, "NVIDIA A100-SXM4-40GB", size);
  return 0;
}
int get_pci(const unsigned* gpu, NvmlPciInfo* pci) {
  pci->bus = *gpu;
  return 0;
}
int get_link_state(const unsigned* gpu, unsigned link, int* active) {
  *active = driver.has_nvswitch || (*gpu <= 0x12 && link < 4);
  return link < 12 ? 0 : 2;
}
int get_link_pci(const unsigned* gpu, unsigned /*link*/, NvmlPciInfo* pci) {
  pci->bus = 0x11 + 0x12 - *gpu;
  return driver.has_nvswitch ? 3 : 0;
}
int get_peer_status(const unsigned* gpu, const unsigned* peer, int /*capability*/, int* status) {
  *status = driver.reads_across_sockets || (*gpu == 0x14) == (*peer == 0x14) ? 0 : 1;
  return 0;
}

void* mock_symbol(const char* name) {
  const auto address = [](auto* function) { return reinterpret_cast<void*>(function); };
  std::map<std::string, void*> symbols = {{"nvmlInit_v2", address(init)},
                                          {"nvmlShutdown", address(shutdown)},
                                          {"nvmlErrorString", address(error_string)},
                                          {"nvmlDeviceGetCount_v2", address(get_count)},
                                          {"nvmlDeviceGetHandleByIndex_v2", address(get_handle)},
                                          {"nvmlDeviceGetUUID", address(get_uuid)},
                                          {"nvmlDeviceGetName", address(get_name)},
                                          {"nvmlDeviceGetPciInfo_v3", address(get_pci)},
                                          {"nvmlDeviceGetNvLinkState", address(get_link_state)},
                                          {"nvmlDeviceGetNvLinkRemotePciInfo_v2", address(get_link_pci)},
                                          {"nvmlDeviceGetP2PStatus", address(get_peer_status)}};
  return symbols[name];
}

class Discovery : public testing::Test {
 protected:
  void SetUp() override {
    driver = {};
    root_ = testing::TempDir() + "lockstep-sysfs-XXXXXX";
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
  }
  void TearDown() override { fs::remove_all(root_); }

  // Makes the folders of a chain of PCI functions, and a link to the last.
  void add_device(const std::string& link, const std::vector<int>& buses, int numa_node, int lanes = 16) {
    std::string folder = root_ + "/devices/pci0000:00";
    for (const int bus : buses) {
      folder += fmt::format("/0000:{:02x}:00.0", bus);
      fs::create_directories(folder);
      write_text_file(folder + "/max_link_speed", "16.0 GT/s PCIe\n");
      write_text_file(folder + "/max_link_width", fmt::format("{}\n", bus == buses.back() ? 16 : lanes));
    }
    write_text_file(folder + "/numa_node", fmt::format("{}\n", numa_node));
    fs::create_directories(fs::path(root_ + link).parent_path());
    fs::create_directory_symlink(folder, root_ + link);
  }

  void add_nic(const std::string& name, const std::vector<int>& buses, const char* state) {
    const std::string folder = "/class/infiniband/" + name;
    add_device(folder + "/device", buses, 0);
    fs::create_directories(root_ + folder + "/ports/1");
    write_text_file(root_ + folder + "/ports/1/state", state);
    write_text_file(root_ + folder + "/ports/1/rate", "100 Gb/sec (4X EDR)\n");
  }

  void load_module(const std::string& name) {
    fs::create_directories(root_ + "/module/" + name);
    write_text_file(root_ + "/module/" + name + "/version", "1\n");
  }

  LocalMachine machine() const { return discover_machine(mock_symbol, root_, {.nodes = 2}); }
  Topology discover() const { return machine().topology; }

 private:
  std::string root_;
};

TEST_F(Discovery, GivesEachGpuItsNearestRdmaPort) {
  add_device("/bus/pci/devices/0000:11:00.0", {8, 9, 10, 0x11}, 0);
  add_device("/bus/pci/devices/0000:12:00.0", {2, 3, 4, 0x12}, 0);
  add_device("/bus/pci/devices/0000:13:00.0", {2, 3, 5, 0x13}, 0);
  add_device("/bus/pci/devices/0000:14:00.0", {1, 0x14}, 1);
  EXPECT_TRUE(machine().ports.empty());
  add_nic("mlx5_0", {2, 3, 6, 0x20}, "4: ACTIVE\n");
  add_nic("mlx5_1", {8, 9, 11, 0x21}, "1: DOWN\n");
  add_nic("mlx5_2", {8, 9, 12, 0x22}, "4: ACTIVE\n");
  using testing::FieldsAre;
  EXPECT_THAT(machine().ports,
              testing::ElementsAre(FieldsAre("mlx5_2:1", true), FieldsAre("mlx5_0:1", true),
                                   FieldsAre("mlx5_0:1", true), FieldsAre(testing::_, false)));
  EXPECT_FALSE(machine().has_peer_memory);
  load_module("nvidia_peermem");
  EXPECT_TRUE(machine().has_peer_memory);
}

TEST_F(Discovery, JoinsNvmlAndSysfs) {
  add_device("/bus/pci/devices/0000:11:00.0", {1, 0x11}, 0);
  add_device("/bus/pci/devices/0000:12:00.0", {2, 3, 4, 0x12}, 0);
  add_device("/bus/pci/devices/0000:13:00.0", {2, 3, 5, 0x13}, 0);
  add_device("/bus/pci/devices/0000:14:00.0", {8, 0x14}, 1, 8);
  add_nic("mlx5_0", {2, 3, 6, 0x20}, "4: ACTIVE\n");
  add_nic("mlx5_1", {2, 3, 7, 0x21}, "1: DOWN\n");
  const Topology topology = discover();
  EXPECT_EQ(driver.sessions, 0);
  EXPECT_EQ(topology.gpu().name, "a100-40gb");
  EXPECT_EQ(topology.nics_per_node(), 1);
  EXPECT_EQ(topology.nvlink_pairs(), 1);
  const auto gbs = [&](const char* link) { return topology.link(topology.find_link(link)).bandwidth_gbs; };
  EXPECT_EQ(gbs("node0/gpu0->gpu1"), 100);
  EXPECT_EQ(gbs("node0/gpu2->pcie0"), 31.5);
  EXPECT_EQ(gbs("node0/nic0->pcie0"), 31.5);
  EXPECT_EQ(gbs("node0/gpu3->cpu1"), 15.75);
  EXPECT_EQ(gbs("node0/nic0->leaf0.rail0"), 12.5);
  EXPECT_TRUE(topology.can_access_peer(0, 2));
  EXPECT_FALSE(topology.can_access_peer(0, 3));
  driver.reads_across_sockets = true;
  EXPECT_TRUE(discover().can_access_peer(0, 3));
}

TEST_F(Discovery, SaysWhatAVirtualMachineHides) {
  driver.has_nvswitch = true;
  const Topology topology = discover();
  EXPECT_EQ(topology.nvlink_pairs(), 6);
  EXPECT_EQ(topology.link(topology.find_link("node1/gpu3->nvswitch")).bandwidth_gbs, 300);
  EXPECT_THAT(topology.assumptions(), testing::Contains(HasSubstr("sysfs does not list")));
}

TEST_F(Discovery, LeavesOutTheGpusThatNvmlDenies) {
  driver.denied = 0b1001;
  const LocalMachine found = machine();
  EXPECT_EQ(found.topology.gpus_per_node(), 2);
  EXPECT_EQ(found.topology.nvlink_pairs(), 0);
  EXPECT_THAT(found.topology.assumptions(), testing::Contains(HasSubstr("will not show its GPU 3")));
  EXPECT_EQ(found.number_of("000000130123456789abcdef01234567"), 1);
  EXPECT_EQ(found.number_of("000000110123456789abcdef01234567"), std::nullopt);
  driver.denied = 0b1111;
  EXPECT_THAT(error_of([&] { discover(); }, ErrorCode::unavailable), HasSubstr("NVML error 4"));
  EXPECT_EQ(driver.sessions, 0);
}

TEST_F(Discovery, IsUnavailableWithoutADriver) {
  EXPECT_THAT(error_of([] { load_nvml("liblockstep-absent.so"); }, ErrorCode::unavailable),
              HasSubstr("NVIDIA's driver"));
  driver.init_status = 9;
  EXPECT_THAT(error_of([&] { discover(); }, ErrorCode::unavailable), HasSubstr("Driver Not Loaded"));
  EXPECT_EQ(driver.sessions, 0);
}

}  // namespace
}  // namespace lockstep::test
