#include <algorithm>
#include <charconv>
#include <climits>

#include "harness/cases/case.h"
#include "harness/cases/values.h"
#include "lockstep/settings.h"
#include "topology/readers/readers.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

int number(const JsonField& field, int least, int most) {
  return static_cast<int>(field.integer(least, most));
}

void read(const JsonField& object, std::string_view key, bool& value) {
  if (const auto field = object.find(key)) value = field->boolean();
}

void read(const JsonField& object, std::string_view key, int& value, int least, int most) {
  if (const auto field = object.find(key)) value = number(*field, least, most);
}

std::vector<JsonField> list_of(const JsonField& field, std::size_t size, std::string_view what) {
  std::vector<JsonField> items = field.list();
  if (items.size() != size)
    field.refuse(fmt::format("has {} entries; it needs {}, {}", items.size(), size, what));
  return items;
}

std::vector<JsonField> one_a_rank(const JsonField& field, int ranks) {
  return list_of(field, ranks, "one for each rank");
}

template <class T, class Read>
void read_per_rank(const JsonField& object, std::string_view key, int ranks, PerRank<T>& result,
                   Read convert) {
  const auto field = object.find(key);
  if (!field) return;
  for (const JsonField& item : field->is_list() ? one_a_rank(*field, ranks) : std::vector{*field})
    result.values.push_back(convert(item));
}

void read_counts(const JsonField& object, int ranks, Call& call) {
  const char* unwanted = has_counts(call.collective) ? "count" : "counts";
  if (const auto field = object.find(unwanted)) {
    field->refuse(fmt::format("{} takes {}", name(call.collective),
                              has_counts(call.collective) ? "counts, not count" : "count, not counts"));
  }
  if (!has_counts(call.collective)) {
    if (call.collective != Collective::barrier || object.find("count")) call.count = object["count"].size();
    return;
  }
  for (const JsonField& row : one_a_rank(object["counts"], ranks)) {
    for (const JsonField& item :
         call.collective == Collective::all_to_all_v ? one_a_rank(row, ranks) : std::vector{row})
      call.counts.push_back(item.size());
  }
}

Call read_signature(const JsonField& object, int ranks) {
  Call call;
  call.collective = object["collective"].parsed_by(parse_collective);
  if (const auto field = object.find("type")) call.type = field->parsed_by(parse_type);
  if (const auto field = object.find("op")) call.op = field->parsed_by(parse_op);
  if (const auto field = object.find("algorithm")) call.algorithm = field->string();
  read(object, "root", call.root, 0, ranks - 1);
  read(object, "shift", call.shift, INT_MIN, INT_MAX);
  read(object, "reproducible", call.reproducible);
  read(object, "wide_partials", call.wide_partials);
  read_counts(object, ranks, call);
  try {
    validate(call, ranks);
  } catch (const Error& error) {
    object.refuse(error.what());
  }
  return call;
}

Bytes read_elements(const std::vector<JsonField>& items, Type type) {
  Bytes bytes(items.size() * size_of(type));
  for (std::size_t i = 0; i < items.size(); ++i) read_element(items[i], type, &bytes[i * size_of(type)]);
  return bytes;
}

void read_inputs(const JsonField& field, int ranks, CaseCall& result) {
  if (field.is_string()) {
    for (const Pattern pattern :
         {Pattern::random, Pattern::ramp, Pattern::whole, Pattern::hostile, Pattern::large}) {
      result.pattern = pattern;
      if (same_name(field.string(), name(pattern))) return;
    }
    field.refuse(
        fmt::format("unknown inputs {}; use random, ramp, whole, hostile, large, or a list for each rank",
                    quote(field.string())));
  }
  result.pattern = Pattern::listed;
  for (const JsonField& row : one_a_rank(field, ranks)) {
    const int rank = static_cast<int>(result.inputs.size());
    const std::size_t wanted = buffer_elements(result.call, ranks, rank, Side::input);
    const bool is_unused = block_count(result.call, ranks, rank, Side::input) == 0;
    result.inputs.push_back(
        is_unused || (wanted == 0 && row.is_null())
            ? Bytes()
            : read_elements(list_of(row, wanted, "one for each element of the rank's input"),
                            result.call.type));
  }
}

std::optional<std::uint32_t> read_crc(const JsonField& field) {
  if (field.is_null()) return std::nullopt;
  const std::string_view text =
      std::string_view(field.string()).substr(field.string().starts_with("0x") ? 2 : 0);
  std::uint32_t crc = 0;
  if (text.size() != 8 || std::from_chars(text.begin(), text.end(), crc, 16).ptr != text.end()) {
    field.refuse(fmt::format("expected eight hex digits or null, found {}", quote(field.string())));
  }
  return crc;
}

