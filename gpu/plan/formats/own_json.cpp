// Lockstep's own JSON, read and written.
#include <climits>
#include <map>
#include <span>

#include "files/json_writer.h"
#include "plan/formats/formats.h"
#include "plan/unroll.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

constexpr std::int64_t largest_number = std::int64_t{1} << 53;
constexpr std::string_view plan_format_name = "lockstep-plan";
constexpr int plan_format_version = 1;

// In the order of their enumerations.
constexpr std::string_view placement_names[] = {"any", "out_of_place", "in_place"};
constexpr std::string_view action_names[] = {"move", "finish", "signal", "wait"};
constexpr std::string_view space_names[] = {"input", "output", "scratch", "connection"};

std::int64_t integer_or(const JsonField& object, std::string_view key, std::int64_t absent,
                        std::int64_t least = -largest_number, std::int64_t most = largest_number) {
  const auto field = object.find(key);
  return field ? field->integer(least, most) : absent;
}

template <class Enum>
Enum choice(const JsonField& field, std::span<const std::string_view> names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (same_name(field.string(), names[i])) return static_cast<Enum>(i);
  }
  field.refuse(fmt::format("{} is not one of {}", quote(field.string()), join({names.begin(), names.end()})));
}

class Reader {
 public:
  explicit Reader(const JsonField& document) {
    for (const JsonField& table : optional_list(document, "tables")) {
      std::vector<int> values;
      for (const JsonField& value : table.list()) values.push_back(value.integer(INT_MIN, INT_MAX));
      spend(table);
      tables_.push_back(std::make_shared<const std::vector<int>>(std::move(values)));
    }
  }

  void read(const JsonField& field, Plan& plan) {
    field.allow_only({"scratch_chunks", "wide_scratch_chunks", "lanes"});
    plan.scratch_chunks = integer_or(field, "scratch_chunks", 0, 0, max_plan_file_size);
    plan.wide_scratch_chunks = integer_or(field, "wide_scratch_chunks", 0, 0, max_plan_file_size);
    for (const JsonField& each : field["lanes"].list()) plan.lanes.push_back(lane(each));
  }

 private:
  void spend(const JsonField& field) {
    field.blaming([&] { budget_.spend(1); });
  }

  Lane lane(const JsonField& field) {
    spend(field);
    Lane lane;
    for (const JsonField& item : field.list()) {
      if (item.find("repeat")) {
        lane.loops.push_back(loop(item));
        continue;
      }
      if (lane.loops.empty() || lane.loops.back().count != 1) lane.loops.emplace_back();
      lane.loops.back().steps.push_back(step(item));
    }
    return lane;
  }

  Loop loop(const JsonField& field) {
    spend(field);
    field.allow_only({"repeat", "steps"});
    Loop loop{field["repeat"].integer(0, max_plan_file_size)};
    for (const JsonField& item : field["steps"].list()) {
      if (item.find("repeat")) item.refuse("loops do not nest");
      loop.steps.push_back(step(item));
    }
    return loop;
  }

  Step step(const JsonField& field) {
    spend(field);
    Step step{choice<Action>(field["action"], action_names)};
    if (!is_move(step.action)) {
      field.allow_only({"action", "peer", "channel"});
      step.peer = index(field["peer"]);
      if (const auto channel = field.find("channel")) step.channel = index(*channel);
      return step;
    }
    field.allow_only({"action", "from", "to", "width", "reduces_in_switch", "multicasts"});
    for (const JsonField& each : field["from"].list()) step.sources.push_back(operand(each));
    for (const JsonField& each : field["to"].list()) step.destinations.push_back(operand(each));
    step.width = integer_or(field, "width", 1, 1, max_plan_file_size);
    if (const auto flag = field.find("reduces_in_switch")) step.reduces_in_switch = flag->boolean();
    if (const auto flag = field.find("multicasts")) step.multicasts = flag->boolean();
    return step;
  }

