// Runs the work of one launch set on its GPUs.
#include <algorithm>
#include <cassert>
#include <map>
#include <utility>

#include "algorithms/parts/built_in.h"
#include "device/gpu_arguments.h"
#include "engine/gpu/accepted_calls.h"
#include "engine/gpu/gpu_resources.h"
#include "executor/tiling.h"
#include "kernels/limits.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

std::optional<kernels::GroupEntry> group_entry(const Code& code, Type type) {
  using kernels::Family;
  constexpr std::pair<Type, std::uint8_t> exponents[] = {
      {Type::f8e4m3, 4}, {Type::f8e5m2, 5}, {Type::f16, 5}, {Type::bf16, 8}, {Type::f32, 8}, {Type::f64, 11}};
  kernels::GroupEntry entry{.family = Family::execute,
                            .element_bytes = static_cast<std::uint8_t>(size_of(type))};
  for (const auto& [listed, bits] : exponents) {
    if (listed == type) entry.exponent_bits = bits;
  }
  if (!code.native) return entry;
  entry.family = Family::two_shot;
  if (code.native->image != nullptr || code.native->name != algorithms::kernel_name("two_shot", type))
    return std::nullopt;
  return entry;
}

// The same on all ranks, even where their buffers are not.
std::uint64_t longer_buffer_bytes(const Work& work, int ranks) {
  const Call& call = work.operations[0]->call;
  const int blocks = !work.descriptor ? 1
                                      : std::max(block_count(call, ranks, call.root, Side::input),
                                                 block_count(call, ranks, call.root, Side::output));
  return work.count * size_of(work.type) * blocks;
}

// The streams of sends and receives that ran beside the rest of their group now wait for them.
class GpuP2pBatch final : public P2pBatch {
 public:
  void finish() override {
    for (const auto& [launcher, launched] : beside) launcher->rejoin(launched);
  }

  std::vector<std::pair<P2pLauncher*, P2pLauncher::Launch>> beside;
};

class GpuEngine final : public Engine {
 public:
  GpuEngine(CommContext& its_comm, int launch_set, std::shared_ptr<GpuResources> resources)
      : Engine(its_comm, launch_set), resources_(std::move(resources)) {
    for (const int rank : ranks()) domains_[comm.routes.domain[rank]] = &resources_->domain(rank);
    for (const auto& [number, domain] : domains_) gpus_[domain->gpu().index()] = &domain->gpu();
  }

  std::shared_ptr<void> drain() noexcept override {
    resources_->drain();
    return resources_;
  }

  const Windows& windows() const override { return *resources_->windows; }

  Target target() const override {
    const auto goes = [this](kernels::Path way) {
      return [this, way](int from, int to) { return resources_->windows->path(from, to) == way; };
    };
    return {
        .domains = comm.routes.domain,
        .reaches = goes(kernels::Path::near),
        .forwards = comm.routes.uses_network ? goes(kernels::Path::forwarded) : decltype(Target::forwards)(),
        .joins_copies = true,
        .multicasts = has_switch(),
        .carriage = comm.routes.is_direct() ? Carriage::direct : Carriage::staged};
  }

  bool has_switch() const override { return resources_->switch_memory->object != nullptr; }

  PeerAccess access(bool buffers_reach_peers) const override {
    if (!comm.routes.all_near) return PeerAccess::messages;
    return buffers_reach_peers || resources_->domain_sizes.size() == 1 ? PeerAccess::buffers
                                                                       : PeerAccess::scratch;
  }

  void inspect(Operation& operation) const override {
    if (accepted_.has(operation)) return;
    const Gpu& gpu = resources_->domain(operation.rank).gpu();
    const Gpu::Current current(gpu);
    require_stream(gpu, operation.rank, operation.stream);
    const auto inspect_one = [&](const char* field, std::span<const std::byte> memory) {
      if (!require_reachable(gpu, operation.rank, field, memory, operation.stream))
        operation.reaches_peers = false;
    };
    inspect_one("input", operation.input);
    inspect_one("output", operation.output);
    if (const auto* scalar = static_cast<const std::byte*>(operation.device_scalar))
      inspect_one("scalar", {scalar, size_of(operation.call.type)});
  }

