// Data-sheet facts about GPUs and links.
#pragma once

#include <string_view>

#include "lockstep/topology.h"

namespace lockstep {

struct GpuFacts {
  GpuModel model() const { return {std::string(name), memory_bandwidth_gbs, nvlinks, nvlink_gbs}; }

  std::string_view name;
  double memory_bandwidth_gbs;
  int nvlinks;
  double nvlink_gbs;
  int pcie_generation;
  int architecture;  // NCCL's "sm": 90 for Hopper.
  int pci_device;
  double memory_gib;
  double peak_tflops;  // For dense products of 16-bit floats, with 32-bit sums.
  LinkKind fabric = LinkKind::nvlink;
};

const GpuFacts& gpu_facts(std::string_view name);

// The model with that value of a fact, or null. Of those that share an architecture, it gives the commonest.
const GpuFacts* gpu_with(int GpuFacts::*fact, int value);

// The commonest model of one of AMD's architectures, such as "gfx90a", which RCCL also writes as "910". Or
// null.
const GpuFacts* gpu_with_gcn(std::string_view gcn);

// The model in a product name such as "NVIDIA A100-SXM4-40GB", or null.
const GpuFacts* gpu_in_product_name(std::string_view product);

double pcie_gbs(int generation, int lanes = 16);
double usual_port_gbs(double pcie_link_gbs);  // The fastest common network port that such a slot can feed.
double usual_latency_us(LinkKind kind);

inline constexpr double usual_cpu_link_gbs = 41.6;  // Two UPI links at 10.4 GT/s.

inline bool is_gpu_fabric(LinkKind kind) { return kind == LinkKind::nvlink || kind == LinkKind::xgmi; }

}  // namespace lockstep