  Operand operand(const JsonField& field) {
    spend(field);
    field.allow_only({"input", "output", "scratch", "connection", "peer", "wide", "fan"});
    Operand operand;
    int spaces = 0;
    for (const Space space : {Space::input, Space::output, Space::scratch, Space::connection}) {
      if (const auto chunk = field.find(space_names[static_cast<int>(space)])) {
        operand = {space, index(*chunk)};
        ++spaces;
      }
    }
    if (spaces != 1) field.refuse("an operand has exactly one of input, output, scratch and connection");
    if (field.find("peer") || operand.space == Space::connection) operand.peer = index(field["peer"]);
    if (const auto wide = field.find("wide"); wide && wide->boolean()) operand.precision = Precision::wide;
    if (const auto fan = field.find("fan")) operand.fan = fan->integer(0, max_plan_file_size);
    return operand;
  }

  Index index(const JsonField& field) const {
    if (!field.is_object()) return field.integer(-largest_number, largest_number);
    field.allow_only({"base", "stride", "modulus", "table", "scale", "offset"});
    Index index(integer_or(field, "base", 0));
    index.stride = integer_or(field, "stride", 0);
    index.modulus = integer_or(field, "modulus", 0, 1);
    index.scale = integer_or(field, "scale", 1);
    index.offset = integer_or(field, "offset", 0);
    if (const auto table = field.find("table")) {
      if (tables_.empty()) table->refuse("the file has no tables");
      index.table = tables_[table->integer(0, std::ssize(tables_) - 1)];
    }
    return index;
  }

  std::vector<Index::Table> tables_;
  ItemBudget budget_;
};

PlanSet read_header(const JsonField& document) {
  if (document["format"].string() != plan_format_name) {
    document["format"].refuse(fmt::format("not a plan; its format must be \"{}\"", plan_format_name));
  }
  document.version(plan_format_version);
  document.allow_only({"format", "version", "name", "collective", "ranks", "root", "shift", "placement",
                       "require_same_bits", "notes", "pieces", "depth", "tables", "plans"});
  PlanSet set{document["name"].string(), document["collective"].parsed_by(parse_collective)};
  set.ranks = static_cast<int>(document["ranks"].integer(1, max_ranks));
  set.root = static_cast<int>(integer_or(document, "root", 0, 0, set.ranks - 1));
  set.shift = static_cast<int>(integer_or(document, "shift", 1, INT_MIN, INT_MAX));
  if (const auto placement = document.find("placement")) {
    set.placement = choice<Placement>(*placement, placement_names);
    if (set.placement == Placement::in_place && !allows_in_place(set.collective)) {
      placement->refuse(fmt::format("{} cannot run in place", name(set.collective)));
    }
  }
  if (const auto same_bits = document.find("require_same_bits")) set.require_same_bits = same_bits->boolean();
  for (const JsonField& note : optional_list(document, "notes")) set.notes.push_back(note.string());
  return set;
}

class Writer {
 public:
  Json plan(const Plan& plan) {
    Json json = Json::object();
    if (plan.scratch_chunks != 0) json.set("scratch_chunks", plan.scratch_chunks);
    if (plan.wide_scratch_chunks != 0) json.set("wide_scratch_chunks", plan.wide_scratch_chunks);
    Json lanes = Json::list();
    for (const Lane& each : plan.lanes) lanes.push(lane(each));
    json.set("lanes", std::move(lanes));
    return json;
  }

  std::vector<Json> tables;  // Those that the plans so far have used.

 private:
  Json lane(const Lane& lane) {
    Json items = Json::list();
    for (const Loop& loop : lane.loops) {
      if (loop.count < 1) continue;
      Json body = Json::list();
      for (const Step& each : loop.steps) (loop.count == 1 ? items : body).push(step(each));
      if (loop.count > 1) items.push(Json::object().set("repeat", loop.count).set("steps", std::move(body)));
    }
    return items;
  }

