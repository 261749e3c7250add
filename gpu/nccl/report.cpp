#include "nccl/report.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <new>

#include "files/findings_log.h"
#include "nccl/comm.h"
#include "nccl/hooks.h"
#include "nccl/settings.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep::nccl {
namespace {

struct LastError {
  std::mutex mutex;
  std::string text;
};
LastError& last() { return net::process_local<LastError>(); }

Result result_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return Result::invalid_argument;
    case ErrorCode::mismatch:
      return Result::invalid_usage;
    case ErrorCode::unavailable:
    case ErrorCode::out_of_memory:
    case ErrorCode::device:
      return Result::cuda_error;
    case ErrorCode::timeout:
      return Result::system_error;
    case ErrorCode::aborted:
    case ErrorCode::network:
      return Result::remote_error;
    case ErrorCode::corrupt:
      break;
  }
  return Result::internal_error;
}

void print(const char* function, const char* message) {
  std::fprintf(stderr, "lockstep: %s: %s\n", function, message);
}

void remember(const char* function, const char* message) {
  const std::lock_guard lock(last().mutex);
  last().text = fmt::format("{}: {}", function, message);
}

// With LOCKSTEP_NCCL_EXIT_ON_ERROR, it adds each rank's latest call and ends the process.
Result report(const char* function, const char* message, Result result,
              FailureKind kind = FailureKind::fault) {
  remember(function, message);
  if (result != Result::cuda_error || kind != FailureKind::fault) {  // The GPUs log their own.
    const std::string text = fmt::format("{}: {}", function, message);
    FindingsLog::add(FindingsLog::Section::findings, text,
                     Json::object()
                         .set("kind", kind == FailureKind::fault ? "nccl" : "not_emulated")
                         .set("message", text));
  }
  if (!exits_on_error()) return print(function, message), result;
  static std::mutex only_one;  // The other ranks' threads have the same to say.
  only_one.lock();
  std::fflush(stdout);
  std::fprintf(stderr, "lockstep: %s: %s\n%s", function, message,
               kind == FailureKind::fault ? describe_latest_calls().c_str() : "");
  std::fflush(stderr);
  _exit(static_cast<int>(kind));
}

void check_all(const char* function) {
  guarded(function, [&] {
    for (const SharedComm& comm : all_comms()) comm->status(function);
  });
}

}  // namespace

void misuse(std::string message) { throw Refusal{Result::invalid_usage, std::move(message)}; }

void require_pointer(const void* pointer, const char* parameter) {
  if (pointer == nullptr) refuse("{} is null", parameter);
}

Result report_current_exception(const char* function) {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return report(function, refusal.message.c_str(), refusal.result);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::aborted) {
      return report(function, error.what(), result_of(error.code()),
                    error.code() == ErrorCode::unavailable ? FailureKind::unavailable : FailureKind::fault);
    }
    remember(function, error.what());  // The program asked for it, so it is no fault.
    print(function, error.what());
    return result_of(error.code());
  } catch (const std::exception& error) {
    return report(function, error.what(), Result::system_error);
  }
}

const char* last_error() {
  thread_local char copy[2048];
  const std::lock_guard lock(last().mutex);
  copy[last().text.copy(copy, sizeof copy - 1)] = '\0';
  return copy;
}

void offer_hooks() {
  static constexpr Hooks hooks{check_all, describe_latest_calls};
  void* emulator = dlopen("liblockstep_emulator.so.0", RTLD_NOW | RTLD_NOLOAD);
  if (emulator == nullptr) return;
  *static_cast<std::atomic<const Hooks*>*>(dlsym(emulator, "lockstep_emu_nccl_hooks")) = &hooks;
  dlclose(emulator);
}

}  // namespace lockstep::nccl
