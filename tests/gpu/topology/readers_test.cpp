#include <unistd.h>

#include <cmath>

#include "files/text_file.h"
#include "lockstep/layout.h"
#include "lockstep/topology.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;

const std::string samples = "tests/gpu/topology/samples/";
const std::string shared = "../shared/data/topologies/";
const char* const sample_names[] = {"bridged_pairs.txt", "three_gpus.xml", "two_gpus.json"};

std::vector<int> counts(const Topology& topology) {
  return {topology.gpus_per_node(), topology.nics_per_node(), topology.nvlink_pairs()};
}

double route_gbs(const Topology& topology, int from, int to) {
  double slowest = HUGE_VAL;
  for (const LinkId link : topology.route(from, to))
    slowest = std::min(slowest, topology.link(link).bandwidth_gbs);
  return slowest;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

std::string error_in(const std::string& text) {
  return error_of([&] { Topology::parse(text, "f"); });
}

std::string error_after(const char* sample, std::string_view from, std::string_view to) {
  return error_in(replaced(read_text_file(samples + sample), from, to));
}

void expect_same_however_saved(const std::string& path) {
  const std::string text = read_text_file(path);
  const std::string expected = Topology::load(path).to_json();
  std::vector<std::string> saved = {
      "\xef\xbb\xbf" + replaced(text, "\n", "\r\n"),
      replaced(text, "\t", "   "),
      replaced(text, "\x1b", ""),
      replaced(text, "\x1b", "^["),
      "\x1b[4m" + replaced(text, "\n", "\x1b[0m\n"),
      "[me@host ~]$ cat it\n" + text + "\n\nLegend:\n\n  X    = Self\n[me@host ~]$ ",
      "```\n" + text + "\n```\n",
  };
  // Only nvidia-smi prints such codes, whose escape a paste may lose.
  if (path.ends_with(".txt")) {
    saved.push_back("[4m" + replaced(text, "\n", "[0m\n"));
    saved.push_back("^[[4m" + replaced(text, "\n", "^[[0m\n"));
  }
  for (const std::string& variant : saved)
    EXPECT_EQ(Topology::parse(variant, path).to_json(), expected) << variant;
  EXPECT_EQ(Topology::parse(expected, "copy").to_json(), expected);
  EXPECT_EQ(Topology::parse(expected, "copy").fingerprint(), Topology::load(path).fingerprint());
}

TEST(Readers, TakeFilesHoweverSaved) {
  for (const char* name : sample_names) expect_same_however_saved(samples + name);
}

TEST(Readers, ReadRealFiles) {
  if (access(shared.c_str(), R_OK) != 0) GTEST_SKIP() << shared << " is absent";
  struct Expected {
    std::string file;
    std::vector<int> counts;
    std::string gpu;
    double first_pair_gbs;
    double between_nodes_gbs;
  };
  const Expected files[] = {
      {"azure_ndv4.xml", {8, 8, 28}, "a100", 300, 25},
      {"aws_p4d.xml", {8, 4, 28}, "a100-40gb", 300, 12.5},
      {"dump_h800.xml", {8, 8, 28}, "h800", 200, 50},
      {"dump_l20_pcie.xml", {16, 8, 0}, "l20", 31.5, 31.5},
      {"rccl_8p_940.xml", {8, 8, 28}, "mi300x", 64, 50},
      {"smi_b200.txt", {8, 13, 28}, "h100", 450, 50},
      {"smi_rtxpro6000_pcie.txt", {8, 3, 0}, "l40s", 31.5, 25},
      {"smi_h100.txt", {8, 0, 28}, "h100", 450, 50},
      {"smi_a100.txt", {8, 0, 28}, "a100", 300, 25},
      {"smi_v100_cubemesh.txt", {8, 1, 16}, "v100", 25, 12.5},
      {"smi_v100_cubemesh_mixed.txt", {8, 2, 16}, "v100", 25, 12.5},
      {"smi_workstation_2gpu.txt", {2, 2, 0}, "l40s", 31.5, 25},
  };
  for (const Expected& expected : files) {
    SCOPED_TRACE(expected.file);
    const Topology topology = Topology::load(shared + expected.file);
    EXPECT_EQ(counts(topology), expected.counts);
    EXPECT_EQ(topology.gpu().name, expected.gpu);
    EXPECT_EQ(route_gbs(topology, 0, 1), expected.first_pair_gbs);
    EXPECT_EQ(route_gbs(topology.with_nodes(2), 0, topology.gpus_per_node()), expected.between_nodes_gbs);
    expect_same_however_saved(shared + expected.file);
  }
  const Topology blackwell = Topology::load(shared + "smi_b200.txt", {.gpu = "b200"});
  EXPECT_EQ(route_gbs(blackwell, 0, 1), 900);
  EXPECT_EQ(blackwell.nic_of(6), 6);
  EXPECT_EQ(blackwell.nic_of(7), 11);
  EXPECT_EQ(Layout::of(Topology::load(shared + "smi_v100_cubemesh_mixed.txt"), 8).rings.size(), 6);
  EXPECT_NEAR(Layout::of(Topology::load(shared + "rccl_8p_940.xml"), 8).ring_gbs, 7 * 48, 1e-6);
}

TEST(SmiMatrix, GivesSwitchesAndSockets) {
  const Topology topology = Topology::load(samples + "bridged_pairs.txt", {.nodes = 2});
  EXPECT_THAT(counts(topology), ElementsAre(4, 2, 2));
  EXPECT_EQ(route_gbs(topology, 0, 1), 300);
  EXPECT_FALSE(topology.can_access_peer(1, 2));
  EXPECT_EQ(topology.nic_of(1), 0);
  EXPECT_EQ(topology.nic_of(2), 1);
  EXPECT_EQ(topology.route(0, 4).size(), 6);
  EXPECT_EQ(topology.route(1, 5).size(), 8);
  EXPECT_THAT(topology.assumptions(), AllOf(Contains(HasSubstr("a100")), Contains(HasSubstr("fat tree"))));
}

TEST(SmiMatrix, TellsASwitchFromDirectLinks) {
  const std::string four =
      "GPU0 GPU1 GPU2 GPU3\nGPU0 X NV6 NV6 NV6\nGPU1 NV6 X NV6 NV6\nGPU2 NV6 NV6 X NV6\nGPU3 NV6 NV6 NV6 X";
  EXPECT_EQ(Topology::parse(four, "f").route(0, 3).size(), 1);
  EXPECT_EQ(Topology::parse(four, "f", {.gpu = "v100"}).route(0, 3).size(), 2);
  const Topology cluster = Topology::parse(replaced(four, "NV6", "NV18"), "f", {.nodes = 2});
  EXPECT_EQ(cluster.route(0, 3).size(), 2);
  EXPECT_THAT(cluster.assumptions(), Contains(HasSubstr("No NIC")));
  EXPECT_THAT(counts(Topology::parse("\tGPU0\tCPU Affinity\nGPU0\t X \t0-7\n", "f")), ElementsAre(1, 0, 0));
}

TEST(SmiMatrix, NamesItsFaults) {
  const char* sample = "bridged_pairs.txt";
  EXPECT_THAT(error_after(sample, "PXB", "PXQ"),
              AllOf(HasSubstr("f:3:"), HasSubstr("PXQ"), HasSubstr("NIC0")));
  EXPECT_THAT(error_after(sample, "GPU1\tNV12", "GPU1\tNV4"),
              AllOf(HasSubstr("f:3:"), HasSubstr("opposite")));
  EXPECT_THAT(error_after(sample, "GPU2\tSYS\tSYS", "GPU2\tSYS"),
              AllOf(HasSubstr("f:4:"), HasSubstr("diagonal")));
  EXPECT_THAT(error_after(sample, "PIX", "NV1"), AllOf(HasSubstr("f:2:"), HasSubstr("GPUs only")));
  EXPECT_THAT(error_in("GPU0 GPU1\nGPU0 X SYS\n"), AllOf(HasSubstr("f:2:"), HasSubstr("ends before")));
  EXPECT_THAT(error_in("GPU0 GPU1\nGPU0 X SYS\nGPU1 SYS"), AllOf(HasSubstr("f:3:"), HasSubstr("ends early")));
  EXPECT_THAT(error_in("GPU0\nGPU0 X SYS\n"), HasSubstr("more cells"));
  EXPECT_THAT(error_in("GPU0\nGPU0 X\nGPU1 SYS X"), HasSubstr("no column"));
}

TEST(NcclXml, NumbersGpusAsCudaDoes) {
  const Topology topology = Topology::load(samples + "three_gpus.xml");
  EXPECT_THAT(counts(topology), ElementsAre(3, 1, 1));
  EXPECT_EQ(route_gbs(topology, 0, 2), 100);
  EXPECT_EQ(route_gbs(topology, 1, 2), 15.75);
  EXPECT_FALSE(topology.can_access_peer(0, 1));
  EXPECT_EQ(route_gbs(topology.with_nodes(2), 2, 5), 12.5);
}

TEST(NcclXml, AssumesTheNvlinkThatASkeletonLeavesOut) {
  const std::string text = R"(<system><cpu>
      <pci busid="1" class="0x030200" link_speed="32 GT/s" link_width="16"/>
      <pci busid="2" class="0x030200" link_speed="" link_width="0"/></cpu></system>)";
  const Topology guessed = Topology::parse(text, "f");
  EXPECT_EQ(route_gbs(guessed, 0, 1), 450);
  EXPECT_THAT(guessed.assumptions(),
              AllOf(Contains(HasSubstr("NVSwitch")), Contains(HasSubstr("unknown speed"))));
  const Topology told = Topology::parse(text, "f", {.gpu = "l40s"});
  EXPECT_EQ(told.nvlink_pairs(), 0);
  EXPECT_THAT(told.assumptions(), Not(Contains(HasSubstr("h100"))));
}

