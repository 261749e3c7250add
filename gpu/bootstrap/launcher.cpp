#include "bootstrap/launcher.h"

#include <unistd.h>

#include "bootstrap/nccl_variables.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

constexpr int most_processes = 1 << 20;
constexpr std::size_t most_token_bytes = 256;

struct LauncherVariables {
  const char* process;
  const char* processes;
  const char* local_process;
  const char* local_processes = nullptr;
};

Launcher read_launcher(const Environment& environment, Launcher::Kind kind, const LauncherVariables& names) {
  Launcher launcher{.kind = kind,
                    .processes = environment.required_number(names.processes, 1, most_processes)};
  launcher.process = environment.required_number(names.process, 0, launcher.processes - 1);
  const std::optional<int> local_process = environment.number(names.local_process, 0, most_processes);
  launcher.local_process = local_process.value_or(launcher.process);
  if (local_process) launcher.local_processes = *local_process + 1;
  if (names.local_processes != nullptr && environment.has(names.local_processes)) {
    launcher.local_processes = environment.required_number(names.local_processes, 1, most_processes);
    launcher.one_machine = launcher.local_processes >= launcher.processes;
  }
  return launcher;
}

Launcher started_by_hand(const Environment& environment) {
  return read_launcher(environment, Launcher::Kind::by_hand,
                       {"LOCKSTEP_RANK", "LOCKSTEP_SIZE", "LOCKSTEP_LOCAL_RANK"});
}

