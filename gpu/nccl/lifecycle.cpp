#include "nccl/lifecycle.h"

#include <algorithm>
#include <bit>
#include <cstdio>

#include "lockstep/load_driver.h"
#include "nccl/group.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep::nccl {
namespace {

// Freeing a communicator waits for its GPU, where another's kernel may be stuck until it is aborted in turn.
// So an aborted one is kept until no other is left, or until one is made or destroyed, which waits anyway.
struct Aborted {
  net::Mutex mutex;
  std::vector<std::shared_ptr<RankState>> states;
};
Aborted& aborted() { return net::process_local<Aborted>(); }

void free_aborted() {
  std::vector<std::shared_ptr<RankState>> states;
  const std::lock_guard lock(aborted().mutex);
  states.swap(aborted().states);
}

bool is_blocking(const Config* config, const NcclSettings& settings, bool otherwise) {
  if (config == nullptr) return settings.blocking.value_or(otherwise);
  if (config->size < offsetof(Config, cluster_size) || config->magic != Config::wanted_magic)
    refuse("config was not set up with NCCL_CONFIG_INITIALIZER");
  if (config->blocking != unset && config->blocking != 0 && config->blocking != 1)
    refuse("config.blocking is {}; it must be 0 or 1", config->blocking);
  return settings.blocking.value_or(config->blocking != 0);
}

// Nothing: as the parent has it. It follows is_blocking, which has checked that this is a configuration.
std::optional<int> most_blocks(const Config* config, const NcclSettings& settings) {
  const int given = config != nullptr && config->size >= sizeof(Config) ? config->most_blocks : unset;
  if (given != unset && given < 1) refuse("config.maxCTAs is {}; it must be 1 or more", given);
  if (settings.most_blocks || config == nullptr) return settings.most_blocks;
  return given == unset ? 0 : given;
}

Settings library_settings(const NcclSettings& settings, std::optional<int> max_blocks) {
  static std::once_flag once;
  if (settings.announce) {
    std::call_once(once, [&] {
      std::fprintf(stderr, "lockstep: standing in for NCCL %d.%d.%d, on the %s backend\n",
                   version_code / 10000, version_code / 100 % 100, version_code % 100,
                   std::string(name(settings.backend)).c_str());
    });
  }
  return {.timeout = settings.timeout,
          .reproducible = settings.reproducible,
          .wide_partials = settings.wide_partials,
          .independent_launches = true,
          .sends = settings.strict ? SendMode::synchronous : SendMode::buffered,
          .outlives_processes = true,
          .max_blocks = max_blocks.value_or(0),
          .uses_switch = settings.uses_switch};
}

// As in NCCL, the child's handle appears only when it is ready, and it is the parent that is in progress.
void add_child(
    const char* function, const SharedComm& parent, Handle* made, const Config* config,
    const std::function<std::optional<Communicator>(const Communicator&, std::optional<int>)>& derive) {
  const bool blocking = is_blocking(config, parent->settings, parent->blocking);
  const std::optional<int> max_blocks = most_blocks(config, parent->settings);
  *made = nullptr;
  add_to_group({function, parent, [=] {
                  const std::shared_ptr<RankState> state = parent->state();
                  if (!state) fail(ErrorCode::aborted, "the communicator was aborted");
                  std::optional<Communicator> communicator = derive(state->communicator, max_blocks);
                  if (!communicator) return;
                  const SharedComm child = make_comm(parent->settings, blocking);
                  try {
                    child->become(std::move(*communicator));
                  } catch (...) {
                    child->close();
                    throw;
                  }
                  std::atomic_ref(*made).store(child->handle);
                }});
}

// Once this rank's work is done, it is no matter that others have aborted.
void drain_and_check(const RankState& state) {
  state.drain();
  try {
    state.check();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::aborted || state.communicator.was_cut_short()) throw;
  }
}

}  // namespace

Device current_device(Backend backend) {
  int index = 0;
  const bool has_context = load_driver(backend).context_device(&index) == driver::success;
  return Device(has_context ? index : 0, backend);
}

Id make_id() {
  use_nccl_variables();
  return std::bit_cast<Id>(make_unique_id());
}

void init_rank(Handle* made, int ranks, const Id& id, int rank, const Config* config) {
  require_pointer(made, "comm");
  *made = nullptr;
  if (ranks < 1 || ranks > max_ranks) refuse("nranks is {}; it must be from 1 to {}", ranks, max_ranks);
  if (rank < 0 || rank >= ranks) refuse("rank is {}; it must be from 0 to {}", rank, ranks - 1);
  const NcclSettings settings = NcclSettings::read();
  const Device device = current_device(settings.backend);
  const std::stop_source set_up;
  use_nccl_variables();
  const Job job = Job::from_id(std::bit_cast<UniqueId>(id), ranks, {rank}, set_up.get_token());
  const bool blocking = is_blocking(config, settings, true);
  const std::optional<int> max_blocks = most_blocks(config, settings);
  const SharedComm comm = make_comm(settings, blocking);
  comm->set_up = set_up;
  *made = comm->handle;
  add_to_group({"ncclCommInitRank", comm, [=] {
                  comm->become(Communicator::join(job, device, library_settings(settings, max_blocks)));
                  free_aborted();
                }});
}

