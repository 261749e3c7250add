#include "calibration/model.h"

#include <fmt/core.h>

#include <algorithm>

#include "calibration/measurements.h"
#include "files/json_reader.h"
#include "files/json_writer.h"
#include "files/text_file.h"
#include "topology/readers/readers.h"

namespace lockstep::timing {
namespace {

constexpr int format_version = 2;
constexpr std::size_t most_variants = 1000;

double number_between(const JsonField& field, double least, double most, const char* range) {
  const double number = field.number();
  if (!(number >= least && number <= most)) field.refuse(std::string("it must be from ") + range);
  return number;
}

double positive_number(const JsonField& field) { return number_between(field, 1e-12, 1e12, "1e-12 to 1e12"); }

Parameter parameter_named(std::string_view name, const JsonField& place) {
  const auto all = all_parameters();
  const auto info = std::find_if(all.begin(), all.end(), [&](auto& it) { return it.name == name; });
  if (info == all.end()) place.refuse("there is no such parameter; `calibrate` writes all that there are");
  return info->parameter;
}

void read_values(const JsonField& field, Values& values) {
  for (const std::string& key : field.keys())
    values[parameter_named(key, field[key])] = positive_number(field[key]);
}

void read_settings(const JsonField& field, NcclSettings& settings) {
  field.allow_only({"algorithms", "protocols", "ll128_between_nodes", "plugin_latency_us", "ll_factor",
                    "ll128_factor", "tree_factor", "nvls_factor"});
  if (const auto list = field.find("algorithms"))
    list->parsed_by([&](auto& it) { settings.set_algorithms(it); });
  if (const auto list = field.find("protocols"))
    list->parsed_by([&](auto& it) { settings.set_protocols(it); });
  if (const auto latency = field.find("plugin_latency_us"))
    settings.plugin_latency_us = number_between(*latency, 0, 1e6, "0 to 1e6");
  if (const auto allowed = field.find("ll128_between_nodes"))
    settings.ll128_between_nodes = allowed->boolean();
  for (const auto& [key, member] : estimate_factors) {
    if (const auto factor = field.find(key))
      settings.*member = number_between(*factor, 0.01, 100, "0.01 to 100");
  }
}

Json json_of(const NcclSettings& settings) {
  Json object = Json::object();
  object.set("algorithms", settings.algorithm_list())
      .set("protocols", settings.protocol_list())
      .set("ll128_between_nodes", settings.ll128_between_nodes)
      .set("plugin_latency_us", settings.plugin_latency_us);
  for (const auto& [key, member] : estimate_factors) object.set(key, settings.*member);
  return object;
}

Json on_one_line(const Json& value) { return Json::from_line(value.line()); }

std::vector<FittedPoint> read_points(const JsonField& field) {
  std::vector<FittedPoint> points;
  for (const JsonField& row : field.list()) {
    const std::vector<JsonField> cells = row.list();
    if (cells.size() != 6)
      row.refuse("it must be [collective, nodes, GPUs of a node, bytes, measured us, fitted us]");
    if (points.size() == max_measurements)
      row.refuse(fmt::format("the limit is {} points", max_measurements));
    points.push_back({{static_cast<int>(cells[1].integer(1, max_ranks)),
                       static_cast<int>(cells[2].integer(1, max_node_gpus))},
                      cells[0].parsed_by(parse_collective),
                      static_cast<std::uint64_t>(cells[3].integer(1, INT64_MAX)),
                      positive_number(cells[4]),
                      positive_number(cells[5])});
  }
  return points;
}

// The factors are listed by parameter, with one for each variant.
std::vector<Variant> read_variants(const JsonField& field) {
  field.allow_only({"setups", "factors"});
  std::vector<Variant> variants;
  for (const JsonField& setup : field["setups"].list()) {
    setup.allow_only({"count", "nic_factor", "nccl"});
    Variant variant{.nic_factor = number_between(setup["nic_factor"], 1e-3, 1e3, "0.001 to 1000")};
    read_settings(setup["nccl"], variant.nccl);
    variant.factors.all.fill(1);
    variants.insert(variants.end(), setup["count"].integer(0, most_variants - variants.size()), variant);
  }
  for (const std::string& key : field["factors"].keys()) {
    const JsonField list = field["factors"][key];
    const Parameter parameter = parameter_named(key, list);
    const std::vector<JsonField> factors = list.list();
    if (factors.size() != variants.size())
      list.refuse(fmt::format("it must have a factor for each of the {} variants", variants.size()));
    for (std::size_t i = 0; i < factors.size(); ++i)
      variants[i].factors[parameter] = positive_number(factors[i]);
  }
  return variants;
}

Json json_of(const std::vector<Variant>& variants) {
  Json setups = Json::list();
  for (auto first = variants.begin(); first != variants.end();) {
    const auto last = std::find_if(first, variants.end(), [&](const Variant& it) {
      return it.nccl != first->nccl || it.nic_factor != first->nic_factor;
    });
    setups.push(on_one_line(Json::object()
                                .set("count", last - first)
                                .set("nic_factor", first->nic_factor)
                                .set("nccl", json_of(first->nccl))));
    first = last;
  }
  Json factors = Json::object();
  for (const ParameterInfo& info : all_parameters()) {
    Json list = Json::list();
    for (const Variant& variant : variants) list.push(variant.factors[info.parameter]);
    if (!variants.empty()) factors.set(info.name, on_one_line(list));
  }
  return Json::object().set("setups", std::move(setups)).set("factors", std::move(factors));
}

}  // namespace

Model Model::uncalibrated(const Topology& topology) {
  return {topology, usual_values(Hardware::of(topology))};
}

Model Model::parse(std::string_view text, const std::string& source) {
  const JsonField root = JsonField::parse(clean_text(text), source);
  root.version(format_version);
  if (!root.find("topology"))
    root.refuse("this is not a model: it has no \"topology\"; `calibrate --out` writes one");
  root.allow_only({"version", "library", "gpus_per_thread", "nccl", "parameters", "assumptions", "topology",
                   "points", "variants"});
  Model model = uncalibrated(topology_from_json(root["topology"], {}));
  if (const auto library = root.find("library")) model.library = library->parsed_by(parse_library);
  if (const auto gpus = root.find("gpus_per_thread")) model.gpus_per_thread = gpus->integer(1, max_node_gpus);
  if (const auto settings = root.find("nccl")) read_settings(*settings, model.nccl);
  if (const auto values = root.find("parameters")) read_values(*values, model.values);
  if (const auto sentences = root.find("assumptions")) {
    for (const JsonField& sentence : sentences->list()) model.assumptions.push_back(sentence.string());
  }
  if (const auto points = root.find("points")) model.points = read_points(*points);
  if (const auto variants = root.find("variants")) model.variants = read_variants(*variants);
  return model;
}

Model Model::load(const std::string& path) { return parse(read_text_file(path), path); }

std::string Model::to_json() const {
  Json parameters = Json::object();
  for (const ParameterInfo& info : all_parameters()) parameters.set(info.name, values[info.parameter]);
  Json rows = Json::list();
  for (const auto& [job, collective, bytes, time_us, fitted_us] : points)
    rows.push(Json::list()
                  .push(name(collective))
                  .push(job.nodes)
                  .push(job.gpus_per_node)
                  .push(bytes)
                  .push(time_us)
                  .push(fitted_us));
  return Json::object()
      .set("version", format_version)
      .set("library", name(library))
      .set("gpus_per_thread", gpus_per_thread)
      .set("nccl", json_of(nccl))
      .set("parameters", std::move(parameters))
      .set("assumptions", assumptions)
      .set("topology", topology_to_json(topology))
      .set("points", std::move(rows))
      .set("variants", json_of(variants))
      .text();
}

}  // namespace lockstep::timing
