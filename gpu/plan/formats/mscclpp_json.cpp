// MSCCL++'s JSON. A thread block is a lane, and its operations read and write peers' memory directly.
#include <algorithm>
#include <numeric>

#include "plan/formats/mscclpp_synchronisation.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace mscclpp {
namespace {

enum class Pairing : std::uint8_t {
  pairs,    // Each source goes to the destination at its position.
  spread,   // The first source goes to every destination.
  combine,  // All sources are reduced into every destination.
};

// Which entries of src_buff or dst_buff are in packets.
enum class Packets : std::uint8_t { none, all, after_first };

struct DataOperation {
  std::string_view names;  // Of the operations that move data in this way.
  Pairing pairing;
  Packets sources = Packets::none;
  Packets destinations = Packets::none;
  bool signals = false;
};

constexpr DataOperation data_operations[] = {
    {"copy get put glres gstore", Pairing::pairs},
    {.names = "pws pwsf", .pairing = Pairing::pairs, .signals = true},
    {"re res rre rres", Pairing::combine},
    {"cpkt ppkt", Pairing::pairs, Packets::none, Packets::all},
    {"upkt", Pairing::pairs, Packets::all},
    {"rppkt", Pairing::spread, Packets::all, Packets::all},
    {"gstorepkt", Pairing::pairs, Packets::all, Packets::all},
    {"repkt respkt recpkt recspkt", Pairing::combine, Packets::after_first, Packets::after_first},
};

std::vector<JsonField> in_order_of_id(const JsonField& list) {
  std::vector<JsonField> entries = list.list();
  std::vector<bool> seen(entries.size());
  for (const JsonField& entry : list.list()) {
    const std::int64_t id = entry["id"].integer(0, std::ssize(entries) - 1);
    if (seen[id]) entry["id"].refuse(fmt::format("id {} appears twice", id));
    seen[id] = true;
    entries[id] = entry;
  }
  return entries;
}

// An operation's keys are searched once for each of its operands, so their number must be small.
void check_key_count(const JsonField& object) {
  constexpr std::size_t max_keys = 64;
  if (object.keys().size() > max_keys)
    object.refuse(fmt::format("it has more than {} keys, the limit", max_keys));
}

// A pipeline runs its body on one slice of the data after another, as the executors' rounds do with the whole
// plan. So its body stands in its place, once.
std::vector<JsonField> operations_of(const JsonField& block) {
  std::vector<JsonField> operations;
  for (const JsonField& operation : block["ops"].list()) {
    operations.push_back(operation);
    if (!same_name(operation["name"].string(), "pipeline")) continue;
    for (const JsonField& inner : operation["ops"].list()) {
      if (same_name(inner["name"].string(), "pipeline"))
        inner.refuse("cannot execute a \"pipeline\" inside another");
      operations.push_back(inner);
    }
  }
  return operations;
}

std::int64_t group_size(const JsonField& operation) {
  const auto group = operation.find("tbg_info");
  return group ? (*group)["tbg_size"].integer(1, max_plan_file_items) : 1;
}

// A group of thread blocks shares an operation, a slice each. Cutting every chunk this finely makes the
// slices whole.
std::int64_t slices_per_chunk(const std::vector<JsonField>& gpus) {
  std::int64_t slices = 1;
  for (const JsonField& gpu : gpus) {
    for (const JsonField& block : gpu["threadblocks"].list()) {
      for (const JsonField& operation : operations_of(block)) {
        check_key_count(operation);
        if (const auto group = operation.find("tbg_info")) check_key_count(*group);
        slices = std::lcm(slices, group_size(operation));
        if (slices > max_plan_file_items)
          operation.refuse(
              fmt::format("groups cut a chunk into more than {} slices, the limit", max_plan_file_items));
      }
    }
  }
  return slices;
}

std::int64_t longer_buffer(const JsonField& gpu) {
  return std::max(gpu["input_chunks"].integer(0, max_plan_file_size),
                  gpu["output_chunks"].integer(0, max_plan_file_size));
}

class BlockReader {
 public:
  BlockReader(ImportDraft& draft, Synchronisation& synchronisation, BlockResources resources,
              std::int64_t slices)
      : draft_(draft), synchronisation_(synchronisation), resources_(std::move(resources)), slices_(slices) {}

  void read(const JsonField& operation) {
    const std::string& name = operation["name"].string();
    const auto is = [&](std::string_view other) { return same_name(name, other); };
    if (is("nop") || is("flush")) return;  // Here a step is over, for all threads, before the next starts.
    if (is("pipeline")) return draft_.note("a pipeline's body runs once in each round");
    if (is("barrier")) return synchronisation_.join_barrier(operation);
    if (is("sem_release")) return synchronisation_.use_semaphores(operation, Action::signal);
    if (is("sem_acquire")) return synchronisation_.use_semaphores(operation, Action::wait);
    if (is("rlxsignal") || is("rlxwait"))
      draft_.note("relaxed signals and waits release and acquire like the others");
    if (is("signal") || is("rlxsignal")) return use_channels(operation, Action::signal);
    if (is("wait") || is("rlxwait")) return use_channels(operation, Action::wait);
    for (const DataOperation& kind : data_operations) {
      for (const std::string_view known : split(kind.names, ' ')) {
        if (is(known)) return read_data_operation(operation, known, kind);
      }
    }
    operation["name"].refuse(fmt::format("cannot execute the MSCCL++ operation {}", quote(name)));
  }