  std::string obstacle(const Code& code, Type type) override {
    if (code.native && code.native->packet_bytes > resources_->sizes.packet_bytes) {
      return fmt::format("it needs {} bytes of scratch for packets, and has {}", code.native->packet_bytes,
                         resources_->sizes.packet_bytes);
    }
    if (std::string why = code.native ? "" : program_obstacle(*code.program); !why.empty()) return why;
    if (!code.native && !code.has_no_alternative &&
        std::cmp_greater(code.program->most_lanes, resources_->max_blocks)) {
      return fmt::format("it needs a block for each of {} lanes, and max_blocks is {}",
                         code.program->most_lanes, resources_->max_blocks);
    }
    if (resources_->fit(code, pieces(code, type), {}).most_slices > 0) return "";
    return "its blocks wait for each other, and more are needed than a GPU can hold at once";
  }

  Launched launch(Work work) override {
    const Code& code = work.code;
    const std::vector<Piece> parts = pieces(code, work.type);
    const Fit shape = resources_->fit(code, parts, work.shape, longer_buffer_bytes(work, comm.ranks()));
    assert(shape.most_slices > 0);
    kernels::Arguments arguments = common_arguments();
    arguments.element_bytes = static_cast<std::uint32_t>(size_of(work.type));
    arguments.root = work.root;
    arguments.reduction = work.reduction;
    int threads = shape.threads;
    if (code.native) {
      const std::uint64_t useful = std::max<std::size_t>(code.native->useful_threads, 1);
      threads = static_cast<int>(
          std::min<std::uint64_t>(threads, round_up(useful, parts[0].domain->warp_threads())));
      arguments.slices = std::min<std::uint64_t>(shape.most_slices, divide_up(useful, threads));
    } else {
      threads = tile(work, shape, parts[0].domain->warp_threads(), arguments);
    }

    // Whatever can be refused is refused before the first launch.
    Gpu::Current current(first_gpu());
    const std::map<int, LaunchStreams> streams = streams_by_domain(by_domain(work.operations));
    arguments.call = static_cast<std::uint32_t>(announce(work).number);
    const auto entry = work.may_wait ? group_entry(code, work.type) : std::nullopt;
    std::map<int, GpuDomain::Launch> launches;
    for (const Piece& piece : parts) {
      const Grid grid{piece.lanes * arguments.slices, static_cast<unsigned>(threads),
                      static_cast<unsigned>(shared_bytes(code)),
                      resources_->waits(code) && arguments.slices > shape.plain_slices,
                      resources_->domain_sizes.size() > 1};
      const int number = comm.routes.domain[piece.domain->ranks()[0]];
      const std::span<const kernels::Extent> extents = work.extents_on(piece.domain->device());
      launches.emplace(number, GpuDomain::Launch{piece.kernel, grid, streams.at(number),
                                                 std::vector(extents.begin(), extents.end()), code.program,
                                                 piece.part, arguments, entry});
    }
    hold(std::move(launches));
    if (!work.may_wait) launch_held(true, current);
    if (!steers_by_inspection(work)) accepted_.add(work.operations);
    const int lanes = code.native ? 1 : static_cast<int>(code.program->most_lanes);
    return {{lanes * static_cast<int>(arguments.slices), threads},
            divide_up(arguments.tiling.tiles, arguments.slices)};
  }

  bool shares_launches() const override { return true; }
  void flush() override {
    if (held_.empty()) return;
    Gpu::Current current(first_gpu());
    launch_held(false, current);
  }

  std::unique_ptr<P2pBatch> start_messages(std::span<Operation* const> messages, bool beside) override {
    const auto sorted = by_domain(messages);
    const Gpu::Current current(first_gpu());
    const std::map<int, LaunchStreams> streams = streams_by_domain(sorted);
    for (const Operation* it : messages) {
      comm.abort().departures.count_message(it->rank, it->peer, it->kind == Operation::Kind::send,
                                            streams.at(comm.routes.domain[it->rank]).capture != 0);
      // A send would find room at a rank that has ended, and so never notice.
      if (it->kind == Operation::Kind::send && comm.abort().flags.has_ended(it->peer))
        comm.abort().flags.stop();
    }
    comm.abort().check();
    auto batch = std::make_unique<GpuP2pBatch>();
    const auto locks = lock_gpus();
    for (const auto& entry : streams) {
      P2pLauncher& launcher = resources_->p2p.at(entry.first);
      launch_or_abort(false, [&] {
        const P2pLauncher::Launch launched =
            launcher.launch(sorted.at(entry.first), entry.second, common_arguments(), beside);
        beside ? void(batch->beside.emplace_back(&launcher, launched)) : launcher.rejoin(launched);
      });
    }
    accepted_.add(messages);
    return batch;
  }