  Json step(const Step& step) {
    Json json = Json::object();
    json.set("action", action_names[static_cast<int>(step.action)]);
    if (is_move(step.action)) {
      json.set("from", operands(step.sources)).set("to", operands(step.destinations));
      if (step.width != 1) json.set("width", step.width);
      if (step.reduces_in_switch) json.set("reduces_in_switch", true);
      if (step.multicasts) json.set("multicasts", true);
    } else {
      json.set("peer", index(step.peer)).set("channel", index(step.channel));
    }
    return json;
  }

  Json operands(const std::vector<Operand>& operands) {
    Json list = Json::list();
    for (const Operand& operand : operands) {
      Json json = Json::object();
      json.set(space_names[static_cast<int>(operand.space)], index(operand.index));
      if (operand.peer) json.set("peer", index(*operand.peer));
      if (operand.precision == Precision::wide) json.set("wide", true);
      if (operand.fan) json.set("fan", *operand.fan);
      list.push(std::move(json));
    }
    return list;
  }

  Json index(const Index& index) {
    if (index.stride == 0 && index.modulus == 0 && !index.table && index.scale == 1 && index.offset == 0) {
      return index.base;
    }
    Json json = Json::object();
    if (index.base != 0) json.set("base", index.base);
    if (index.stride != 0) json.set("stride", index.stride);
    if (index.modulus != 0) json.set("modulus", index.modulus);
    if (index.table) json.set("table", table_number(*index.table));
    if (index.scale != 1) json.set("scale", index.scale);
    if (index.offset != 0) json.set("offset", index.offset);
    return json;
  }

  // By content, since each rank's plan may have made its own copy.
  std::size_t table_number(const std::vector<int>& table) {
    const auto [entry, is_new] = table_numbers_.try_emplace(table, tables.size());
    if (is_new) tables.emplace_back(table);
    return entry->second;
  }

  std::map<std::vector<int>, std::size_t> table_numbers_;
};

}  // namespace

PlanSet read_own_json(const JsonField& document) {
  PlanSet set = read_header(document);
  const std::vector<JsonField> plans = document["plans"].list();
  if (std::ssize(plans) != set.ranks) {
    document["plans"].refuse(fmt::format("there are {} plans for {} ranks", plans.size(), set.ranks));
  }
  Plan blank{.ranks = set.ranks};
  blank.pieces = integer_or(document, "pieces", blank.pieces, 1, max_plan_file_size);
  blank.depth = static_cast<int>(integer_or(document, "depth", blank.depth, 1, max_plan_file_size));
  Reader reader(document);
  for (; blank.rank < set.ranks; ++blank.rank) reader.read(plans[blank.rank], set.plans.emplace_back(blank));
  return set;
}

std::string plan_text(const PlanSet& set) {
  if (set.plans.empty() || std::ssize(set.plans) != set.ranks) {
    refuse("there are {} plans for {} ranks", set.plans.size(), set.ranks);
  }
  const Plan& first = set.plans[0];
  Writer writer;
  Json plans = Json::list();
  for (const Plan& plan : set.plans) {
    if (plan.rank != &plan - &first || plan.pieces != first.pieces || plan.depth != first.depth) {
      refuse("plan {} is out of order, or differs from the first in pieces or depth", &plan - &first);
    }
    plans.push(writer.plan(plan));
  }
  Json json = Json::object();
  json.set("format", plan_format_name).set("version", plan_format_version).set("name", set.name);
  json.set("collective", name(set.collective)).set("ranks", set.ranks);
  if (has_root(set.collective)) json.set("root", set.root);
  if (set.collective == Collective::send_recv) json.set("shift", set.shift);
  json.set("placement", placement_names[static_cast<int>(set.placement)]);
  if (!set.require_same_bits) json.set("require_same_bits", false);
  if (!set.notes.empty()) json.set("notes", set.notes);
  json.set("pieces", first.pieces).set("depth", first.depth);
  if (!writer.tables.empty()) json.set("tables", writer.tables);
  return json.set("plans", std::move(plans)).text();
}

}  // namespace lockstep
