// Capturing streams into graphs.
#include "cudart/call.h"
#include "emulator/driver/driver_graphs.h"

namespace lockstep::cudart {
namespace {

void require_mode(int mode) {
  if (mode < driver::capture_mode_global || mode > driver::capture_mode_relaxed)
    turn_down(error::InvalidValue, "there is no such capture mode");
}

}  // namespace

int cudaStreamBeginCapture(Stream stream, int mode) {
  return call(__func__, [&] {
    require_mode(mode);
    require(api().begin_capture(or_default(stream), mode));
  });
}

int cudaStreamBeginCaptureToGraph(Stream handle, Graph graph, const Handle* nodes, const Opaque* /*edges*/,
                                  size_t count, int mode) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    require_mode(mode);
    const emulator::NodeHandles first = list_of(nodes, count);
    graph_of(gpus, graph).require_nodes(first);
    emulator::Stream& stream = gpus.stream(or_default(handle));
    gpus.state.streams.begin_capture(stream, mode, gpus.state.streams.graphs.at(graph));
    stream.frontier.nodes = first;
  });
}

int cudaStreamEndCapture(Stream stream, Graph* graph) {
  return call(__func__, [&] {
    out(graph) = nullptr;
    require(api().end_capture(or_default(stream), graph));
  });
}

int cudaStreamIsCapturing(Stream stream, int* status) {
  return cudaStreamGetCaptureInfo_v3(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

// In version 12, this name has only the first three parameters.
int cudaStreamGetCaptureInfo(Stream stream, int* status, Wide* id, Graph* graph, const void** nodes,
                             const void** edges, size_t* count) {
  if (runtime_version < 13000)
    return cudaStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
  return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, edges, count);
}

int cudaStreamGetCaptureInfo_v2(Stream stream, int* status, Wide* id, Graph* graph, const void** nodes,
                                size_t* count) {
  return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, nullptr, count);
}

// All edges are of the default kind, which a null list stands for.
int cudaStreamGetCaptureInfo_v3(Stream stream, int* status, Wide* id, Graph* graph, const void** nodes,
                                const void** edges, size_t* count) {
  return call("cudaStreamGetCaptureInfo", [&] {
    std::uint64_t number = 0;
    require(api().capture_info(or_default(stream), &out(status), &number, graph, nodes, count));
    if (id != nullptr) *id = number;
    if (edges != nullptr) *edges = nullptr;
  });
}

// In version 12, this name has no edges, so the rest come one earlier.
int cudaStreamUpdateCaptureDependencies(Stream stream, Handle* nodes, const Opaque* edges, size_t count,
                                        unsigned flags) {
  if (runtime_version >= 13000)
    return cudaStreamUpdateCaptureDependencies_v2(stream, nodes, edges, count, flags);
  return cudaStreamUpdateCaptureDependencies_v2(stream, nodes, nullptr, reinterpret_cast<size_t>(edges),
                                                static_cast<unsigned>(count));
}

int cudaStreamUpdateCaptureDependencies_v2(Stream stream, Handle* nodes, const Opaque* /*edges*/,
                                           size_t count, unsigned replaces) {
  return on_gpus("cudaStreamUpdateCaptureDependencies", [&](DriverCall& gpus) {
    emulator::Frontier& frontier = gpus.stream(or_default(stream)).frontier;
    if (!frontier.capture) turn_down(error::IllegalState, "the stream is not capturing");
    emulator::NodeHandles given = list_of(nodes, count);
    frontier.capture->graph->require_nodes(given);
    for (const emulator::NodeHandle node : frontier.nodes) {
      if (replaces == 0 && std::ranges::count(given, node) == 0) given.push_back(node);
    }
    frontier.nodes = std::move(given);
  });
}

int cudaThreadExchangeStreamCaptureMode(int* mode) {
  return call(__func__, [&] { require(api().exchange_capture_mode(&out(mode))); });
}

}  // namespace lockstep::cudart
