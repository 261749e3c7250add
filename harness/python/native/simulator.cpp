// The timing simulator and its calibration.
#include "calibration/calibrate.h"
#include "calibration/predict.h"
#include "native/bindings.h"
#include "native/path.h"

namespace lockstep::python {
namespace {

using timing::Model;
using timing::Prediction;

std::vector<Prediction> simulate_sizes(const Model& model, std::string_view library, int nodes,
                                       int gpus_per_node, const Call& call,
                                       const std::vector<std::uint64_t>& sizes,
                                       const std::vector<std::pair<int, double>>& stragglers,
                                       const std::vector<std::pair<std::string, double>>& link_speeds,
                                       const AlgorithmCollection& algorithms) {
  timing::Scenario scenario{timing::parse_library(library),
                            {nodes, gpus_per_node, std::min(model.gpus_per_thread, gpus_per_node)},
                            call};
  scenario.algorithms = algorithms;
  for (const auto& [rank, delay_us] : stragglers) scenario.stragglers.push_back({rank, delay_us});
  for (const auto& [link, speed] : link_speeds)
    scenario.links.push_back({model.topology.with_nodes(nodes).find_link(link), speed});
  timing::Predictor predictor(model, std::move(scenario));
  std::vector<Prediction> predictions;
  for (const std::uint64_t bytes : sizes) {
    predictions.push_back(predictor.predict(bytes));
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return predictions;
}

Model fit_model(const std::vector<Path>& paths, const std::optional<Topology>& topology) {
  std::vector<timing::Log> logs;
  logs.reserve(paths.size());
  for (const Path& path : paths) logs.push_back(timing::read_log(path.text));
  return timing::calibrate(timing::Measurements::of(logs), topology).model;
}

}  // namespace

void bind_simulator(nb::module_& module) {
  nb::class_<Model>(module, "Model", "A machine as the simulator knows it.")
      .def(
          "__init__",
          [](Model* self, const Topology& topology) { new (self) Model(Model::uncalibrated(topology)); },
          "topology"_a, "With the usual values for its hardware.")
      .def_static(
          "read", [](const Path& path) { return Model::load(path.text); }, "path"_a)
      .def_static("calibrate", fit_model, "logs"_a, "topology"_a = nb::none(), WithoutGil(),
                  "Fits a model to one machine's logs from nccl-tests or `lockstep bench`.")
      .def("to_json", &Model::to_json)
      .def_ro("topology", &Model::topology)
      .def_prop_ro(
          "library", [](const Model& model) { return name(model.library); },
          "Whose measurements it was fitted to.")
      .def_ro("assumptions", &Model::assumptions);
  nb::class_<Prediction>(module, "Prediction")
      .def_ro("bytes", &Prediction::bytes)
      .def_ro("time_us", &Prediction::time_us)
      .def_prop_ro(
          "range_us", [](const Prediction& it) { return std::pair(it.range.low_us, it.range.high_us); },
          "Meant to hold nine measurements in ten.")
      .def_ro("extrapolation", &Prediction::extrapolation,
              "How far it lies beyond a fitted model's measurements.")
      .def_ro("busbw_gbs", &Prediction::bus_gbs)
      .def_ro("algorithm", &Prediction::algorithm)
      .def_ro("bottleneck", &Prediction::bottleneck);
  module.def("simulate", simulate_sizes, WithoutGil());
}

}  // namespace lockstep::python
