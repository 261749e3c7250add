#include "topology/catalog.h"

#include <algorithm>
#include <cctype>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

// Of the models that share an architecture or a number of NVLinks, the commonest comes first.
constexpr GpuFacts known_gpus[] = {
    {"p100", 732, 4, 20, 3, 60, 0x15f9, 16, 21},
    {"p100-pcie", 732, 0, 0, 3, 60, 0x15f8, 16, 19},
    {"v100", 900, 6, 25, 3, 70, 0x1db1, 16, 125},
    {"v100-32gb", 900, 6, 25, 3, 70, 0x1db5, 32, 125},
    {"v100-pcie", 900, 0, 25, 3, 70, 0x1db4, 16, 112},
    {"v100-pcie-32gb", 900, 0, 25, 3, 70, 0x1db6, 32, 112},
    {"t4", 320, 0, 0, 3, 75, 0x1eb8, 16, 65},
    {"a100", 2039, 12, 25, 4, 80, 0x20b2, 80, 312},
    {"a100-40gb", 1555, 12, 25, 4, 80, 0x20b0, 40, 312},
    {"a100-pcie", 1935, 0, 25, 4, 80, 0x20b5, 80, 312},
    {"a100-pcie-40gb", 1555, 0, 25, 4, 80, 0x20f1, 40, 312},
    {"a30", 933, 0, 25, 4, 80, 0x20b7, 24, 165},
    {"a10", 600, 0, 0, 4, 86, 0x2236, 24, 125},
    {"a40", 696, 0, 14, 4, 86, 0x2235, 48, 150},
    {"rtx-a6000", 768, 0, 14, 4, 86, 0x2230, 48, 155},
    {"rtx-3090", 936, 0, 14, 4, 86, 0x2204, 24, 71},
    {"l40s", 864, 0, 0, 4, 89, 0x26b9, 48, 362},
    {"l40", 864, 0, 0, 4, 89, 0x26b5, 48, 181},
    {"l20", 864, 0, 0, 4, 89, 0x26ba, 48, 120},
    {"l4", 300, 0, 0, 4, 89, 0x27b8, 24, 121},
    {"rtx-4090", 1008, 0, 0, 4, 89, 0x2684, 24, 165},
    {"h100", 3350, 18, 25, 5, 90, 0x2330, 80, 989},
    {"h100-pcie", 2000, 0, 25, 5, 90, 0x2331, 80, 756},
    {"h100-nvl", 3900, 0, 25, 5, 90, 0x2321, 94, 835},
    {"h800", 3350, 8, 25, 5, 90, 0x2324, 80, 989},
    {"h800-pcie", 2000, 0, 25, 5, 90, 0x2322, 80, 756},
    {"a800", 2039, 8, 25, 4, 80, 0x20f3, 80, 312},
    {"a800-pcie", 1935, 0, 25, 4, 80, 0x20f5, 80, 312},
    {"h20", 4000, 18, 25, 5, 90, 0x2329, 96, 148},
    {"h200", 4800, 18, 25, 5, 90, 0x2335, 140, 989},
    {"h200-nvl", 4800, 0, 25, 5, 90, 0x233b, 140, 835},
    {"gh200", 4000, 18, 25, 5, 90, 0x2342, 96, 989},
    {"b200", 8000, 18, 50, 5, 100, 0x2901, 180, 2250},
    {"gb200", 8000, 18, 50, 5, 100, 0x2941, 186, 2500},
    {"b300", 8000, 18, 50, 6, 103, 0x3182, 268, 2250},
    {"gb300", 8000, 18, 50, 6, 103, 0x31c2, 278, 2500},
    {"rtx-pro-6000", 1597, 0, 0, 5, 120, 0x2bb5, 96, 500},
    {"rtx-5090", 1792, 0, 0, 5, 120, 0x2b85, 32, 210},
    {"mi100", 1229, 3, 46, 4, 0, 0x738c, 32, 185, LinkKind::xgmi},
    {"mi210", 1638, 0, 50, 4, 0, 0x740f, 64, 181, LinkKind::xgmi},
    // Software sees each of their two dies as a GPU.
    {"mi250", 1638, 7, 50, 4, 0, 0x740c, 64, 181, LinkKind::xgmi},
    {"mi250x", 1638, 7, 50, 4, 0, 0x7408, 64, 191, LinkKind::xgmi},
    {"mi300x", 5300, 7, 64, 5, 0, 0x74a1, 192, 1307, LinkKind::xgmi},
    {"mi325x", 6000, 7, 64, 5, 0, 0x74a5, 256, 1307, LinkKind::xgmi},
    {"mi350x", 8000, 7, 76.8, 5, 0, 0x75a0, 288, 2300, LinkKind::xgmi},
    {"mi355x", 8000, 7, 76.8, 5, 0, 0x75a3, 288, 2500, LinkKind::xgmi},
};

