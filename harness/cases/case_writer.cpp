// Writes only what differs from the defaults, so that a shrunk case reads as small as it is.
#include <algorithm>

#include "harness/cases/case.h"
#include "harness/cases/values.h"
#include "lockstep/crc32.h"
#include "topology/readers/readers.h"

namespace lockstep::harness {
namespace {

template <class T>
void set_unless(Json& object, std::string_view key, const T& value, const std::type_identity_t<T>& usual) {
  if (value != usual) object.set(key, value);
}

void set_unless_empty(Json& object, std::string_view key, const Json& inner) {
  if (inner.line().size() > 2) object.set(key, inner);
}

template <class T>
void set_per_rank(Json& object, std::string_view key, const PerRank<T>& per_rank, bool even_if_zero = false) {
  const std::vector<T>& values = per_rank.values;
  if (values.empty()) return;
  Json list = Json::list();
  for (const T value : values) list.push(value);
  if (std::count(values.begin(), values.end(), values[0]) != std::ssize(values)) {
    object.set(key, list);
  } else if (values[0] != T{} || even_if_zero) {
    object.set(key, T{values[0]});
  }
}

void write_signature(Json& object, const Call& call, int ranks) {
  object.set("collective", name(call.collective));
  if (call.collective != Collective::barrier) object.set("type", name(call.type));
  if (reduces(call.collective)) object.set("op", name(call.op));
  if (call.collective == Collective::all_to_all_v) {
    Json rows = Json::list();
    for (auto row = call.counts.begin(); row != call.counts.end(); row += ranks)
      rows.push(std::vector(row, row + ranks));
    object.set("counts", rows);
  } else if (has_counts(call.collective)) {
    object.set("counts", call.counts);
  } else if (call.collective != Collective::barrier) {
    object.set("count", call.count);
  }
  if (has_root(call.collective)) set_unless(object, "root", call.root, 0);
  if (call.collective == Collective::send_recv) set_unless(object, "shift", call.shift, 1);
  set_unless(object, "algorithm", call.algorithm, "");
  set_unless(object, "reproducible", call.reproducible, false);
  set_unless(object, "wide_partials", call.wide_partials, false);
}

Json call_to_json(const CaseCall& step, int ranks) {
  Json object = Json::object();
  if (step.before) object.set("before", to_json(*step.before));
  write_signature(object, step.call, ranks);
  Json inputs = Json::list(), scalars = Json::list(), crcs = Json::list();
  for (const Bytes& input : step.inputs) inputs.push(elements_to_json(step.call.type, input, true));
  for (const Bytes& scalar : step.scalars) scalars.push(element_to_json(step.call.type, scalar.data(), true));
  for (const auto& crc : step.expect_crc32) crcs.push(crc ? Json(format_crc32(*crc)) : Json());
  if (step.pattern != Pattern::random)
    object.set("inputs", step.pattern == Pattern::listed ? inputs : Json(name(step.pattern)));
  if (step.seed) object.set("seed", step.seed);
  set_unless(object, "first_index", step.first_index, 0);
  set_unless_empty(object, "scalars", scalars);
  set_unless(object, "device_scalars", step.device_scalars, false);
  set_per_rank(object, "in_place", step.in_place);
  set_per_rank(object, "offset", step.offset);
  set_per_rank(object, "output_offset", step.output_offset, true);
  set_unless(object, "unused_buffers", step.unused_buffers, false);
  set_unless(object, "stream", step.stream, 0);
  set_unless(object, "communicator", step.communicator, 0);
  if (step.group) object.set("group", step.group);
  if (step.capture) object.set("capture", step.capture);
  set_unless(object, "graph_replays", step.graph_replays, 0);
  set_unless(object, "in_stream", step.in_stream, false);
  set_unless(object, "point_to_point", step.point_to_point, false);
  set_unless(object, "tagged", step.is_tagged, false);
  set_unless(object, "registered", step.is_registered, false);
  if (step.disagree) {
    Json disagree = Json::object().set("rank", step.disagree->rank).set("field", step.disagree->field);
    set_unless(disagree, "zero", step.disagree->is_zero, false);
    set_unless(disagree, "others", step.disagree->by_others, false);
    object.set("disagree", disagree);
  }
  set_unless_empty(object, "expect_crc32", crcs);
  return object;
}

Json settings_to_json(const CaseSettings& settings) {
  const CaseSettings usual;
  Json object = Json::object(), launch = Json::object(), device = Json::object();
  set_unless(object, "scratch_bytes", settings.scratch_bytes, usual.scratch_bytes);
  set_unless(object, "own_scratch", settings.own_scratch, usual.own_scratch);
  set_unless(object, "first_epoch", settings.first_epoch, usual.first_epoch);
  set_unless(object, "gpus", settings.gpus, usual.gpus);
  set_unless(object, "threads", settings.threads, usual.threads);
  set_unless(object, "max_blocks", settings.max_blocks, usual.max_blocks);
  if (settings.multicast) object.set("multicast", *settings.multicast);
  set_unless(launch, "blocks", settings.launch.blocks, 0);
  set_unless(launch, "threads", settings.launch.threads, 0);
  set_unless_empty(object, "launch", launch);
  set_unless(device, "multiprocessors", settings.device.multiprocessors, 0);
  set_unless(device, "blocks_per_multiprocessor", settings.device.blocks_per_multiprocessor, 0);
  set_unless(device, "threads_per_block", settings.device.threads_per_block, 0);
  set_unless_empty(object, "device", device);
  set_unless(object, "guards", settings.guards, usual.guards);
  set_unless(object, "detect_races", settings.detect_races, usual.detect_races);
  set_unless(object, "timeout_ms", settings.timeout_ms, usual.timeout_ms);
  return object;
}

// A preset goes by its name. Any other is spelled out, so that the case needs no second file.
void write_topology(Json& root, const Topology& topology) {
  const std::vector<std::string> presets = Topology::preset_names();
  const bool is_preset =
      std::count(presets.begin(), presets.end(), topology.name()) > 0 &&
      Topology::preset(topology.name(), {.nodes = topology.nodes()}).fingerprint() == topology.fingerprint();
  if (is_preset) {
    root.set("topology", topology.name()).set("nodes", topology.nodes());
  } else {
    root.set("topology", topology_to_json(topology));
  }
}

}  // namespace

Json case_to_json(const Case& test_case) {
  Json root = Json::object(), calls = Json::list(), delays = Json::list();
  root.set("version", case_version);
  set_unless(root, "note", test_case.note, "");
  root.set("ranks", test_case.ranks).set("seed", test_case.seed);
  if (test_case.topology) write_topology(root, *test_case.topology);
  set_unless_empty(root, "settings", settings_to_json(test_case.settings));
  if (test_case.job) root.set("job", to_json(*test_case.job));
  for (const CaseCall& call : test_case.calls) calls.push(call_to_json(call, test_case.ranks));
  root.set("calls", calls);
  for (const Delay& delay : test_case.delays)
    delays.push(Json::object().set("rank", delay.rank).set("call", delay.call).set("us", delay.duration_us));
  set_unless_empty(root, "delays", delays);
  set_unless_empty(root, "abort_order", test_case.abort_order);
  return root;
}

}  // namespace lockstep::harness
