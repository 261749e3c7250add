#include "fuzz/families/heap_machine.h"

#include <algorithm>

#include "harness/backends/library_session.h"
#include "lockstep/job.h"
#include "lockstep/simulated_cluster.h"

namespace lockstep::fuzz {
namespace {

struct HeapRun {
  std::string in_process(const std::optional<UniqueId>& id, int first, int end) const {
    std::vector<int> own;
    std::vector<Device> devices;
    std::vector<Stream> streams;
    streams.reserve(ranks);
    for (int rank = first; rank < end; ++rank) {
      own.push_back(rank);
      streams.emplace_back(devices.emplace_back(rank - first < on.gpus
                                                    ? Device(rank % on.gpus, backend)
                                                    : Device(devices[(rank - first) % on.gpus])));
    }
    const Settings settings{.scratch_bytes = 4096, .first_epoch = on.first_epoch};
    return test(id ? Communicator::join(Job::from_id(*id, ranks, own), devices, settings)
                   : Communicator::create(devices, settings),
                streams);
  }

  emulator::Config gpu_config() const {
    return {.seed = on.seed, .devices = on.gpus, .can_access_peer = [linked = on.linked](int, int) {
              return linked;
            }};
  }

  std::string on_one_machine() const {
    const emulator::Machine machine(gpu_config());
    std::string failure;
    try {
      failure = in_process(std::nullopt, 0, ranks);
    } catch (const Error& error) {
      failure = error.what();
    }
    if (!machine.failure().empty()) return machine.failure();
    const bool leaks = machine.counters().allocations + machine.counters().handles != 0;
    return failure.empty() && leaks ? "leak: device memory or handles are left" : failure;
  }

  std::string on_a_cluster() const {
    const int processes = std::min(on.processes, ranks), machines = std::min(on.machines, processes);
    emulator::SimulatedCluster cluster(
        {.seed = on.seed, .machines = machines, .gpus = on.gpus, .gpu_config = gpu_config()});
    std::optional<UniqueId> id;
    std::string failure;
    for (int process = 0; process < processes; ++process) {
      cluster.start(process * machines / processes, [&, process] {
        if (process == 0) id = make_unique_id();
        while (!id) emulator::SimulatedCluster::sleep(std::chrono::microseconds(100));
        std::string own = in_process(id, process * ranks / processes, (process + 1) * ranks / processes);
        if (failure.empty()) failure = std::move(own);
      });
    }
    const std::string stopped = cluster.run();
    return stopped.empty() ? failure : stopped;
  }

  const HeapMachine& on;
  Backend backend;
  int ranks;
  const HeapTest& test;
};

}  // namespace

HeapMachine HeapMachine::drawn(Draw& draw) {
  HeapMachine machine{draw.below(1 << 20), draw.pick({1, 2, 3, 8, 8, 8}), !draw.one_in(8),
                      draw.pick({0U, 0x7ffffffeU, 0xfffffffeU})};
  if (draw.one_in(3)) {
    machine.processes = draw.between(2, 4);
    machine.machines = draw.between(1, machine.processes);
  }
  return machine;
}

HeapMachine HeapMachine::read(const JsonField& field) {
  field.allow_only({"seed", "gpus", "linked", "first_epoch", "processes", "machines"});
  const auto count = [&](const char* key) {
    return field.find(key) ? static_cast<int>(field[key].integer(1, 64)) : 1;
  };
  return {field["seed"].unsigned_integer(),
          static_cast<int>(field["gpus"].integer(1, 64)),
          field["linked"].boolean(),
          static_cast<std::uint32_t>(field["first_epoch"].integer(0, UINT32_MAX)),
          count("processes"),
          count("machines")};
}

Json HeapMachine::json() const {
  Json object = Json::object()
                    .set("seed", seed)
                    .set("gpus", gpus)
                    .set("linked", linked)
                    .set("first_epoch", first_epoch);
  if (processes > 1) object.set("processes", processes).set("machines", machines);
  return object;
}

void try_on(const HeapMachine& on, int ranks, Testbed& testbed, Verdict& verdict, const HeapTest& test) {
  for (const Subject subject : testbed.subjects) {
    if (!has_own_machine(subject) || verdict.failed()) continue;
    const HeapRun run{on, harness::backend_of(subject), ranks, test};
    verdict.failure = on.processes == 1 ? run.on_one_machine() : run.on_a_cluster();
    verdict.ran = true;
    if (verdict.failed()) verdict.subject = subject;
  }
  if (!verdict.ran) verdict.skipped = "programs on a symmetric heap are for the emu and ptx backends";
}

}  // namespace lockstep::fuzz
