// The counts that `bench` gives on emulated PTX, in its table and its JSON.
#pragma once

#include <string>

#include "files/json_writer.h"
#include "lockstep/work_counts.h"

namespace lockstep::harness {

Json counts_to_json(const emulator::WorkCounts& counts);

// Comments, to a reader of nccl-tests' table.
std::string counts_heading(std::string_view kind_of_call);
std::string counts_line(std::uint64_t bytes, std::string_view backend, const emulator::WorkCounts& counts);

}  // namespace lockstep::harness
