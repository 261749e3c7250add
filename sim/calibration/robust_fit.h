// Robust least squares over the logarithms of the parameters, with each pulled towards its usual ratio to its
// parent. So errors are relative, values stay positive, and what the data does not determine stays sensible.
#pragma once

#include <functional>
#include <span>

#include "calibration/parameters.h"

namespace lockstep::timing {

struct FitProblem {
  Values usual;
  std::vector<double> measured_us;
  std::vector<ParameterSet> inputs;  // For each point, all that its prediction reads.
  // Sets the times of the points listed.
  std::function<void(const Values&, std::span<const int> points, std::span<double> predicted_us)> predict;
};

struct Fit {
  // Values that would fit too, as factors on `values`. Each even draw mirrors the one before it.
  std::vector<Values> draw(std::size_t count, std::uint64_t seed) const;

  Values values;
  Values uncertainty;  // The standard deviation of each logarithm.
  Values evidence;  // The part of its prior uncertainty that the points bearing on it removed, from 0 to 1.
  double cost = 0;  // The negative log of the marginal likelihood, but for a constant.
  std::vector<double> curvature;  // Of the cost, by the logarithms: a square matrix.
};

Fit robust_fit(const FitProblem& problem);

}  // namespace lockstep::timing