void init_all(Handle* made, int count, const int* devices) {
  require_pointer(made, "comm");
  if (count < 0 || count > max_ranks) refuse("ndev is {}; it must be from 0 to {}", count, max_ranks);
  if (count == 0) return;
  const NcclSettings settings = NcclSettings::read();
  std::vector<Device> chosen;
  chosen.reserve(count);
  for (int rank = 0; rank < count; ++rank)
    chosen.emplace_back(devices == nullptr ? rank : devices[rank], settings.backend);
  free_aborted();
  const auto ranks = std::make_shared<std::vector<Communicator>>(
      Communicator::create(chosen, library_settings(settings, settings.most_blocks)));
  for (int rank = 0; rank < count; ++rank) {
    const SharedComm comm = make_comm(settings, is_blocking(nullptr, settings, true));
    made[rank] = comm->handle;
    add_to_group({"ncclCommInitAll", comm, [=] { comm->become(std::move((*ranks)[rank])); }});
  }
}

void split_comm(Handle parent, int color, int key, Handle* made, const Config* config) {
  const SharedComm comm = find_comm(parent);
  require_pointer(made, "newcomm");
  if (color < no_color && comm->settings.strict)
    refuse("color is {}; it must be 0 or more, or NCCL_SPLIT_NOCOLOR", color);
  // To NCCL, the other negative numbers are colors like any.
  const std::int64_t part = color == no_color ? std::int64_t{-1} : static_cast<std::uint32_t>(color);
  const std::shared_ptr<RankState> state = comm->ready();
  const bool revoked = comm->phase() == Comm::Phase::revoked;
  add_child("ncclCommSplit", comm, made, config,
            [=](const Communicator& ours, std::optional<int> max_blocks) {
              if (revoked)
                return ours.shrink().split(part, key, max_blocks);  // Only shrinking works after an abort.
              const RankState::Busy busy(*state);
              return ours.split(part, key, max_blocks);
            });
}

void shrink_comm(Handle parent, std::span<const int> left_out, Handle* made, const Config* config,
                 int flags) {
  const SharedComm comm = find_comm(parent);
  require_pointer(made, "newcomm");
  if ((flags & ~shrink_abort) != 0 && comm->settings.strict)
    refuse("shrinkFlags is {}; it must be 0 or NCCL_SHRINK_ABORT", flags);
  flags &= shrink_abort;
  const std::shared_ptr<RankState> state =
      flags == shrink_abort && comm->state() ? comm->state() : comm->ready();
  const int own = state->communicator.rank(), size = state->communicator.size();
  for (const int rank : left_out) {
    if (rank < 0 || rank >= size) refuse("excludeRanksList has {}; ranks are from 0 to {}", rank, size - 1);
    if (rank == own) refuse("excludeRanksList has this rank, {}; those left out must not call", own);
  }
  if (flags == shrink_abort) state->stop();
  add_child("ncclCommShrink", comm, made, config,
            [state, flags, ranks = std::vector(left_out.begin(), left_out.end())](
                const Communicator& ours, std::optional<int> max_blocks) {
              if (flags == shrink_abort) state->drain();
              return ours.shrink(ranks, max_blocks);
            });
}

void finalize_comm(Handle handle) {
  if (handle == nullptr) return;
  const SharedComm comm = find_comm(handle);
  const std::shared_ptr<RankState> state = comm->ready();
  comm->enter(Comm::Phase::finalized);
  add_to_group({"ncclCommFinalize", comm, [state] { drain_and_check(*state); }});
}

void revoke_comm(Handle handle, int flags) {
  if (handle == nullptr) return;
  const SharedComm comm = find_comm(handle);
  if (flags != 0) refuse("revokeFlags is {}; it must be 0", flags);
  comm->enter(Comm::Phase::revoked);
  const std::shared_ptr<RankState> state = comm->state();
  if (!state) return;
  state->stop();
  add_to_group({"ncclCommRevoke", comm, [state] { state->drain(); }});
}

void destroy_comm(Handle handle) {
  if (handle == nullptr) return;
  const SharedComm comm = find_comm(handle);
  if (comm->in_progress()) comm->ready();
  const auto work = [comm] {
    const std::shared_ptr<RankState> state = comm->state();
    if (state) guarded("ncclCommDestroy", [&] { drain_and_check(*state); });  // It goes whatever it reports.
    comm->close();
    if (state && state->real) state->real->destroy();
    free_aborted();
  };
  add_to_group({"ncclCommDestroy", comm, work, true});
}

void abort_comm(Handle handle) {
  if (handle == nullptr) return;
  if (std::shared_ptr<RankState> state = find_comm(handle)->close()) {
    state->leave();
    const std::lock_guard lock(aborted().mutex);
    aborted().states.push_back(std::move(state));
  }
  if (std::ranges::none_of(all_comms(), [](const SharedComm& it) { return it->state() != nullptr; }))
    free_aborted();
}

}  // namespace lockstep::nccl
