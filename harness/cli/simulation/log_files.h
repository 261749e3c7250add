// What the commands that read measurements have in common.
#pragma once

#include <span>

#include "calibration/logs/runs.h"
#include "cli/command.h"

namespace lockstep::cli {

// As Arguments::output, but an Error if the file is a log, as `--out *.log` would have it. Measurements can't
// be made again from here.
std::optional<OutputFile> output_sparing_logs(const Arguments& arguments, const char* flag);

Json failures_json(std::span<const timing::FailedJob> failed);

}  // namespace lockstep::cli
