// What a worker asks of edges.cpp, which only the coverage build loads.
#pragma once

#include <cstdint>
#include <vector>

// Adds the edges that this process has taken for the first time since the last call. An edge has the same
// number in every process.
extern "C" void lockstep_take_new_edges(std::vector<std::uint32_t>& edges);
