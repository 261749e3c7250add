// Levenberg-Marquardt on Student's t loss, by reweighting. The loss starts wide and narrows, so that a poor
// first guess is not mistaken for outliers.
#include "calibration/robust_fit.h"

#include <Eigen/Cholesky>
#include <cmath>
#include <numeric>
#include <random>

namespace lockstep::timing {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr double noise_scales[] = {0.5, 0.12, 0.02};  // Of the logarithm of a time.
constexpr double degrees_of_freedom = 3;
constexpr int most_iterations = 15;
constexpr double farthest_shift = 12;

// `shift` is the logarithm of each value over its usual one.
class Fitter {
 public:
  explicit Fitter(const FitProblem& problem) : problem_(problem), predicted_us_(problem.measured_us.size()) {
    std::iota(all_points_.begin(), all_points_.end(), 0);
    for (const ParameterInfo& info : all_parameters()) {
      const int own = static_cast<int>(info.parameter);
      for (const int point : all_points_) {
        if (problem.inputs[point][own]) readers_[own].push_back(point);
      }
      const double weight = 1 / (info.spread * info.spread);
      prior_(own, own) += weight;
      if (!info.parent) continue;
      const int parent = static_cast<int>(*info.parent);
      prior_(parent, parent) += weight;
      prior_(own, parent) = prior_(parent, own) = -weight;
    }
  }

  Fit run() {
    errors_ = errors_at(shift_);
    for (const double scale : noise_scales) {
      scale_ = scale;
      damping_ = 1;
      for (int i = 0; i < most_iterations && improve(); ++i) {
      }
    }
    Fit fit{.values = values_at(shift_),
            .cost = cost(shift_, errors_),
            .curvature = {curvature_.data(), curvature_.data() + curvature_.size()}};
    const Eigen::LLT<MatrixXd> before(prior_), after(curvature_);
    for (int i = 0; i < parameter_count; ++i) {
      // By Laplace's approximation, each parameter that the points had to settle has a price.
      fit.cost += std::log(after.matrixLLT()(i, i) / before.matrixLLT()(i, i));
      const VectorXd unit = VectorXd::Unit(parameter_count, i);
      fit.uncertainty.all[i] = std::sqrt(solve(after, unit)[i]);
      const bool is_felt = curvature_(i, i) - prior_(i, i) > 1;
      fit.evidence.all[i] = is_felt ? 1 - fit.uncertainty.all[i] / std::sqrt(solve(before, unit)[i]) : 0;
    }
    return fit;
  }

 private:
  static VectorXd solve(const Eigen::LLT<MatrixXd>& factors, const VectorXd& right) {
    return factors.solve(right);
  }

  Values values_at(const VectorXd& shift) const {
    Values values = problem_.usual;
    for (int i = 0; i < parameter_count; ++i) values.all[i] *= std::exp(shift[i]);
    return values;
  }

  double error_of(int point) const { return std::log(predicted_us_[point] / problem_.measured_us[point]); }

  VectorXd errors_at(const VectorXd& shift) {
    problem_.predict(values_at(shift), all_points_, predicted_us_);
    VectorXd errors(all_points_.size());
    for (const int point : all_points_) errors[point] = error_of(point);
    return errors;
  }

  double cost(const VectorXd& shift, const VectorXd& errors) const {
    double total = shift.dot(prior_.lazyProduct(shift)) / 2;
    for (const double error : errors)
      total +=
          (degrees_of_freedom + 1) / 2 * std::log1p(error * error / (degrees_of_freedom * scale_ * scale_));
    return total;
  }

  // Sets the curvature, and returns the gradient.
  VectorXd linearise() {
    constexpr double step = 1e-4;
    const VectorXd weights =
        (degrees_of_freedom + 1) / (degrees_of_freedom * scale_ * scale_ + errors_.array().square());
    const Values values = values_at(shift_);
    VectorXd gradient = prior_.lazyProduct(shift_);
    curvature_ = prior_;
    for (auto& slopes : slopes_) slopes.clear();
    for (int own = 0; own < parameter_count; ++own) {
      Values moved = values;
      moved.all[own] *= std::exp(step);
      problem_.predict(moved, readers_[own], predicted_us_);
      for (const int point : readers_[own]) {
        const double slope = (error_of(point) - errors_[point]) / step;
        slopes_[point].emplace_back(own, slope);
        gradient[own] += weights[point] * slope * errors_[point];
        for (const auto& [other, its_slope] : slopes_[point])
          curvature_(other, own) = curvature_(own, other) += weights[point] * slope * its_slope;
      }
    }
    return gradient;
  }

  // Takes one step. False once steps no longer pay.
  bool improve() {
    const VectorXd gradient = linearise();
    const double before = cost(shift_, errors_);
    for (; damping_ < 1e7; damping_ *= 5) {
      MatrixXd damped = curvature_;
      damped.diagonal().array() += damping_;
      const VectorXd shift = (shift_ - solve(Eigen::LLT<MatrixXd>(damped), gradient))
                                 .cwiseMax(-farthest_shift)
                                 .cwiseMin(farthest_shift);
      const VectorXd errors = errors_at(shift);
      const double after = cost(shift, errors);
      if (!(after < before)) continue;
      shift_ = shift;
      errors_ = errors;
      damping_ /= 5;
      return before - after > (scale_ > 0.1 ? 0.3 : 0.05);
    }
    return false;
  }

  const FitProblem& problem_;
  std::vector<double> predicted_us_;
  std::vector<int> all_points_ = std::vector<int>(predicted_us_.size());
  std::array<std::vector<int>, parameter_count> readers_;  // The points that each parameter bears on.
  std::vector<std::vector<std::pair<int, double>>> slopes_{predicted_us_.size()};  // By point and parameter.
  MatrixXd prior_ = MatrixXd::Zero(parameter_count, parameter_count);  // The inverse of its covariance.
  MatrixXd curvature_;
  VectorXd shift_ = VectorXd::Zero(parameter_count);
  VectorXd errors_;
  double scale_ = 1;
  double damping_ = 1;
};

}  // namespace

std::vector<Values> Fit::draw(std::size_t count, std::uint64_t seed) const {
  const Eigen::LLT<MatrixXd> factors(
      Eigen::Map<const MatrixXd>(curvature.data(), parameter_count, parameter_count));
  std::mt19937_64 engine(seed);
  std::normal_distribution<double> normal;
  std::vector<Values> draws(count);
  VectorXd shift(parameter_count);
  for (std::size_t i = 0; i < count; ++i) {
    if (i % 2 == 0) {
      for (double& each : shift) each = normal(engine);
      shift = factors.matrixU().solve(shift).eval();
    }
    for (int own = 0; own < parameter_count; ++own)
      draws[i].all[own] = std::exp(i % 2 == 0 ? shift[own] : -shift[own]);
  }
  return draws;
}

Fit robust_fit(const FitProblem& problem) { return Fitter(problem).run(); }

}  // namespace lockstep::timing