 private:
  // All GPUs go together, or one could fill its queue with kernels that wait for another's.
  void hold(std::map<int, GpuDomain::Launch> launches) {
    const auto can_share = [&](const auto& entry) {
      const GpuDomain& domain = *domains_.at(entry.first);
      return !held_.contains(entry.first) || domain.can_share(held_.at(entry.first), entry.second);
    };
    if (!held_.empty() && !std::ranges::all_of(launches, can_share)) flush();
    for (auto& [number, launch] : launches) held_[number].push_back(std::move(launch));
  }

  // Two communicators that share GPUs and streams would deadlock if their kernels came in two orders.
  std::vector<std::unique_lock<std::mutex>> lock_gpus() const {
    std::vector<std::unique_lock<std::mutex>> locks;
    if (gpus_.size() == 1) return locks;
    for (const auto& [index, gpu] : gpus_) locks.push_back(net::lock(*gpu->launch_mutex));
    return locks;
  }

  const Gpu& first_gpu() const { return *gpus_.begin()->second; }

  void launch_held(bool is_first, Gpu::Current& current) {
    const auto locks = lock_gpus();
    for (auto& entry : std::exchange(held_, {})) {
      launch_or_abort(std::exchange(is_first, false), [&] {
        GpuDomain& domain = *domains_.at(entry.first);
        current.move_to(domain.gpu());
        for (const GpuDomain::Launch& it : entry.second) {
          if (it.part != nullptr && it.part->posting_lanes > 0)
            resources_->fifo_server->expect(domain.gpu(), it.on,
                                            std::int64_t{it.part->posting_lanes} * it.arguments.slices);
        }
        domain.launch(entry.second);
      });
    }
  }

  // Whether the choice of its code rests, or could next time, on what memory its buffers are.
  bool steers_by_inspection(const Work& work) const {
    if (!comm.is_one_launch_set() || gpus_.size() == 1) return false;
    return work.code.native || work.code.program->touches_peer_buffers || !work.descriptor ||
           !std::ranges::all_of(work.operations, &Operation::reaches_peers);
  }

  // Fills in a plan's arguments, and returns its threads: no more than a tile has work for.
  int tile(const Work& work, const Fit& shape, int warp, kernels::Arguments& arguments) const {
    const Program& program = *work.code.program;
    const auto [tiling, slices] = choose_tiling(
        program, {work.count, arguments.element_bytes, work.code.even_pieces, resources_->sizes.plan_bytes,
                  shape.most_slices, std::uint64_t{16} * shape.threads, slot_bytes(program)});
    constexpr std::uint64_t most_rounds = 1 << 28;
    if (divide_up(tiling.tiles, slices) * std::max(program.laps, 1U) > most_rounds)
      refuse("the call would use its scratch over {} times; give it more", most_rounds);
    arguments.tiling = tiling;
    arguments.slices = slices;
    arguments.shared = shared_layout(program);
    const int spared = program.semaphores > 0 && program.laps == 0 ? warp : 0;
    // A thread has several packs of a copy in flight, but only one of a reduction.
    const std::uint64_t tile_packs = divide_up(tiling.tile_length * arguments.element_bytes, 16);
    const std::uint64_t packs =
        std::max(divide_up(tile_packs * program.most_moves, 4), program.most_sources > 1 ? tile_packs : 1);
    const int threads =
        static_cast<int>(std::min<std::uint64_t>(shape.threads, round_up(packs, warp) + spared));
    arguments.spared_threads = threads >= 4 * warp || threads < shape.threads ? spared : 0;
    return threads;
  }

  std::size_t slot_bytes(const Program& program) const {
    return program.laps > 0 ? resources_->sizes.packet_bytes / 32 * 32 : resources_->sizes.plan_bytes;
  }

  // Kernels that are already launched, by this launch set or another, would wait for one that failed to.
  template <class Launch>
  void launch_or_abort(bool is_first, Launch launch) {
    try {
      launch();
    } catch (const Error& error) {
      if (!is_first || !comm.is_one_launch_set()) comm.abort().fail(error);
      throw;
    }
  }

