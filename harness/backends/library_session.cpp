#include "harness/backends/library_session.h"

#include <algorithm>
#include <deque>
#include <map>

#include "harness/backends/launched_job.h"
#include "timing/simulator.h"
#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

// The GPUs that hold ranks, ascending. Device i stands for the i-th.
std::vector<int> used_gpus(const Case& test_case) {
  std::vector<int> gpus = place_ranks(test_case);
  std::sort(gpus.begin(), gpus.end());
  gpus.erase(std::unique(gpus.begin(), gpus.end()), gpus.end());
  return gpus;
}

class LibrarySession final : public Session {
 public:
  LibrarySession(Backend backend, const Case& test_case, const RunOptions& options)
      : launches_(communicator_count(test_case)), spans_processes_(options.launched != nullptr) {
    const std::vector<int> gpus = used_gpus(test_case);
    const int available = Device::count(backend);
    std::map<int, Device> opened;
    std::vector<int> indices;
    for (const int gpu : place_ranks(test_case)) {
      const int index =
          static_cast<int>(std::lower_bound(gpus.begin(), gpus.end(), gpu) - gpus.begin()) % available;
      indices.push_back(index);
    }
    devices_ = {own_ranks(options.launched, test_case.ranks), [&](int rank) {
                  return opened.try_emplace(indices[rank], indices[rank], backend).first->second;
                }};
    for (const auto& [from_index, from] : opened) {
      for (const auto& [to_index, to] : opened) staged_ = staged_ || !from.can_reach(to);
    }
    const CaseSettings& wanted = test_case.settings;
    Settings settings{.timeout = std::chrono::milliseconds(wanted.timeout_ms),
                      .algorithms = options.algorithms(),
                      .shape = wanted.launch,
                      .max_blocks = wanted.max_blocks,
                      .uses_switch = wanted.multicast.value_or(true),
                      .first_epoch = wanted.first_epoch};
    settings.layout = test_case.topology ? layout_of(test_case) : default_layout(indices);
    machine_ = Machine::of(*settings.layout, fmt::format("{} {}", name(backend), devices_.all()[0].name()));
    if (spans_processes_ && !test_case.topology) settings.layout.reset();  // The library finds the nodes.
    if (options.profile) settings.algorithms = options.algorithms_for(machine_);
    if (!wanted.own_scratch) settings.scratch_bytes = wanted.scratch_bytes;
    for (std::deque<Launch>& launches : launches_) {
      settings.scratch.clear();
      for (int rank = ranks().begin; rank < ranks().end && wanted.own_scratch; ++rank) {
        settings.scratch.emplace_back(scratch_.emplace_back(devices_[rank], wanted.scratch_bytes).data(),
                                      wanted.scratch_bytes);
      }
      settings.on_launch = [this, &launches, &options](const LaunchRecord& record) {
        if (!records_launches_) return;
        launches.push_back({record.decision.algorithm->name, record.exact, record.shape, record.rounds,
                            options.explain ? explain(record.decision.candidates.empty()
                                                          ? options.algorithms().compare(record.request)
                                                          : record.decision)
                                            : "",
                            record.decision.algorithm, record.request.access});
      };
      communicators_.push_back(spans_processes_
                                   ? Communicator::join(options.launched->job(), devices_.all(), settings)
                                   : Communicator::create(devices_.all(), settings));
    }
  }

  // A process that breaks off must not leave the others waiting for its calls.
  ~LibrarySession() override {
    if (!spans_processes_ || std::uncaught_exceptions() == 0) return;
    for (const std::vector<Communicator>& own : communicators_) own[0].abort();
  }

  void issue(const CaseCall& step, const Call& call, int rank, const Buffers& buffers,
             StreamHandle stream) override {
    issue_on(communicators_[step.communicator][rank - ranks().begin], step, call, buffers, stream);
  }

  void group(const std::function<void()>& calls) override { lockstep::group(calls); }