// Without a run id, torchrun's variables were set by hand, or by a launcher that does not name its jobs.
Launcher started_by_torchrun(const Environment& environment) {
  const bool is_named = environment.has("TORCHELASTIC_RUN_ID");
  Launcher launcher =
      read_launcher(environment, is_named ? Launcher::Kind::torchrun : Launcher::Kind::by_hand,
                    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"});
  const std::string_view host = environment.text("MASTER_ADDR");
  if (host.empty()) {
    if (is_named) launcher.local_job = std::to_string(getppid());
    return launcher;
  }
  const int store_port = environment.required_number("MASTER_PORT", 1, 65535);  // PyTorch's store has it.
  launcher.first_host = {std::string(host), store_port < 65535 ? store_port + 1 : store_port - 1};
  launcher.job = fmt::format("{}:{}", environment.text("TORCHELASTIC_RUN_ID"), store_port);
  launcher.local_job = environment.text("TORCHELASTIC_RESTART_COUNT");  // Each machine counts for itself.
  if (!environment.has("LOCAL_WORLD_SIZE"))
    launcher.one_machine = host == "localhost" || host == "::1" || host.starts_with("127.");
  // Jobs with the default run id and port differ in nothing else.
  if (environment.has("LOCKSTEP_ORCHESTRATOR"))
    launcher.job += fmt::format("@{}#{}", host, launcher.one_machine ? launcher.local_job : "");
  return launcher;
}

Launcher started_by_open_mpi(const Environment& environment) {
  Launcher launcher = read_launcher(environment, Launcher::Kind::open_mpi,
                                    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"});
  launcher.mpi = "openmpi";
  // The namespace has only 16 bits of mpirun's process id. Its server's address is unique.
  launcher.job = environment.text("PMIX_NAMESPACE");
  launcher.local_job = environment.text("PMIX_SERVER_URI2");
  return launcher;
}

Launcher started_by_hydra(const Environment& environment) {
  Launcher launcher = read_launcher(environment, Launcher::Kind::hydra,
                                    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"});
  launcher.mpi = "mpich";
  // Hydra gives a job no name. Its proxy made the socket PMI_FD, even if a script stands between us.
  ucred proxy{.pid = getppid()};
  socklen_t size = sizeof proxy;
  if (environment.has("PMI_FD"))
    getsockopt(environment.required_number("PMI_FD", 0, 1 << 30), SOL_SOCKET, SO_PEERCRED, &proxy, &size);
  launcher.local_job = std::to_string(proxy.pid);
  if (environment.has("MPI_LOCALNRANKS") && launcher.one_machine) launcher.job = launcher.local_job;
  return launcher;
}

// "gpu[07-09,12]-ib,login1" starts with gpu07-ib.
std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (std::size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    const auto end = list.find(']', i);
    if (end == std::string_view::npos) refuse("SLURM_STEP_NODELIST: {} is not a list of hosts", quote(list));
    host += list.substr(i + 1, list.find_first_of(",-]", i) - i - 1);
    i = end;
  }
  return host;
}

Launcher started_by_slurm(const Environment& environment) {
  Launcher launcher = read_launcher(environment, Launcher::Kind::slurm,
                                    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"});
  launcher.one_machine = environment.required_number("SLURM_STEP_NUM_NODES", 1, most_processes) == 1;
  launcher.job = fmt::format("{}.{}", environment.text("SLURM_JOB_ID"), environment.text("SLURM_STEP_ID"));
  if (environment.has("PMI_RANK")) launcher.mpi = "mpich";     // srun --mpi=pmi2
  if (environment.has("PMIX_RANK")) launcher.mpi = "openmpi";  // srun --mpi=pmix, which wins
  unsigned mixed = 0;
  for (const char letter : launcher.job) mixed = 31 * mixed + letter;
  if (environment.has("SLURM_STEP_NODELIST")) {
    // Below the ports that Linux hands to outgoing connections.
    launcher.first_host = {first_slurm_host(environment.text("SLURM_STEP_NODELIST")),
                           20000 + static_cast<int>(mixed % 9000)};
  }
  return launcher;
}

// The innermost launcher counts: srun may start torchrun or mpirun's daemons, and mpirun may start torchrun.
std::optional<Launcher> innermost_launcher(const Environment& environment) {
  if (environment.has("LOCKSTEP_RANK") || environment.has("LOCKSTEP_SIZE"))
    return started_by_hand(environment);
  if (environment.has("RANK") && environment.has("TORCHELASTIC_RUN_ID"))
    return started_by_torchrun(environment);
  if (environment.has("OMPI_COMM_WORLD_RANK")) return started_by_open_mpi(environment);
  if (environment.has("PMI_RANK") && environment.has("MPI_LOCALNRANKS")) return started_by_hydra(environment);
  if (environment.has("RANK") && environment.has("WORLD_SIZE")) return started_by_torchrun(environment);
  if (environment.has("SLURM_PROCID") && environment.has("SLURM_STEP_NUM_TASKS"))
    return started_by_slurm(environment);
  if (environment.has("PMI_RANK")) return started_by_hydra(environment);
  return std::nullopt;
}

struct DefaultInterface {
  net::Address get() {
    const std::lock_guard lock(mutex);
    return address;
  }

  std::mutex mutex;
  net::Address address = net::Address::loopback();
};

}  // namespace

void NetworkSettings::set_default_interface(const net::Address& address) {
  DefaultInterface& interface = net::process_local<DefaultInterface>();
  const std::lock_guard lock(interface.mutex);
  interface.address = address;
}

NetworkSettings NetworkSettings::read(net::Platform& platform) {
  const Environment& environment = platform.environment();
  NetworkSettings settings{
      .interface = net::process_local<DefaultInterface>().get(),
      .token = std::string(environment.text("LOCKSTEP_TOKEN")),
      .rendezvous = environment.parsed("LOCKSTEP_RENDEZVOUS", net::HostAndPort::parse),
      .orchestrator = environment.parsed("LOCKSTEP_ORCHESTRATOR", net::HostAndPort::parse)};
  if (settings.token.size() > most_token_bytes)
    refuse("LOCKSTEP_TOKEN is longer than {} bytes", most_token_bytes);
  if (settings.rendezvous && settings.orchestrator)
    refuse("LOCKSTEP_RENDEZVOUS and LOCKSTEP_ORCHESTRATOR are both set; a job meets at one place");
  const auto find_interface = [&](std::string_view text) { return platform.interface_address(text); };
  settings.interface = environment.parsed("LOCKSTEP_INTERFACE", find_interface).value_or(settings.interface);
  read_nccl_variables(platform, settings);
  return settings;
}

std::optional<Launcher> find_launcher(const Environment& environment) {
  std::optional<Launcher> launcher = innermost_launcher(environment);
  const std::string_view id = environment.text("LOCKSTEP_JOB_ID");
  if (launcher && !id.empty()) launcher->job.append(launcher->job.empty() ? "" : "/").append(id);
  return launcher;
}

}  // namespace lockstep
