#include "comm/call_launcher.h"

#include <algorithm>

#include "comm/comm_state.h"
#include "executor/stack_room.h"
#include "lockstep/kernels/reduction.h"
#include "vocabulary/agreement.h"

namespace lockstep {
namespace {

using kernels::Extent;

Extent whole_extent(const Operation& operation, Side side, std::uint64_t count) {
  if (side == Side::output) return {operation.output.data(), count};
  return {const_cast<std::byte*>(operation.input.data()), count, operation.device_scalar,
          operation.scalar_bits};
}

// The buffers of other launch sets are null.
void list_extents(const Code& code, std::span<Operation* const> local, int ranks,
                  std::vector<Extent>& extents) {
  extents.clear();
  if (code.host_kernel) return;
  const Call& call = local[0]->call;
  StackRoom<2048> room;
  std::pmr::vector<const Operation*> by_rank(ranks, &room);
  for (const Operation* operation : local) by_rank[operation->rank] = operation;
  const std::size_t scale = size_of(call.type) / size_of(working_type(call));
  if (code.native) {
    for (const Operation* operation : by_rank) {
      for (const Side side : {Side::input, Side::output})
        extents.push_back(operation != nullptr ? whole_extent(*operation, side, call.count * scale)
                                               : Extent{nullptr, call.count * scale});
    }
    return;
  }
  for (const ExtentKey& key : code.program->extents) {
    if (by_rank[key.rank] == nullptr) {
      extents.emplace_back();
      continue;
    }
    const auto elements = [&](int block) { return block_elements(call, ranks, key.rank, key.side, block); };
    Extent& extent =
        extents.emplace_back(whole_extent(*by_rank[key.rank], key.side, elements(key.block) * scale));
    for (int block = 0; block < key.block; ++block) extent.address += elements(block) * size_of(call.type);
  }
}

// The CallLog then also shows whether all ranks gave the same places.
void map_buffers(Work& work, const RegisteredCall& registered, const CommContext& comm) {
  Call described = work.descriptor->call;
  described.algorithm += registered.describe();
  work.descriptor = std::make_shared<CallDescriptor>(described);
  for (const Operation* own : work.operations) {
    const int device = comm.devices[own->rank].index();
    if (work.mapped_extents.contains(device)) continue;
    std::vector<Operation> all = registered.operations_seen_by(*own);
    std::vector<Operation*> by_rank;
    by_rank.reserve(all.size());
    for (Operation& operation : all) by_rank.push_back(&operation);
    list_extents(work.code, by_rank, comm.ranks(), work.mapped_extents[device]);
  }
}

Placement common_placement(std::span<Operation* const> operations) {
  if (std::ranges::count(operations, Placement::in_place, &Operation::placement) == 0)
    return Placement::out_of_place;
  const bool are_mixed = std::ranges::count(operations, Placement::out_of_place, &Operation::placement) > 0;
  return are_mixed ? Placement::any : Placement::in_place;
}

}  // namespace

void require_same_call(std::span<Operation* const> operations) {
  StackRoom<2048> room;
  std::pmr::vector<CallClaim> claims(&room);
  claims.reserve(operations.size());
  for (const Operation* operation : operations) claims.push_back({operation->rank, &operation->call});
  if (const std::string found = disagreement(claims); !found.empty()) throw Error(ErrorCode::mismatch, found);
}

CallLauncher::CallLauncher(CommState& comm, Engine& engine)
    : comm_(comm),
      engine_(engine),
      planner_(engine, comm.settings.algorithms),
      barrier_planner_(engine, {}) {}

PeerAccess CallLauncher::access_for(std::span<Operation* const> operations) const {
  return engine_.access(comm_.is_one_launch_set() &&
                        std::ranges::all_of(operations, &Operation::reaches_peers));
}

Request CallLauncher::request_for(const Call& call) const {
  const bool sees_all = comm_.is_one_launch_set();
  return {call,
          comm_.layout,
          engine_.access(sees_all),
          sees_all ? Placement::out_of_place : Placement::any,
          comm_.on_host(),
          engine_.has_switch(),
          Protocol::simple,
          !comm_.on_host() || !comm_.routes.uses_network ? 0
          : comm_.layout.nodes() > 1                     ? comm_.layout.largest_node_size()
                                                         : 1};
}

Work CallLauncher::work_of(const Prepared& prepared, std::span<Operation* const> by_rank) {
  const Call& call = by_rank[0]->call;
  const Type type = working_type(call);
  list_extents(prepared.code, by_rank, comm_.ranks(), extents_);
  return {prepared.code,
          by_rank,
          extents_,
          type,
          largest_block(call) * size_of(call.type) / size_of(type),
          kernels::reduction_of(call.type, call.op, comm_.ranks(), call.wraps_average),
          call.root,
          {},
          prepared.descriptor};
}

Prepared CallLauncher::prepare_repeats(const Call& call) {
  Prepared prepared = planner_.prepare(request_for(call));
  if (prepared.code.host_kernel) return prepared;
  const int rank = comm_.local_ranks()[0];
  const auto at_zero = [&](Side side) {
    return std::span(static_cast<std::byte*>(nullptr),
                     buffer_elements(call, comm_.ranks(), rank, side) * size_of(call.type));
  };
  Operation own{.rank = rank, .call = call, .input = at_zero(Side::input), .output = at_zero(Side::output)};
  prepared.code.host_kernel = engine_.repeatable(work_of(prepared, std::array{&own}));
  return prepared;
}

HostTask* CallLauncher::launch_collective(std::span<Operation* const> by_rank, bool may_wait) {
  const bool sees_all = comm_.is_one_launch_set();
  try {
    require_same_call(by_rank);
  } catch (const Error& error) {
    if (!sees_all) comm_.abort().fail(error);
    throw;
  }
  const Call& call = by_rank[0]->call;
  const Settings& settings = comm_.settings;
  // Other launch sets may place their buffers otherwise, and must choose the same algorithm.
  const Placement placement =
      !sees_all && call.algorithm.empty() ? Placement::any : common_placement(by_rank);
  const std::optional<RegisteredCall> registered = comm_.regions.find(by_rank);
  const bool is_mapped = registered && !comm_.routes.uses_network;
  Request request = request_for(call);
  request.access = is_mapped ? PeerAccess::buffers : access_for(by_rank);
  request.placement = placement;
  const Prepared& prepared = planner_.prepare(request, registered && !is_mapped);
  const LaunchShape shape{
      settings.shape.blocks > 0 ? settings.shape.blocks : prepared.decision.shape.blocks,
      settings.shape.threads > 0 ? settings.shape.threads : prepared.decision.shape.threads};
  Launched launched;
  if (largest_block(call) > 0 || call.collective == Collective::barrier) {
    Work work = work_of(prepared, by_rank);
    work.shape = shape;
    work.may_wait = may_wait;
    if (registered) {
      comm_.abort().note_borrowed_buffers();
      map_buffers(work, *registered, comm_);
    }
    launched = engine_.launch(std::move(work));
  } else if (!sees_all) {
    launched.task = launch_empty(by_rank, prepared, may_wait);
  }
  if (comm_.observer.is_on()) comm_.observer.launched(by_rank, prepared.decision);
  try {
    if (settings.on_launch)
      settings.on_launch({request, prepared.decision, prepared.exact, launched.shape, launched.rounds});
  } catch (...) {
    thrown_by_user_ = std::current_exception();
  }
  return launched.task;
}

// Another launch set's count may not be 0, and its call must not pair with a later one. So an empty call is a
// barrier, under its own entry in the CallLog.
HostTask* CallLauncher::launch_empty(std::span<Operation* const> by_rank, const Prepared& empty,
                                     bool may_wait) {
  const Call call = normalized({.collective = Collective::barrier}, comm_.ranks());
  const Prepared& barrier = barrier_planner_.prepare(request_for(call));
  list_extents(barrier.code, by_rank, comm_.ranks(), extents_);
  Work work{barrier.code, by_rank, extents_, Type::u8, 0, {}, 0, comm_.settings.shape, empty.descriptor};
  work.may_wait = may_wait;
  return engine_.launch(std::move(work)).task;
}

HostTask* CallLauncher::launch_messages(std::span<Operation* const> send_receive_pairs) {
  std::vector<Message> messages;
  std::size_t largest = 0;
  for (std::size_t i = 0; i < send_receive_pairs.size(); i += 2) {
    messages.push_back({send_receive_pairs[i]->rank, send_receive_pairs[i + 1]->rank});
    largest = std::max(largest, send_receive_pairs[i]->input.size());
  }
  const Code& code = planner_.prepare(messages, comm_.ranks(), access_for(send_receive_pairs));
  extents_.clear();
  for (const ExtentKey& key : code.program->extents) {
    const Operation& owner = *send_receive_pairs[2 * key.block + (key.side == Side::output ? 1 : 0)];
    extents_.push_back(whole_extent(owner, key.side, owner.input.size() + owner.output.size()));
  }
  return engine_.launch({code, send_receive_pairs, extents_, Type::u8, largest, {}, 0, comm_.settings.shape})
      .task;
}

}  // namespace lockstep