 private:
  // The operands of one move, and which of them are packets.
  struct Side {
    std::vector<Place> places;
    std::vector<std::size_t> packets;
    bool is_switched = false;
  };

  void use_channels(const JsonField& operation, Action action) {
    for (const JsonField& id : operation["channel_ids"].list()) {
      const Channel channel = resources_.channel(operation, id);
      synchronisation_.add(operation, action, channel.peer, channel.number);
    }
  }

  void read_data_operation(const JsonField& operation, std::string_view name, const DataOperation& kind) {
    const std::vector<JsonField> sources = operation["src_buff"].list();
    const std::vector<JsonField> destinations = operation["dst_buff"].list();
    const bool in_pairs = kind.pairing == Pairing::pairs;
    if (sources.empty() || destinations.empty() || (in_pairs && sources.size() != destinations.size())) {
      operation.refuse(fmt::format("{} cannot have {} sources and {} destinations", name, sources.size(),
                                   destinations.size()));
    }
    for (std::size_t i = 0; i < (in_pairs ? sources.size() : 1); ++i) {
      const auto read = std::span(sources).subspan(i, kind.pairing == Pairing::combine ? sources.size() : 1);
      const auto written = std::span(destinations).subspan(i, in_pairs ? 1 : destinations.size());
      const std::int64_t chunks = sources[i]["size"].integer(1, max_plan_file_items);
      Side from = side(operation, read, kind.sources, chunks);
      Side to = side(operation, written, kind.destinations, chunks);
      add_moves(operation, std::move(from), std::move(to), chunks * slices_ / group_size(operation));
    }
    if (kind.signals) use_channels(operation, Action::signal);
  }

  Side side(const JsonField& operation, std::span<const JsonField> entries, Packets packets,
            std::int64_t chunks) {
    const auto group = operation.find("tbg_info");
    const std::int64_t members = group_size(operation);
    const std::int64_t first =
        group ? (*group)["tb_id"].integer(0, members - 1) * (chunks * slices_ / members) : 0;
    Side side;
    for (std::size_t i = 0; i < entries.size(); ++i) {
      entries[i]["size"].integer(chunks, chunks);
      if (entries[i].find("switch_channel_id")) side.is_switched = true;
      const bool in_packets = packets == Packets::all || (packets == Packets::after_first && i > 0);
      for (Place place : resources_.places(operation, entries[i])) {
        place.index = place.index * slices_ + first;
        if (in_packets) side.packets.push_back(side.places.size());
        side.places.push_back(place);
      }
      operation.blaming([&] { ItemBudget().spend(std::ssize(side.places)); });
    }
    return side;
  }

  void add_moves(const JsonField& operation, Side from, Side to, std::int64_t count) {
    if (from.places.size() > 2)
      draft_.note("three or more operands are combined in the reference's tree, not one by one");
    for (std::int64_t i = 0; i < count; ++i) {
      const auto point = operation.blaming([&] {
        return draft_.add({.sources = from.places,
                           .destinations = to.places,
                           .reduces_in_switch = from.is_switched,
                           .multicasts = to.is_switched});
      });
      for (const std::size_t packet : from.packets) synchronisation_.read_packets(from.places[packet], point);
      for (const std::size_t packet : to.packets) synchronisation_.write_packets(to.places[packet], point);
      for (Side* each : {&from, &to}) {
        for (Place& place : each->places) ++place.index;
      }
    }
  }

  ImportDraft& draft_;
  Synchronisation& synchronisation_;
  BlockResources resources_;
  std::int64_t slices_;
};

}  // namespace
}  // namespace mscclpp

PlanSet read_mscclpp_json(const JsonField& document) {
  using namespace mscclpp;
  const std::vector<JsonField> gpus = in_order_of_id(document["gpus"]);
  if (gpus.empty() || gpus.size() > max_ranks) {
    document["gpus"].refuse(fmt::format("there are {}; there must be from 1 to {}", gpus.size(), max_ranks));
  }
  const std::int64_t slices = slices_per_chunk(gpus);
  const std::int64_t chunks = longer_buffer(gpus[0]);
  const bool in_place = document["inplace"].boolean();
  const ImportHeader header{document["name"].string(),
                            document["collective"].parsed_by(parse_collective),
                            static_cast<int>(gpus.size()),
                            chunks * slices,
                            in_place,
                            !in_place};
  ImportDraft draft = document.blaming([&] { return ImportDraft(header); });
  Synchronisation synchronisation(draft);
  for (int rank = 0; rank < header.ranks; ++rank) {
    const JsonField& gpu = gpus[rank];
    if (longer_buffer(gpu) > chunks)
      gpu.refuse(fmt::format("it has {} chunks, but GPU 0 has {}", longer_buffer(gpu), chunks));
    draft.set_scratch(rank, gpu["scratch_chunks"].integer(0, max_plan_file_size) * slices);
    const GpuResources resources(gpu, header.ranks);
    synchronisation.start_gpu(gpu);
    for (const JsonField& block : in_order_of_id(gpu["threadblocks"])) {
      block.blaming([&] { draft.start_lane(rank); });
      BlockReader reader(draft, synchronisation, BlockResources(block, resources, rank), slices);
      std::int64_t number = 0;
      for (const JsonField& operation : operations_of(block)) {
        draft.start_step(number++);
        reader.read(operation);
      }
    }
    synchronisation.end_gpu();
  }
  return document.blaming([&] {
    synchronisation.end_plan();
    return draft.finish();
  });
}

}  // namespace lockstep
