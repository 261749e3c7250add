// A libnccl.so.2, NVIDIA's or the drop-in, and a case's calls in its terms.
#pragma once

#include "harness/cases/case.h"
#include "lockstep/communicator.h"
#include "nccl/abi.h"

namespace lockstep::nccl {
#define LOCKSTEP_NAME_NCCL_TYPE(result, name, ...) using name##_type = result(__VA_ARGS__);
LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_NAME_NCCL_TYPE)
}  // namespace lockstep::nccl

namespace lockstep::harness {

// Functions that came after version 2.11 may be null.
struct NcclLibrary {
  explicit NcclLibrary(void* library);  // From dlopen.

  void check(nccl::Result result) const;  // `in_progress` passes.
  void group(const std::function<void()>& calls) const;
  void issue(const CaseCall& step, const Call& call, const Buffers& buffers, nccl::Handle comm,
             StreamHandle stream) const;

#define LOCKSTEP_DECLARE_IN_NCCL(result, name, ...) \
  std::add_pointer_t<nccl::name##_type> name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_DECLARE_IN_NCCL)
  int version = 0;

 private:
  void reduce(const Call& call, const Buffers& buffers, nccl::Handle comm, StreamHandle stream) const;
};

std::string why_nccl_lacks(const CaseCall& step, int version);  // Or "".

}  // namespace lockstep::harness
