#include "lockstep/job.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "bootstrap/launcher.h"
#include "bootstrap/mpi_plugin.h"
#include "bootstrap/nccl_variables.h"
#include "comm/runtime.h"
#include "lockstep/crc32.h"
#include "lockstep/interface.h"
#include "net/message.h"
#include "net/token.h"

namespace lockstep {
namespace {

// A UniqueId is the mark, a CRC-32 of the rest, and an IdContents with zeros after it.
constexpr std::string_view id_mark = "lockstep id";
constexpr std::size_t id_contents_start = id_mark.size() + sizeof(std::uint32_t);

struct IdContents {
  net::Endpoint endpoint;     // With no token, it is NCCL_COMM_ID's.
  std::uint32_t network = 0;  // A digest of its maker's Platform::network_identity.
  LOCKSTEP_FIELDS(endpoint, network)
};

std::uint32_t digest_of(std::string_view text) { return crc32(net::bytes_of(text)); }

net::Endpoint endpoint_of(const UniqueId& id, net::Platform& platform) {
  const std::string_view bytes = net::text_of(id.bytes);
  if (!bytes.starts_with(id_mark)) refuse("the unique id was not made by make_unique_id");
  if (net::decode<std::uint32_t>(bytes.substr(id_mark.size())) != digest_of(bytes.substr(id_contents_start)))
    refuse("the unique id is damaged: all 128 bytes must be passed on");
  const auto contents = net::decode<IdContents>(bytes.substr(id_contents_start));
  if (contents.endpoint.address.is_loopback() && contents.network != digest_of(platform.network_identity())) {
    fail(ErrorCode::network,
         "the unique id was made on another machine, which listens only on its loopback; set "
         "LOCKSTEP_INTERFACE for every process to the network that joins them");
  }
  return contents.endpoint;
}

// The address is no secret. On loopback it only names a local socket, whose two ends check each other's user.
RendezvousPoint comm_id_point(const net::Address& named, const NetworkSettings& settings) {
  if (!named.is_loopback() && settings.token.empty()) {
    refuse(
        "NCCL_COMM_ID is {}, where anyone on that network could join; give all processes one LOCKSTEP_TOKEN "
        "that is new for each job, as from `openssl rand -hex 16`",
        named.text());
  }
  const net::Address address = named.is_loopback() ? net::Address::local("lockstep-" + named.text()) : named;
  return {.locate = [address] { return address; },
          .name = "the rendezvous of rank 0, " + named.text(),
          .token = net::stretch_token(settings.token),
          .advice =
              "give every process the same NCCL_COMM_ID, with an address of rank 0's machine that all "
              "can reach, and set NCCL_SOCKET_IFNAME to that network"};
}

// Anyone can list the names of sockets. Only this user's processes are admitted, so a job that its launcher
// tells from the others needs no token.
RendezvousPoint local_point(const Launcher& launcher, const NetworkSettings& settings,
                            net::Platform& platform) {
  const bool by_hand = launcher.kind == Launcher::Kind::by_hand;
  if (by_hand && settings.token.empty() && launcher.processes > 1) {
    refuse(
        "processes that are started by hand need LOCKSTEP_TOKEN, to tell their job from others; give all of "
        "them one secret that is new for each job, as from `openssl rand -hex 16`");
  }
  const std::string token = net::stretch_token(settings.token);
  const std::string job =
      fmt::format("{} {:?} {:?} {}", static_cast<int>(launcher.kind), launcher.job, launcher.local_job,
                  launcher.processes == 1 ? platform.process_id() : 0);
  const std::string hash = net::keyed_hash(by_hand ? token : "", job);
  const auto address =
      net::Address::local(fmt::format("lockstep-{}-{:016x}", geteuid(), net::decode<std::uint64_t>(hash)));
  return {[address] { return address; }, "the rendezvous of rank 0 on this machine", token};
}

RendezvousPoint point_of(const Launcher& launcher, const NetworkSettings& settings, net::Platform& platform) {
  std::optional<net::HostAndPort> place = settings.orchestrator ? settings.orchestrator : settings.rendezvous;
  if (!place && launcher.one_machine) return local_point(launcher, settings, platform);
  if (!place) place = launcher.first_host;
  std::string needs;
  if (!place) needs += "; LOCKSTEP_RENDEZVOUS to HOST:PORT on the machine of rank 0";
  if (settings.token.empty()) needs += "; LOCKSTEP_TOKEN to a secret that they share";
  if (!launcher.one_machine && settings.interface.is_loopback()) {
    needs += "; LOCKSTEP_INTERFACE to the network that joins their machines";
  }
  if (!needs.empty()) refuse("to meet over TCP, all processes must set{}", needs.substr(1));
  return {[place, &platform] { return platform.resolve(*place); },
          (settings.orchestrator ? "the orchestrator " : "the rendezvous of rank 0, ") + place->text(),
          net::stretch_token(settings.token)};
}

// Many machines know their own name as a loopback address, which the others don't.
net::Address as_others_know_it(const net::Address& address, const NetworkSettings& settings) {
  const bool misleads = address.family() != AF_UNIX && address.is_loopback() &&
                        !settings.interface.is_loopback() && !address.text().starts_with("127.0.0.1:");
  return misleads ? settings.interface.with_port(address.port()) : address;
}

net::Address address_to_host(const RendezvousPoint& point, const NetworkSettings& settings) {
  const std::optional<net::Address> address = point.locate();
  if (!address) fail(ErrorCode::network, "cannot open {}: its host's name is unknown", point.name);
  return as_others_know_it(*address, settings);
}

net::Endpoint comm_id_endpoint(const NetworkSettings& settings) {
  const net::Address& given = settings.comm_id.value();
  const net::Address named = given.family() == AF_INET ? as_others_know_it(given, settings) : given;
  comm_id_point(named, settings);  // A missing token is refused as early as can be.
  return {named, ""};
}

// Each join has a rendezvous of its own, so the address serves one communicator after another.
Job::Exchange exchange_at_comm_id(const RendezvousPoint& point, int size, const std::vector<int>& ranks,
                                  const std::stop_token& stop) {
  return [=](const std::string& mine, std::chrono::milliseconds timeout) {
    const std::shared_ptr<ProgressEngine> engine = Runtime::of_this_process().progress_engine();
    std::optional<HostedRendezvous> hosted;
    if (std::ranges::count(ranks, 0) > 0)
      hosted.emplace(engine, point.locate().value(), point.token, RendezvousServer::Options{0, size});
    try {
      return meet_at(*engine, point, {0, size, ranks, mine}, timeout, stop);
    } catch (const Error&) {
      if (hosted && stop.stop_requested()) hosted->closing_code = ErrorCode::aborted;
      throw;
    }
  };
}

}  // namespace

void use_nccl_variables() { start_reading_nccl_variables(); }

void set_default_interface(std::string_view interface) {
  NetworkSettings::set_default_interface(Runtime::of_this_process().platform.interface_address(interface));
}

void set_default_interface_from_list(std::string_view list) {
  NetworkSettings::set_default_interface(
      interface_by_names(Runtime::of_this_process().platform.interfaces(), list));
}

UniqueId make_unique_id() {
  Runtime& runtime = Runtime::of_this_process();
  const NetworkSettings settings = NetworkSettings::read(runtime.platform);
  const net::Endpoint endpoint =
      settings.comm_id ? comm_id_endpoint(settings) : runtime.open_id(settings.interface);
  UniqueId id;
  std::string contents = net::encode(IdContents{endpoint, digest_of(runtime.platform.network_identity())});
  contents.resize(id.bytes.size() - id_contents_start);
  std::memcpy(id.bytes.data(), (std::string(id_mark) + net::encode(digest_of(contents)) + contents).data(),
              id.bytes.size());
  return id;
}

Job Job::from_id(const UniqueId& id, int size, std::vector<int> ranks, std::stop_token stop) {
  check_join_ranks(size, ranks);
  net::Platform& platform = Runtime::of_this_process().platform;
  const net::Endpoint endpoint = endpoint_of(id, platform);
  if (endpoint.token.empty()) {
    const RendezvousPoint point = comm_id_point(endpoint.address, NetworkSettings::read(platform));
    return {exchange_at_comm_id(point, size, ranks, stop), ranks, nullptr, stop};
  }
  const RendezvousPoint point{[address = endpoint.address] { return address; },
                              "the rendezvous " + endpoint.address.text(), endpoint.token, false};
  Exchange exchange = [point, size, ranks, stop](const std::string& mine, std::chrono::milliseconds timeout) {
    Runtime& runtime = Runtime::of_this_process();
    try {
      std::vector<std::string> all =
          meet_at(*runtime.progress_engine(), point, {0, size, ranks, mine}, timeout, stop);
      runtime.close_id(point.token);
      return all;
    } catch (const Error&) {
      stop.stop_requested() ? runtime.close_id(point.token, ErrorCode::aborted)
                            : runtime.note_failed_join(point.token);
      throw;
    }
  };
  return {std::move(exchange), std::move(ranks), nullptr, std::move(stop)};
}

Job Job::from_environment() {
  net::Platform& platform = Runtime::of_this_process().platform;
  const NetworkSettings settings = NetworkSettings::read(platform);
  const std::optional<TransportKind> transport =
      platform.environment().parsed("LOCKSTEP_TRANSPORT", parse_transport);
  const std::optional<Launcher> launcher = find_launcher(platform.environment());
  if (!launcher)
    refuse(
        "no launcher started this process: use mpirun, srun or torchrun, or set LOCKSTEP_RANK and "
        "LOCKSTEP_SIZE");
  if (transport == TransportKind::mpi) return launchers_mpi_job(MpiThreads::many);
  return {[settings, launcher = *launcher, point = point_of(*launcher, settings, platform)](
              const std::string& mine, std::chrono::milliseconds timeout) {
    Runtime& runtime = Runtime::of_this_process();
    const std::shared_ptr<ProgressEngine> engine = runtime.progress_engine();
    const JoinRequest request{
        runtime.launcher_joins++, launcher.processes, {launcher.process}, mine, launcher.job};
    try {
      if (launcher.process != 0 || settings.orchestrator)
        return meet_at(*engine, point, request, timeout, {});
      const HostedRendezvous hosted(engine, address_to_host(point, settings), point.token,
                                    {request.join, request.size, request.job});
      return meet_at(*engine, {[&] { return hosted.endpoint().address; }, point.name, point.token}, request,
                     timeout, {});
    } catch (const Error&) {
      // The next try is for the same join, which a process that comes late has yet to begin.
      std::uint64_t next = request.join + 1;
      runtime.launcher_joins.compare_exchange_strong(next, request.join);
      throw;
    }
  }};
}

}  // namespace lockstep
