// The tables and pages of `sim` and `calibrate`.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "calibration/calibrate.h"
#include "calibration/contest.h"
#include "harness/reports/page.h"
#include "workload/cluster.h"

namespace lockstep::harness {

std::string in_columns(const Rows& rows);

std::string describe(const timing::Model& model, const timing::Scenario& scenario);
std::string range_text(const timing::Range& range);
std::string rounded_size(std::uint64_t bytes);

// A sentence each: for a model, for its predictions, and for those of one sweep.
std::vector<std::string> assumptions_of(const timing::Model& model);
std::vector<std::string> assumptions_of(const timing::Model& model, timing::Library library,
                                        bool stages_on_host);
std::vector<std::string> assumptions_of(const timing::Model& model, const timing::Scenario& scenario,
                                        std::span<const timing::Prediction> points);
std::vector<std::string> conditions_of(const workload::Cluster& cluster);  // What ails it.

Rows prediction_rows(std::span<const timing::Prediction> points);
Rows contest_rows(const timing::Contest& contest);            // An algorithm in each.
Rows parameter_rows(const timing::Calibration& calibration);  // The fitted ones.
std::string assumed_values(const timing::Calibration& calibration);
Rows error_rows(std::span<const timing::Comparison> points);  // For each collective and job, and for all.
Rows failure_rows(std::span<const timing::FailedJob> failed);
Rows outlier_rows(std::span<const timing::Comparison> points);

// It simulates smaller clusters too, for the curves by scale.
std::string simulation_page(const timing::Model& model, const timing::Scenario& scenario,
                            const timing::Contest& contest, const std::string& command);

std::string calibration_page(const timing::Calibration& calibration,
                             std::span<const timing::Comparison> held_out,
                             const timing::Measurements& measurements, const std::string& command);

}  // namespace lockstep::harness