TEST(NcclXml, ReadsTheHostsOfAnNvlinkDomain) {
  const std::string host = R"(<cpu host_hash="HOST"><pci busid="1"><gpu sm="100">
      <nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/><c2c bw="45000" count="5"/></gpu></pci></cpu>)";
  const Topology topology =
      Topology::parse("<system>" + host + replaced(host, "HOST", "other") + "</system>", "f");
  EXPECT_EQ(topology.nodes(), 2);
  EXPECT_EQ(route_gbs(topology, 0, 1), 900);
  EXPECT_EQ(topology.link(topology.find_link("node1/gpu0->cpu0")).bandwidth_gbs, 225);
}

// `gpu` has the attributes of each of two, and `nics` follows them.
std::string two_gpus(std::string_view gpu, std::string_view inside = "", std::string_view nics = "") {
  return fmt::format(
      R"(<system version="1"><cpu numaid="0"><pci busid="0000:01:00.0" class="0x030200" {0}>{1}</pci>
                        <pci busid="0000:02:00.0" class="0x030200" {0}>{1}</pci>{2}</cpu></system>)",
      gpu, inside, nics);
}

TEST(NcclXml, DoesNotGuessAnotherGpu) {
  EXPECT_EQ(Topology::parse(two_gpus("", R"(<gpu gcn="910"/>)"), "x").gpu().name.substr(0, 5), "mi250");
  EXPECT_THAT(error_in(two_gpus("", R"(<gpu gcn="gfx1201"/>)")), HasSubstr("--gpu"));
  EXPECT_THAT(error_in(two_gpus(R"(vendor="0x10de" device="0x7777")")), HasSubstr("--gpu"));
  // An H100, an A100 and an L40S, each as a PCIe card.
  for (const char* device : {"0x2331", "0x20b5", "0x26b9"})
    EXPECT_FALSE(Topology::parse(two_gpus(fmt::format(R"(vendor="0x10de" device="{}")", device)), "x")
                     .has_nvlink(0, 1))
        << device;
}

