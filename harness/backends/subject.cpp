#include "harness/backends/subject.h"

#include <algorithm>
#include <array>

#include "bootstrap/plugin.h"
#include "harness/backends/launched_job.h"
#include "harness/backends/library_session.h"
#include "harness/backends/nccl_library.h"
#include "harness/backends/nccl_session.h"
#include "harness/backends/peer_session.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

constexpr std::array every_subject = {Subject::emu,  Subject::ptx, Subject::host, Subject::cuda,
                                      Subject::nccl, Subject::mpi, Subject::gloo};

// Every pair of ranks has flags of its own, and every rank some resident threads.
constexpr int max_gpu_ranks = 512;

std::string why_job_cannot_run(Subject subject, const Case& test_case, const LaunchedJob* launched) {
  if (launched != nullptr || (subject != Subject::host && !has_own_machine(subject)))
    return "a job runs on a simulated cluster: on host, emu or ptx, and without a launcher";
  if (subject == Subject::host && test_case.job->transport == "peer") return "the host has no transport peer";
  if (test_case.job->api == CaseJob::Api::lockstep) return "";
  if (subject == Subject::host) return "NCCL's calls need GPUs, which the host backend has not";
  for (const CaseCall& step : test_case.calls) {
    if (std::string why = why_nccl_lacks(step, nccl::version_code); !why.empty()) return why;
    const std::string field = step.disagree ? step.disagree->field : "";
    if (field == "algorithm" || field == "reproducible" || field == "wide_partials")
      return "NCCL's calls have no " + field;
  }
  return "";
}

}  // namespace

std::span<const Subject> all_subjects() { return every_subject; }

std::string_view name(Subject subject) {
  if (is_peer(subject)) return subject == Subject::mpi ? "mpi" : "gloo";
  return subject == Subject::nccl ? "nccl" : name(backend_of(subject));
}

Subject parse_subject(std::string_view text) {
  std::vector<std::string> names;
  for (const Subject subject : every_subject) {
    if (same_name(text, name(subject))) return subject;
    names.emplace_back(name(subject));
  }
  if (same_name(text, "emulator")) return Subject::emu;
  if (same_name(text, "cpu")) return Subject::host;
  if (same_name(text, "gpu")) return Subject::cuda;
  refuse("unknown backend {}; use one of {}", quote(text), join(names));
}

bool is_another_library(Subject subject) { return subject == Subject::nccl || is_peer(subject); }

bool is_emulated(Subject subject) { return is_emulated(backend_of(subject)); }

std::string why_unavailable(Subject subject) {
  if (is_peer(subject)) return why_no_peer(subject);
  const std::string why = why_unavailable(backend_of(subject));
  return why.empty() && subject == Subject::nccl ? why_no_nccl() : why;
}

std::string describe_machine(Subject subject) {
  const Backend backend = backend_of(subject);
  if (subject == Subject::emu) return "emulated GPUs";
  if (subject == Subject::ptx) return "emulated GPUs, running nvcc's PTX";
  if (subject == Subject::host) return "CPU memory";
  if (is_peer(subject)) return peer_plugin(subject).version() + " on CPU memory";
  const std::string gpus = fmt::format("{} x {}", Device::count(backend), Device(0, backend).name());
  return subject == Subject::nccl ? nccl_version() + " on " + gpus : gpus;
}

std::string why_unsupported(Subject subject, const Case& test_case, const LaunchedJob* launched) {
  if (test_case.job) return why_job_cannot_run(subject, test_case, launched);
  const bool breaks = !test_case.abort_order.empty() ||
                      std::any_of(test_case.calls.begin(), test_case.calls.end(),
                                  [](const CaseCall& step) { return step.disagree.has_value(); });
  if (breaks && launched != nullptr) return "aborts and disagreements are run without a launcher";
  if (is_peer(subject)) return why_peer_cannot(subject, test_case, launched);
  if (subject == Subject::nccl) return why_nccl_cannot(test_case, launched);
  if (subject == Subject::host || test_case.ranks <= max_gpu_ranks) return "";
  return fmt::format("the harness runs at most {} ranks on GPUs in one process", max_gpu_ranks);
}

const Workbench& Session::workbench() const {
  if (devices_.all()[0].backend() != Backend::cuda) return host_workbench();
  static const auto* const on_gpus =
      static_cast<const Workbench*>(plugin_symbol("workbench", "lockstep_gpu_workbench"));
  return *on_gpus;
}

std::shared_ptr<std::byte> Session::allocate(const CaseCall& /*step*/, int rank, std::size_t bytes) const {
  const auto memory = std::make_shared<Memory>(device(rank), bytes);
  return {memory, memory->data()};
}

void prepare_subject(Subject subject, const RunOptions& options) {
  if (subject == Subject::mpi && options.launched != nullptr) options.launched->start_mpi();
}

std::unique_ptr<Session> open_session(Subject subject, const Case& test_case, const RunOptions& options) {
  if (subject == Subject::nccl) return open_nccl_session(test_case, options.launched);
  if (!is_peer(subject)) return open_library_session(backend_of(subject), test_case, options);
  if (options.launched == nullptr)
    fail(ErrorCode::unavailable, "the {} backend runs only under a launcher", name(subject));
  return open_peer_session(subject, test_case, *options.launched);
}

int communicator_count(const Case& test_case) {
  int highest = 0;
  for (const CaseCall& step : test_case.calls) highest = std::max(highest, step.communicator);
  for (const int communicator : test_case.abort_order) highest = std::max(highest, communicator);
  return highest + 1;
}

void as_messages(const Call& call, int ranks, int rank, const Buffers& buffers, const PostMessage& send,
                 const PostMessage& receive) {
  const Collective form = regular_form(call.collective);
  const auto is_sent = [&](int from, int to) {
    if (form == Collective::send_recv) return to == send_recv_target(call, ranks, from);
    if (form == Collective::gather) return to == call.root;
    return !has_root(form) || from == call.root;
  };
  // Walks along a buffer, which has one block for all peers or a block for each.
  const auto each_block = [&](Side side, const void* buffer, auto visit) {
    auto* data = static_cast<std::byte*>(const_cast<void*>(buffer));
    const int blocks = block_count(call, ranks, rank, side);
    std::pair<std::byte*, std::size_t> own{nullptr, 0};
    for (int peer = 0; peer < ranks && blocks > 0; ++peer) {
      const std::size_t count = block_elements(call, ranks, rank, side, blocks == 1 ? 0 : peer);
      if (side == Side::input ? is_sent(rank, peer) : is_sent(peer, rank)) {
        peer == rank ? static_cast<void>(own = {data, count}) : visit(data, count, peer);
      }
      if (blocks > 1) data += count * size_of(call.type);
    }
    return own;
  };
  const auto [source, count] = each_block(Side::input, buffers.input, send);
  const auto [target, same_count] = each_block(Side::output, buffers.output, receive);
  if (source == target) return;
  send(source, count, rank);
  receive(target, same_count, rank);
}

}  // namespace lockstep::harness