void read_data(const JsonField& object, int ranks, CaseCall& result) {
  const Call& call = result.call;
  if (const auto field = object.find("inputs")) read_inputs(*field, ranks, result);
  if (const auto field = object.find("seed")) result.seed = field->unsigned_integer();
  if (const auto field = object.find("first_index")) result.first_index = field->size();
  if (const auto field = object.find("scalars")) {
    if (call.op != Op::premul_sum) field->refuse("scalars are for the op premul_sum");
    for (const JsonField& item : one_a_rank(*field, ranks))
      result.scalars.push_back(read_elements({item}, call.type));
  }
  read(object, "device_scalars", result.device_scalars);
  read(object, "unused_buffers", result.unused_buffers);
  read_per_rank(object, "in_place", ranks, result.in_place, [&](const JsonField& item) {
    if (item.boolean() && !allows_in_place(call.collective))
      item.refuse(fmt::format("{} is never in place", name(call.collective)));
    return item.boolean();
  });
  const auto offset = [](const JsonField& item) { return number(item, 0, 1 << 30); };
  read_per_rank(object, "offset", ranks, result.offset, offset);
  read_per_rank(object, "output_offset", ranks, result.output_offset, offset);
  if (const auto field = object.find("expect_crc32")) {
    for (const JsonField& item : one_a_rank(*field, ranks)) result.expect_crc32.push_back(read_crc(item));
  }
}

void read_manner(const JsonField& object, int ranks, CaseCall& result) {
  read(object, "stream", result.stream, 0, max_streams - 1);
  read(object, "communicator", result.communicator, 0, max_streams - 1);
  if (const auto field = object.find("group")) result.group = number(*field, 0, INT_MAX);
  if (const auto field = object.find("capture")) result.capture = number(*field, 0, INT_MAX);
  read(object, "graph_replays", result.graph_replays, 0, max_graph_replays);
  if (result.capture && result.graph_replays == 0) object["capture"].refuse("it needs graph_replays");
  read(object, "in_stream", result.in_stream);
  read(object, "point_to_point", result.point_to_point);
  if (result.point_to_point && (!can_be_messages(result.call.collective) || !result.call.algorithm.empty())) {
    object["point_to_point"].refuse("it is for collectives that only move data, with no algorithm named");
  }
  const auto field = object.find("disagree");
  if (!field) return;
  field->allow_only({"rank", "field", "zero", "others"});
  result.disagree = {number((*field)["rank"], 0, ranks - 1), (*field)["field"].string()};
  read(*field, "zero", result.disagree->is_zero);
  read(*field, "others", result.disagree->by_others);
  if (result.disagree->is_zero && result.disagree->field != "count")
    (*field)["zero"].refuse("it is for the field count");
  const std::vector<std::string> fields = disagreeable_fields(result.call, ranks);
  if (fields.empty() || result.group || result.graph_replays > 0 || result.point_to_point ||
      !result.expect_crc32.empty()) {
    field->refuse("it is for a plain all_reduce, reduce or broadcast of some elements on two or more ranks");
  }
  if (std::count(fields.begin(), fields.end(), result.disagree->field) == 0)
    (*field)["field"].refuse("use one of " + join(fields));
}

void read_job_keys(const JsonField& object, int ranks, CaseCall& result) {
  if (const auto field = object.find("before")) result.before = regroup_from_json(*field, ranks);
  read(object, "tagged", result.is_tagged);
  read(object, "registered", result.is_registered);
  if (result.is_tagged && (!result.point_to_point || result.graph_replays > 0))
    object["tagged"].refuse("it is for calls that are point_to_point, and in no graph");
  if (result.is_registered && !can_be_registered(result))
    object["registered"].refuse("it is for calls in which all ranks have buffers of one size, placed alike");
}

CaseCall read_call(const JsonField& object, int ranks) {
  object.allow_only({"collective",   "type",           "op",
                     "count",        "counts",         "root",
                     "shift",        "algorithm",      "reproducible",
                     "inputs",       "seed",           "first_index",
                     "scalars",      "device_scalars", "in_place",
                     "offset",       "output_offset",  "unused_buffers",
                     "expect_crc32", "stream",         "communicator",
                     "group",        "graph_replays",  "point_to_point",
                     "disagree",     "in_stream",      "wide_partials",
                     "capture",      "before",         "tagged",
                     "registered"});
  CaseCall result{read_signature(object, ranks)};
  read_data(object, ranks, result);
  read_manner(object, ranks, result);
  read_job_keys(object, ranks, result);
  return result;
}