TEST(NcclXml, AContainersInterfacesAreNoNic) {
  constexpr std::string_view nics =
      R"(<nic><net name="docker0" dev="0" speed="10000"/><net name="eth0" dev="1" speed="1000"/>
                                            <net name="veth1" dev="2" speed="10000"/></nic>)";
  const Topology topology =
      Topology::parse(two_gpus(R"(vendor="0x10de" device="0x26b9")", "", nics), "x").with_nodes(2);
  EXPECT_EQ(route_gbs(topology, 0, 2), 0.125);
}

TEST(NcclXml, NamesItsFaults) {
  const char* sample = "three_gpus.xml";
  EXPECT_THAT(error_after(sample, "</nic>", ""), AllOf(HasSubstr("f:12:"), HasSubstr("not valid XML")));
  EXPECT_THAT(error_after(sample, "\"8\"", "\"wide\""), AllOf(HasSubstr("f:7:"), HasSubstr("link_width")));
  EXPECT_THAT(error_after(sample, "count=\"4\"", "count=\"-4\""),
              AllOf(HasSubstr("f:5:"), HasSubstr("count")));
  EXPECT_THAT(error_after(sample, "0000:12", "0000:11"), AllOf(HasSubstr("f:7:"), HasSubstr("two GPUs")));
  EXPECT_THAT(error_after(sample, "2.5 GT", "3 GT"), AllOf(HasSubstr("f:19:"), HasSubstr("link_speed")));
  EXPECT_THAT(error_in("$ cat f\n<system><cpu/></system>"), AllOf(HasSubstr("f:2:"), HasSubstr("no GPU")));
}

