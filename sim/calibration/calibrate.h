// Fits a model to the logs of one machine.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "calibration/measurements.h"
#include "calibration/range.h"

namespace lockstep::timing {

struct Comparison {
  double error() const { return predicted_us / measured.time_us - 1; }

  Measurement measured;
  double predicted_us = 0;
  std::string algorithm;
  Range range;
  bool is_outlier = false;
};

struct Calibration {
  Model model;
  Values uncertainty;  // Relative.
  std::vector<Parameter> fitted;
  std::vector<Parameter> assumed;  // Those of this library that the logs do not determine.
  std::vector<Comparison> points;
};

// Without a topology, one is drawn up from the logs.
Calibration calibrate(const Measurements& measurements, const std::optional<Topology>& topology = {});

std::vector<Comparison> compare(const Model& model, std::span<const Measurement> points);

// Of the absolute relative errors. The points must not be empty.
double error_quantile(std::span<const Comparison> points, double quantile);
double share_within_range(std::span<const Comparison> points);

// Predicts every point from a fit that left it out, along with every other size of its table.
std::vector<Comparison> hold_out_sizes(const Measurements& measurements,
                                       const std::optional<Topology>& topology = {});

// Predicts the runs on more than `most_nodes` from a fit to the rest.
std::vector<Comparison> hold_out_nodes(const Measurements& measurements, int most_nodes,
                                       const std::optional<Topology>& topology = {});

}  // namespace lockstep::timing