// Lower-case words, each between dashes.
std::string dashed(std::string_view text) {
  std::string words = "-";
  for (const unsigned char letter : text) words += std::isalnum(letter) != 0 ? std::tolower(letter) : '-';
  return words + '-';
}

}  // namespace

const GpuFacts* gpu_with(int GpuFacts::*fact, int value) {
  const GpuFacts* found = std::ranges::find(known_gpus, value, fact);
  return found == std::end(known_gpus) ? nullptr : found;
}

const GpuFacts* gpu_with_gcn(std::string_view gcn) {
  constexpr std::pair<std::string_view, std::string_view> models[] = {
      {"908", "mi100"},  {"90a", "mi250"},  {"910", "mi250"}, {"940", "mi300x"},
      {"941", "mi300x"}, {"942", "mi300x"}, {"950", "mi350x"}};
  if (gcn.starts_with("gfx")) gcn.remove_prefix(3);
  for (const auto& [architecture, model] : models) {
    if (gcn.substr(0, gcn.find(':')) == architecture) return &gpu_facts(model);
  }
  return nullptr;
}

const GpuFacts* gpu_in_product_name(std::string_view product) {
  const std::string words = dashed(product);
  const auto is_named = [&](std::string_view word) { return words.find(dashed(word)) != std::string::npos; };
  const GpuFacts* best = nullptr;
  for (const GpuFacts& facts : known_gpus) {
    if (!std::ranges::all_of(split(facts.name, '-'), is_named)) continue;
    if (!best || facts.name.size() >= best->name.size()) best = &facts;  // The longest is the most exact.
  }
  // A card that is not listed is no module of the same chip.
  return best != nullptr && best->nvlinks > 0 && is_named("pcie") ? nullptr : best;
}

const GpuFacts& gpu_facts(std::string_view name) {
  for (const GpuFacts& facts : known_gpus) {
    if (same_name(facts.name, name)) return facts;
  }
  if (const GpuFacts* facts = gpu_in_product_name(name)) return *facts;
  refuse("unknown GPU model {}; the models are {}", quote(name), join(gpu_model_names()));
}

GpuModel gpu_model(std::string_view name) { return gpu_facts(name).model(); }

std::vector<std::string> gpu_model_names() {
  std::vector<std::string> names;
  for (const GpuFacts& facts : known_gpus) names.emplace_back(facts.name);
  return names;
}

double pcie_gbs(int generation, int lanes) {
  constexpr double sixteen_lanes_gbs[] = {4, 8, 15.75, 31.5, 63, 121};  // After line coding.
  return sixteen_lanes_gbs[std::clamp(generation, 1, 6) - 1] * lanes / 16;
}

double usual_port_gbs(double pcie_link_gbs) {
  double port_gbs = 100;
  while (port_gbs > pcie_link_gbs) port_gbs /= 2;
  return port_gbs;
}

double usual_latency_us(LinkKind kind) {
  return is_gpu_fabric(kind) || kind == LinkKind::network ? 0.5 : 0.3;
}

double efficiency(LinkKind kind) {
  switch (kind) {
    case LinkKind::nvlink:
      return 128.0 / (128 + 16);  // A header flit for each cache line.
    case LinkKind::xgmi:
      return 48.0 / 64;
    case LinkKind::pcie:
      return 256.0 / (256 + 24);  // Header, sequence number, CRC and framing.
    case LinkKind::cpu:
      return 64.0 / (64 + 8);
    case LinkKind::network:
      return 4096.0 / (4096 + 82);  // RoCE's headers and gaps; InfiniBand's are a little smaller.
  }
  refuse("{} is not a kind of link", static_cast<int>(kind));
}

}  // namespace lockstep