TEST(TopologyJson, RoundTripsEveryPreset) {
  for (const std::string& name : Topology::preset_names()) {
    Blueprint blueprint = Topology::load(name, {.nodes = 40}).blueprint();
    blueprint.name = "odd [4m \"name\"";
    blueprint.network = {false, 5, 4.0 / 3, 0.7, blueprint.network.nvlink_domain_nodes};
    const Topology topology(blueprint);
    const Topology copy = Topology::parse(topology.to_json(), "f");
    EXPECT_EQ(copy.fingerprint(), topology.fingerprint());
    EXPECT_EQ(copy.describe(), topology.describe());
  }
}

TEST(TopologyJson, VariesAPreset) {
  const Topology topology = Topology::parse(
      R"({"preset": "dgx-h100", "gpu": "h800", "nodes": 64, "network": {"oversubscription": 2}})", "f");
  EXPECT_EQ(route_gbs(topology, 0, 1), 200);
  EXPECT_THAT(topology.describe(),
              AllOf(HasSubstr("512 GPUs"), HasSubstr("28 NVLink pairs"), HasSubstr("2:1")));
}

TEST(TopologyJson, NamesItsFaults) {
  const char* sample = "two_gpus.json";
  EXPECT_THAT(error_after(sample, "two-gpus", "a\\tb"), AllOf(HasSubstr("f:3:"), HasSubstr("control")));
  EXPECT_THAT(error_after(sample, "\"ib0\", \"host\"", "\"host\", \"left\""),
              AllOf(HasSubstr("f:17:"), HasSubstr("already")));
  EXPECT_THAT(error_after(sample, "300", "0"), AllOf(HasSubstr("f:14:"), HasSubstr("bandwidth_gbs")));
  EXPECT_THAT(error_after(sample, "[\"ib0\"", "[\"ib1\""), AllOf(HasSubstr("f:17:"), HasSubstr("ib1")));
  EXPECT_THAT(error_after(sample, "\"pcie\"", "\"nvlink\""), AllOf(HasSubstr("f:15:"), HasSubstr("host")));
  EXPECT_THAT(error_after(sample, "\"ib0\", \"host\"", "\"ib0\", \"left\""),
              HasSubstr("no cables lead from"));
  EXPECT_THAT(error_after(sample, "\"version\": 1", "\"version\": 2"), HasSubstr("later"));
  EXPECT_THAT(error_after(sample, "\"nodes\"", "\"node\""), HasSubstr("f:5:"));
}

TEST(Readers, RefuseWhatIsNoTopologyOrOverALimit) {
  EXPECT_THAT(error_in(" \n"), HasSubstr("empty"));
  EXPECT_THAT(error_in("hello"), HasSubstr("not a topology"));
  EXPECT_THAT(error_of([] { Topology::load("dgx-h1000"); }), HasSubstr("dgx-h100, "));
  EXPECT_THAT(error_of([] { Topology::load("absent.xml"); }), HasSubstr("absent.xml"));
  EXPECT_THAT(error_in(std::string((16 << 20) + 1, ' ')), HasSubstr("16 MiB"));
  EXPECT_THAT(error_in("<system><cpu>" + repeated("<pci busid='1'>", 20000) + repeated("</pci>", 20000) +
                       "</cpu></system>"),
              HasSubstr("64 deep"));
  EXPECT_THAT(error_in("<system>" + repeated("<cpu/>", 600) + "</system>"), HasSubstr("512 devices"));
  EXPECT_THAT(error_in(repeated("GPU1 ", 200)), HasSubstr("128 GPUs"));
}

TEST(Readers, ReadOrRefuseDamagedFiles) {
  std::uint32_t state = 7;
  const auto random = [&](std::size_t bound) {
    return ((state = state * 1664525 + 1013904223) >> 8) % bound;
  };
  int refused = 0;
  for (const char* name : sample_names) {
    const std::string text = read_text_file(samples + name);
    for (int round = 0; round < 1000; ++round) {
      std::string damaged = text;
      damaged.replace(random(text.size()), random(4), text, random(text.size()), random(4));
      try {
        const Topology topology = Topology::parse(damaged, "f", {.nodes = 2});
        EXPECT_GT(Layout::of(topology, 8).ring_gbs, 0) << damaged;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::StartsWith("f:")) << damaged;
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace lockstep::test
