#include "cli/emulate_environment.h"

#include <dlfcn.h>

#include <cerrno>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "emulator/checks/suppressions.h"
#include "emulator/gpu_model.h"
#include "lockstep/device.h"
#include "lockstep/load_driver.h"
#include "ptx/images/host_library.h"
#include "vocabulary/environment.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

template <class Value>
void set(const char* name, const Value& value) {
  setenv(name, fmt::format("{}", value).c_str(), 1);
}
void set_unless_given(const char* name, const char* value) {
  if (!Environment().has(name)) set(name, value);
}

// It is installed beside the library, wherever that has been moved.
std::string redirector_path() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&default_backend), &library);
  const std::string_view own = library.dli_fname;
  const std::string path =
      fmt::format("{}lockstep/emulate/liblockstep_redirect.so", own.substr(0, own.rfind('/') + 1));
  char full[PATH_MAX];
  if (realpath(path.c_str(), full) == nullptr)
    fail(ErrorCode::unavailable, "this installation lacks {}: {}", quote(path), std::strerror(errno));
  if (std::strchr(full, ':') != nullptr)
    fail(ErrorCode::unavailable, "the loader can't take {}, since it has a colon; install elsewhere",
         quote(full));
  return full;
}

void choose_findings(const Arguments& arguments) {
  if (arguments.has("--strict")) {
    set("LOCKSTEP_EMU_STRICT", 1);
    set("LOCKSTEP_NCCL_STRICT", 1);
  }
  set_unless_given("LOCKSTEP_EMU_STRICT", "0");
  set("LOCKSTEP_EMU_ALL_FINDINGS", arguments.has("--all-findings") ? 1 : 0);
  const std::optional<std::string> path = arguments.text("--suppressions");
  if (!path) return;
  emulator::Suppressions::read(*path);
  if (!std::filesystem::is_regular_file(*path))
    refuse("--suppressions is {}; it must be a file, since each process reads it", quote(*path));
  set("LOCKSTEP_EMU_SUPPRESSIONS", std::filesystem::canonical(*path).string());
}

void choose_real_nccl(const std::string& path, const emulator::GpuModel& model) {
  const ptx::HostLibrary library = ptx::HostLibrary::read(path, model.architecture);
  std::vector<std::string> lacks;
  if (!library.links_shared_runtime)
    lacks.emplace_back("it does not link the CUDA runtime as a shared library");
  if (!library.has_ptx) lacks.push_back(fmt::format("it carries no PTX for sm_{}", model.architecture));
  if (!lacks.empty()) {
    refuse(
        "--nccl: {0} can't run on emulated GPUs, since {1}. That is so of NVIDIA's prebuilt libraries. Build "
        "NCCL "
        "with CUDARTLIB=cudart and NVCC_GENCODE=-arch=sm_{2}",
        quote(path), join(lacks, ", and "), model.architecture);
  }
  // With calls to hand over, the drop-in stays in front of it.
  set(Environment().has("LOCKSTEP_NCCL_HAND_OVER") ? "LOCKSTEP_NCCL_LIBRARY" : "LOCKSTEP_EMU_NCCL",
      std::filesystem::canonical(path).string());
  // By default NCCL listens on a real network.
  set_unless_given("NCCL_SOCKET_IFNAME", "lo");
  set_unless_given("NCCL_IB_DISABLE", "1");
  set_unless_given("NCCL_RAS_ENABLE", "0");
}

}  // namespace

void set_up_emulation(const Arguments& arguments) {
  const double seconds = arguments.positive_number("--timeout").value_or(10);
  if (seconds > 1e6) refuse("--timeout is {}; it must be at most 1000000 seconds", seconds);
  if (arguments.has("--unwritten") && arguments.has("--no-races"))
    refuse("--unwritten needs the race detector, which --no-races turns off");
  const std::int64_t timeout_ms = std::llround(std::ceil(seconds * 1000));
  const std::string gpu = arguments.text("--gpu").value_or("h100");
  const emulator::GpuModel* model = emulator::GpuModel::find(gpu);
  if (model == nullptr) refuse("--gpu is empty; use h100 or a100");
  set("LOCKSTEP_EMU_GPU", gpu);
  // The library runs as it would on a GPU, if it has the code for one.
  const bool wants_emu = Environment().has("LOCKSTEP_BACKEND") && default_backend() == Backend::emu;
  set("LOCKSTEP_BACKEND", wants_emu || !has_gpu_code() ? "emu" : "cuda");
  set("LOCKSTEP_EMU_GPUS", arguments.integer("--gpus", 1, 1024).value_or(8));
  set("LOCKSTEP_EMU_RACES", arguments.has("--no-races") ? 0 : 1);
  // Programs warm up on buffers that they have not filled, as nccl-tests does.
  set("LOCKSTEP_EMU_FRESH_READS", arguments.has("--unwritten") ? 0 : 1);
  // A communicator's own time-out says more, so it goes first.
  set("LOCKSTEP_EMU_TIMEOUT_MS", 2 * timeout_ms);
  set("LOCKSTEP_NCCL_TIMEOUT_MS", timeout_ms);
  set("LOCKSTEP_NCCL_EXIT_ON_ERROR", arguments.has("--keep-going") ? 0 : 1);
  choose_findings(arguments);
  if (const auto path = arguments.text("--nccl")) choose_real_nccl(*path, *model);
  const std::string redirector = redirector_path();
  const std::string others(Environment().text("LD_AUDIT"));
  if (others.empty()) return set("LD_AUDIT", redirector);
  if (others.find(redirector) == std::string::npos) set("LD_AUDIT", redirector + ":" + others);
}

}  // namespace lockstep::cli