  Launch take_launch(const CaseCall& step) override {
    if (step.point_to_point)
      return {.algorithm = "messages", .access = staged_ ? PeerAccess::messages : PeerAccess::buffers};
    std::deque<Launch>& launches = launches_[step.communicator];
    if (launches.empty()) fail(ErrorCode::device, "{} returned without being launched", describe(step.call));
    Launch launch = std::move(launches.front());
    launches.pop_front();
    return launch;
  }

  void check() const override {
    for (const std::vector<Communicator>& own : communicators_) own[0].check();
  }

  void abort(int communicator) override { communicators_[communicator][0].abort(); }

  std::vector<std::string> transports() const override {
    if (communicators_[0][0].processes() > 1) return communicators_[0][0].transports();
    if (devices_.all()[0].backend() == Backend::host) return {"memory"};
    return staged_ ? std::vector<std::string>{"peer", "pinned"} : std::vector<std::string>{"peer"};
  }

 private:
  std::vector<Memory> scratch_;
  std::vector<std::deque<Launch>> launches_;
  std::vector<std::vector<Communicator>> communicators_;
  bool spans_processes_;
  bool staged_ = false;
};

bool offers_multicast(const Case& test_case) {
  if (test_case.settings.multicast || !test_case.topology) return test_case.settings.multicast.value_or(true);
  return timing::offers_switch(*test_case.topology, layout_of(test_case));
}

}  // namespace

void issue_on(Communicator& communicator, const CaseCall& step, const Call& call, const Buffers& buffers,
              StreamHandle stream) {
  if (!step.point_to_point) return communicator.submit(call, buffers, stream);
  as_messages(
      call, communicator.size(), communicator.rank(), buffers,
      [&](std::byte* data, std::size_t count, int peer) {
        communicator.send(data, count, call.type, peer, stream);
      },
      [&](std::byte* data, std::size_t count, int peer) {
        communicator.receive(data, count, call.type, peer, stream);
      });
}

Backend backend_of(Subject subject) {
  if (subject == Subject::cuda || subject == Subject::nccl) return Backend::cuda;
  return subject == Subject::emu ? Backend::emu : subject == Subject::ptx ? Backend::ptx : Backend::host;
}

std::unique_ptr<Session> open_library_session(Backend backend, const Case& test_case,
                                              const RunOptions& options) {
  return std::make_unique<LibrarySession>(backend, test_case, options);
}

emulator::Config emulator_config(const Case& test_case, const RunOptions& options) {
  // Room for every communicator's kernel at once. No built-in plan has more lanes unless its name asks for
  // them.
  int lanes = 8;
  for (const CaseCall& step : test_case.calls) {
    if (const PlanSet* file = options.plan_file(step.call.algorithm)) {
      for (const Plan& plan : file->plans) lanes = std::max<int>(lanes, plan.lanes.size());
    } else if (step.call.algorithm.find(':') != std::string::npos) {
      lanes = std::max(lanes, 32);
    }
  }
  const std::vector<int> gpus = used_gpus(test_case);
  const std::vector<int> placement = place_ranks(test_case);
  const int sharing = static_cast<int>(std::count(placement.begin(), placement.end(), gpus[0]));
  emulator::Config config{
      .seed = test_case.seed,
      .devices = static_cast<int>(gpus.size()),
      .shape = test_case.settings.device,
      .least_resident_blocks = std::max(32, lanes * sharing) * communicator_count(test_case),
      .detect_races = test_case.settings.detect_races,
      .multicast = offers_multicast(test_case)};
  if (test_case.topology) {
    config.can_access_peer = [gpus, topology = *test_case.topology](int from, int to) {
      return topology.can_access_peer(gpus[from], gpus[to]);
    };
  }
  return config;
}

PeerAccess emulated_access(const Case& test_case) {
  const std::vector<int> gpus = used_gpus(test_case);
  for (const int from : gpus) {
    for (const int to : gpus) {
      if (from != to && test_case.topology && !test_case.topology->can_access_peer(from, to))
        return PeerAccess::messages;
    }
  }
  return PeerAccess::buffers;
}

Layout layout_of(const Case& test_case) {
  return test_case.topology ? Layout::of(*test_case.topology, place_ranks(test_case))
                            : default_layout(place_ranks(test_case));
}

}  // namespace lockstep::harness
