#include "emulator/gpu_model.h"

#include <algorithm>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::emulator {
namespace {

constexpr GpuModel gpu_models[] = {{"H100", 90, 132, 228 << 10, 18}, {"A100", 80, 108, 164 << 10, 12}};

int units_for(std::size_t amount, int unit) { return static_cast<int>((amount + unit - 1) / unit); }

// A multiprocessor has four register files. Each warp lives in one, and takes registers 256 at a time.
int resident_warps(int registers) {
  constexpr int files = 4, unit = 256;
  constexpr int most = GpuModel::threads_per_multiprocessor / GpuModel::warp_threads;
  if (registers == 0) return most;
  const int units = units_for(registers * GpuModel::warp_threads, unit);
  return std::min(most, GpuModel::registers_per_multiprocessor / files / unit / units * files);
}

}  // namespace

const GpuModel* GpuModel::find(std::string_view name) {
  if (name.empty()) return nullptr;
  for (const GpuModel& model : gpu_models) {
    if (same_name(name, model.name)) return &model;
  }
  refuse("the emulator has no GPU {}; use h100 or a100", quote(name));
}

int GpuModel::most_threads(int registers) {
  return std::min(threads_per_block, resident_warps(registers) * warp_threads);
}

int GpuModel::resident_blocks(int registers, int threads, std::size_t block_shared_bytes) const {
  constexpr int shared_unit = 128;
  if (block_shared_bytes > most_shared_bytes()) return 0;
  return std::min(
      {blocks_per_multiprocessor, resident_warps(registers) / units_for(threads, warp_threads),
       shared_bytes / shared_unit / units_for(block_shared_bytes + reserved_shared_bytes, shared_unit)});
}

}  // namespace lockstep::emulator