  std::string program_obstacle(const Program& program) const {
    if (program.most_sources > kernels::max_step_sources ||
        program.most_operands > kernels::max_step_operands) {
      return fmt::format("a step on a GPU has at most {} sources and {} operands", kernels::max_step_sources,
                         kernels::max_step_operands);
    }
    if (program.pair_semaphores > resources_->sizes.semaphores) {
      return fmt::format("it needs {} semaphores between two ranks, and has {}", program.pair_semaphores,
                         resources_->sizes.semaphores);
    }
    std::vector<Program::Size> sizes = program.sizes;
    for (const Program::Part& part : program.parts)
      sizes.push_back({part.domain, part.lanes, part.bytes.size()});
    for (const Program::Size& part : sizes) {
      const std::size_t room =
          GpuDomain::program_capacity(resources_->domain_sizes[part.domain], comm.ranks());
      if (part.bytes > room || program.extents.size() > GpuDomain::extent_capacity(comm.ranks())) {
        return fmt::format("its program is too large: a GPU has room for {} bytes and {} buffers", room,
                           GpuDomain::extent_capacity(comm.ranks()));
      }
    }
    if (least_slot_bytes(program) > slot_bytes(program)) {
      return fmt::format("it needs {} bytes of scratch for {}, and has {}", least_slot_bytes(program),
                         program.laps > 0 ? "packets" : "the switch", slot_bytes(program));
    }
    return scratch_obstacle(program, resources_->sizes.plan_bytes);
  }

  std::vector<Piece> pieces(const Code& code, Type type) {
    std::vector<Piece> result;
    const std::string name = code.native ? code.native->name : algorithms::kernel_name("execute", type);
    const auto add = [&](GpuDomain& domain, const Program::Part* part, std::size_t lanes) {
      result.push_back({&domain, part, &domain.gpu().kernel(name, code.native ? code.native->image : nullptr),
                        static_cast<int>(lanes)});
    };
    if (code.native) {
      for (const auto& [number, domain] : domains_) add(*domain, nullptr, domain->ranks().size());
      return result;
    }
    for (const Program::Part& part : code.program->parts) {
      if (const auto own = domains_.find(part.domain); own != domains_.end())
        add(*own->second, &part, part.lanes);
    }
    return result;
  }

  kernels::Arguments common_arguments() const {
    kernels::Arguments arguments{.timeout_ns = static_cast<std::uint64_t>(
                                     std::chrono::nanoseconds(comm.abort().timeout.load()).count()),
                                 .packet_bytes = resources_->sizes.packet_bytes,
                                 .semaphores = resources_->sizes.semaphores,
                                 .ranks = comm.ranks()};
    comm.abort().flags.fill_in(arguments);
    return arguments;
  }

  std::map<int, std::vector<Operation*>> by_domain(std::span<Operation* const> operations) const {
    std::map<int, std::vector<Operation*>> sorted;
    for (Operation* operation : operations) sorted[comm.routes.domain[operation->rank]].push_back(operation);
    return sorted;
  }

  std::map<int, LaunchStreams> streams_by_domain(const std::map<int, std::vector<Operation*>>& sorted) const {
    std::map<int, LaunchStreams> streams;
    for (const auto& [number, own] : sorted) {
      const Gpu& gpu = domains_.at(number)->gpu();
      std::vector<RankStream> given;
      for (const Operation* it : own) given.push_back({it->rank, it->stream, it->thread});
      streams.try_emplace(number, gpu, given);
    }
    return streams;
  }

  std::shared_ptr<GpuResources> resources_;
  AcceptedCalls accepted_;
  std::map<int, GpuDomain*> domains_;                   // Those of this launch set.
  std::map<int, Gpu*> gpus_;                            // Theirs, by index.
  std::map<int, std::vector<GpuDomain::Launch>> held_;  // By domain.
};

}  // namespace

Engines make_gpu_engines(CommContext& comm) {
  const auto resources = std::make_shared<GpuResources>(comm);
  Engines engines;
  for (int set = 0; set < std::ssize(comm.group->launch_sets); ++set)
    engines.push_back(std::make_unique<GpuEngine>(comm, set, resources));
  return engines;
}

}  // namespace lockstep
