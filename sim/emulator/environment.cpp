#include "emulator/environment.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <optional>

#include "emulator/checks/failure.h"
#include "emulator/gpu_model.h"
#include "lockstep/crc32.h"
#include "lockstep/error.h"
#include "vocabulary/environment.h"
#include "vocabulary/text.h"

namespace lockstep::emulator {
namespace {

std::optional<std::uint64_t> whole_number(std::string_view text) {
  std::uint64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  return parsed.ec == std::errc() && parsed.ptr == text.data() + text.size() ? std::optional(value)
                                                                             : std::nullopt;
}

std::uint64_t setting(const char* variable, std::uint64_t otherwise, std::uint64_t least,
                      std::uint64_t most) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return otherwise;
  const std::optional<std::uint64_t> value = whole_number(text);
  if (!value || *value < least || *value > most) {
    reject(driver::invalid_value, "{} is {}; it must be a whole number from {} to {}", variable, quote(text),
           least, most);
  }
  return *value;
}

// An index, or enough of a UUID to tell it from the others.
std::optional<int> find_gpu(std::string_view name, int gpus) {
  if (const auto index = whole_number(name)) return *index < gpus ? std::optional<int>(*index) : std::nullopt;
  std::vector<int> found;
  for (int gpu = 0; gpu < gpus && name.starts_with("GPU-"); ++gpu) {
    if (uuid_text(gpu).starts_with(name)) found.push_back(gpu);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

// As in CUDA, the list ends at the first entry that names no GPU.
std::vector<int> visible_gpus(std::string_view list, int gpus) {
  std::vector<int> visible;
  for (const std::string_view name : split(list, ',')) {
    const std::optional<int> gpu = find_gpu(name, gpus);
    if (!gpu) break;
    if (std::count(visible.begin(), visible.end(), *gpu) > 0)
      reject(driver::invalid_device, "CUDA_VISIBLE_DEVICES names GPU {} twice", *gpu);
    visible.push_back(*gpu);
  }
  if (visible.empty())
    reject(driver::no_device, "CUDA_VISIBLE_DEVICES is {}, which names none of the {} emulated GPUs",
           quote(list), gpus);
  return visible;
}

}  // namespace

driver::Uuid uuid_of(int host_gpu) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  const auto gpu = static_cast<std::uint32_t>(host_gpu);
  const std::uint32_t words[] = {crc32(std::as_bytes(std::span(&gpu, 1))),
                                 crc32(std::as_bytes(std::span(host))), 0x6b636f6c, 0x70657473};
  return std::bit_cast<driver::Uuid>(words);
}

std::string uuid_text(int host_gpu) {
  std::string text = "GPU";
  const driver::Uuid uuid = uuid_of(host_gpu);
  for (int i = 0; i < 16; ++i)
    text += fmt::format("{}{:02x}", i % 2 == 0 && i != 2 && i <= 10 ? "-" : "",
                        static_cast<unsigned char>(uuid.bytes[i]));
  return text;
}

Environment Environment::read_host() {
  const char* gpu = std::getenv("LOCKSTEP_EMU_GPU");
  Environment result{{.seed = setting("LOCKSTEP_EMU_SEED", 1, 0, UINT64_MAX),
                      .devices = static_cast<int>(setting("LOCKSTEP_EMU_GPUS", 8, 1, max_devices)),
                      .detect_races = setting("LOCKSTEP_EMU_RACES", 1, 0, 1) != 0,
                      .timeout = std::chrono::milliseconds(
                          setting("LOCKSTEP_EMU_TIMEOUT_MS", Config().timeout.count(), 1, INT32_MAX)),
                      .free_running = setting("LOCKSTEP_EMU_FREE_RUNNING", 0, 0, 1) != 0,
                      .gpu = gpu == nullptr ? "" : gpu}};
  Config& config = result.config;
  result.allows_fresh_reads = setting("LOCKSTEP_EMU_FRESH_READS", 0, 0, 1) != 0;
  config.accepts_idioms = setting("LOCKSTEP_EMU_STRICT", 1, 0, 1) == 0;
  result.policy.goes_on = setting("LOCKSTEP_EMU_ALL_FINDINGS", 0, 0, 1) != 0;
  const lockstep::Environment process;
  result.loads_eagerly = same_name(process.text("CUDA_MODULE_LOADING"), "eager");
  try {
    if (const char* path = std::getenv("LOCKSTEP_EMU_SUPPRESSIONS"); path != nullptr && *path != '\0')
      result.policy.suppressions = Suppressions::read(path);
  } catch (const Error& error) {
    reject(driver::invalid_value, "LOCKSTEP_EMU_SUPPRESSIONS: {}", error.what());
  }
  try {
    if (GpuModel::find(config.gpu) == nullptr) return result;
  } catch (const Error& error) {
    reject(driver::invalid_value, "LOCKSTEP_EMU_GPU: {}", error.what());
  }
  config.hardware_queues =
      static_cast<int>(setting("CUDA_DEVICE_MAX_CONNECTIONS", config.hardware_queues, 1, 32));
  return result;
}

Environment Environment::read() {
  Environment result = read_host();
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES"); list != nullptr && !result.config.gpu.empty()) {
    result.visible = visible_gpus(list, result.config.devices);
    result.config.devices = static_cast<int>(result.visible.size());
  }
  return result;
}

}  // namespace lockstep::emulator