CaseSettings read_settings(const JsonField& object) {
  object.allow_only({"scratch_bytes", "own_scratch", "first_epoch", "gpus", "threads", "launch", "device",
                     "max_blocks", "multicast", "guards", "detect_races", "timeout_ms"});
  CaseSettings settings;
  if (const auto field = object.find("scratch_bytes")) {
    settings.scratch_bytes = field->size();
    if (settings.scratch_bytes < Settings::least_scratch_bytes)
      field->refuse(fmt::format("it must be {} or more", Settings::least_scratch_bytes));
  }
  read(object, "own_scratch", settings.own_scratch);
  if (settings.own_scratch && settings.scratch_bytes == 0)
    object["own_scratch"].refuse("it needs scratch_bytes");
  if (const auto field = object.find("first_epoch")) settings.first_epoch = field->integer(0, UINT32_MAX);
  read(object, "gpus", settings.gpus, 1, 1024);
  read(object, "threads", settings.threads, 1, 1024);
  read(object, "max_blocks", settings.max_blocks, 0, 1 << 16);
  if (const auto field = object.find("multicast")) settings.multicast = field->boolean();
  read(object, "guards", settings.guards);
  read(object, "detect_races", settings.detect_races);
  read(object, "timeout_ms", settings.timeout_ms, 1, INT_MAX);
  if (const auto launch = object.find("launch")) {
    launch->allow_only({"blocks", "threads"});
    read(*launch, "blocks", settings.launch.blocks, 0, 1 << 16);
    read(*launch, "threads", settings.launch.threads, 0, 1024);
  }
  if (const auto device = object.find("device")) {
    device->allow_only({"multiprocessors", "blocks_per_multiprocessor", "threads_per_block"});
    read(*device, "multiprocessors", settings.device.multiprocessors, 0, 1024);
    read(*device, "blocks_per_multiprocessor", settings.device.blocks_per_multiprocessor, 0, 64);
    read(*device, "threads_per_block", settings.device.threads_per_block, 0, 1024);
  }
  return settings;
}

void read_topology(const JsonField& root, Case& result) {
  const auto field = root.find("topology");
  TopologyOptions options;
  if (const auto nodes = root.find("nodes")) {
    if (!field) nodes->refuse("it needs a topology");
    options.nodes = number(*nodes, 1, max_ranks);
  }
  if (!field) return;
  result.topology =
      field->is_object()
          ? topology_from_json(*field, options)
          : field->parsed_by([&](const std::string& text) { return Topology::load(text, options); });
}

void check_groups(const Case& result, const std::vector<JsonField>& calls) {
  for (std::size_t i = 1; i < calls.size(); ++i) {
    const CaseCall& before = result.calls[i - 1];
    const CaseCall& call = result.calls[i];
    const bool is_grouped = call.group && call.group == before.group;
    if (!is_grouped && (!call.capture || call.capture != before.capture)) continue;
    if (call.graph_replays != before.graph_replays || call.capture != before.capture)
      calls[i].refuse(
          "a group or a capture is captured whole, so its calls need the same graph_replays and capture");
    if (call.before) calls[i]["before"].refuse("it can't come inside a group or a capture");
  }
}

void read_job(const JsonField& root, Case& result) {
  const auto field = root.find("job");
  const auto needs_job = [](const CaseCall& step) {
    return step.before || step.is_tagged || step.is_registered;
  };
  if (!field && std::ranges::any_of(result.calls, needs_job))
    root["calls"].refuse("before, tagged and registered are for the calls of a job");
  if (!field) return;
  if (result.topology || !result.abort_order.empty() || result.settings.own_scratch)
    field->refuse("a job has no topology, abort_order or own_scratch");
  result.job = job_from_json(*field, result);
}

}  // namespace

Case case_from_json(const JsonField& root) {
  root.version(case_version);
  root.allow_only({"version", "note", "ranks", "seed", "calls", "topology", "nodes", "settings", "delays",
                   "abort_order", "job"});
  Case result;
  result.ranks = number(root["ranks"], 1, max_ranks);
  if (const auto field = root.find("note")) result.note = field->string();
  if (const auto field = root.find("seed")) result.seed = field->unsigned_integer();
  if (const auto field = root.find("settings")) result.settings = read_settings(*field);
  read_topology(root, result);
  const std::vector<JsonField> calls = root["calls"].list();
  if (calls.empty()) root["calls"].refuse("it is empty; a case has one or more calls");
  for (const JsonField& call : calls) result.calls.push_back(read_call(call, result.ranks));
  check_groups(result, calls);
  for (const JsonField& delay : root.find("delays") ? root["delays"].list() : std::vector<JsonField>()) {
    delay.allow_only({"rank", "call", "us"});
    result.delays.push_back(
        {number(delay["rank"], 0, result.ranks - 1), 0, number(delay["us"], 0, 60'000'000)});
    read(delay, "call", result.delays.back().call, 0, static_cast<int>(calls.size()) - 1);
  }
  for (const JsonField& item :
       root.find("abort_order") ? root["abort_order"].list() : std::vector<JsonField>()) {
    const int communicator = number(item, 0, max_streams - 1);
    if (std::count(result.abort_order.begin(), result.abort_order.end(), communicator) > 0)
      item.refuse("it is listed twice");
    result.abort_order.push_back(communicator);
  }
  read_job(root, result);
  return result;
}

}  // namespace lockstep::harness
