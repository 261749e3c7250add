// Graphs as wholes, their edges, and the objects that they own. An edge's data could only let a kernel start
// early, which it need not.
#include <cstring>

#include "cudart/call.h"
#include "emulator/driver/driver_graphs.h"

namespace lockstep::cudart {
namespace {

using emulator::NodeHandles;

constexpr size_t edge_data_bytes = 8;

struct InstantiateParameters {  // cudaGraphInstantiateParams
  Wide flags;
  Stream upload_stream;
  Handle failed_node;
  int result;
};

struct UpdateInfo {  // cudaGraphExecUpdateResultInfo
  int result;
  Handle node, from_node;
};

// With no array it gives the count. An array that is too long is filled up with nulls.
void give_list(const NodeHandles& list, Handle* array, size_t* count, Opaque* edges = nullptr) {
  const size_t room = array == nullptr ? list.size() : out(count);
  for (size_t i = 0; array != nullptr && i < room; ++i) array[i] = i < list.size() ? list[i] : nullptr;
  if (array != nullptr && edges != nullptr) std::memset(edges, 0, room * edge_data_bytes);
  out(count) = std::min(room, list.size());
}

template <class Test>
NodeHandles nodes_where(const emulator::Graph& graph, Test test) {
  NodeHandles found;
  for (const auto& [handle, node] : graph.nodes) {
    if (test(node)) found.push_back(handle);
  }
  return found;
}

template <class Change>
int change_edges(const char* function, Graph graph, const Handle* from, const Handle* to, size_t count,
                 Change change) {
  return on_gpus(function, [&](DriverCall& gpus) {
    const NodeHandles sources = list_of(from, count), targets = list_of(to, count);
    for (size_t i = 0; i < count; ++i) change(graph_of(gpus, graph), sources[i], targets[i]);
  });
}

// In version 12 the names without "_v2" have no edge data, so the count comes in its place.
size_t count_of(const Opaque* edges, size_t count) {
  return runtime_version < 13000 ? reinterpret_cast<size_t>(edges) : count;
}
std::pair<Opaque*, size_t*> results_of(Opaque* edges, size_t* count) {
  if (runtime_version < 13000) return {nullptr, reinterpret_cast<size_t*>(edges)};
  return {edges, count};
}

}  // namespace

int cudaGraphCreate(Graph* graph, unsigned /*flags*/) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(graph) = as_handle<Graph>(gpus.state.streams.add_graph(std::make_shared<emulator::Graph>()));
  });
}

int cudaGraphClone(Graph* clone, Graph graph) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(clone) = as_handle<Graph>(clone_graph(gpus, graph_of(gpus, graph)));
  });
}

int cudaGraphNodeFindInClone(Handle* node, Handle original, Graph clone) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    const emulator::Graph& graph = graph_of(gpus, clone);
    const auto twin = graph.originals.find(original);
    if (twin == graph.originals.end() || !graph.nodes.contains(twin->second))
      turn_down(error::InvalidValue, "the clone has no such node");
    out(node) = twin->second;
  });
}

int cudaGraphDestroy(Graph graph) {
  return call(__func__, [&] { require(api().destroy_graph(graph)); });
}

int cudaGraphGetNodes(Graph graph, Handle* nodes, size_t* count) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    give_list(nodes_where(graph_of(gpus, graph), [](const auto&) { return true; }), nodes, count);
  });
}

int cudaGraphGetRootNodes(Graph graph, Handle* nodes, size_t* count) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    give_list(nodes_where(graph_of(gpus, graph), [](const auto& node) { return node.before.empty(); }), nodes,
              count);
  });
}

int cudaGraphGetEdges_v2(Graph graph, Handle* from, Handle* to, Opaque* edges, size_t* count) {
  return on_gpus("cudaGraphGetEdges", [&](DriverCall& gpus) {
    NodeHandles sources, targets;
    for (const auto& [handle, node] : graph_of(gpus, graph).nodes) {
      sources.insert(sources.end(), node.before.begin(), node.before.end());
      targets.resize(sources.size(), handle);
    }
    size_t room = out(count);
    give_list(sources, from, &room, edges);
    give_list(targets, to, count);
  });
}
int cudaGraphGetEdges(Graph graph, Handle* from, Handle* to, Opaque* edges, size_t* count) {
  std::tie(edges, count) = results_of(edges, count);
  return cudaGraphGetEdges_v2(graph, from, to, edges, count);
}

int cudaGraphNodeGetDependencies_v2(Handle node, Handle* nodes, Opaque* edges, size_t* count) {
  return on_gpus("cudaGraphNodeGetDependencies", [&](DriverCall& gpus) {
    give_list(node_of(graph_with(gpus, node), node).before, nodes, count, edges);
  });
}
int cudaGraphNodeGetDependencies(Handle node, Handle* nodes, Opaque* edges, size_t* count) {
  std::tie(edges, count) = results_of(edges, count);
  return cudaGraphNodeGetDependencies_v2(node, nodes, edges, count);
}

int cudaGraphNodeGetDependentNodes_v2(Handle node, Handle* nodes, Opaque* edges, size_t* count) {
  return on_gpus("cudaGraphNodeGetDependentNodes", [&](DriverCall& gpus) {
    const auto follows = [&](const auto& other) { return std::ranges::count(other.before, node) > 0; };
    give_list(nodes_where(graph_with(gpus, node), follows), nodes, count, edges);
  });
}
int cudaGraphNodeGetDependentNodes(Handle node, Handle* nodes, Opaque* edges, size_t* count) {
  std::tie(edges, count) = results_of(edges, count);
  return cudaGraphNodeGetDependentNodes_v2(node, nodes, edges, count);
}

int cudaGraphAddDependencies_v2(Graph graph, const Handle* from, const Handle* to, const Opaque* /*edges*/,
                                size_t count) {
  return change_edges("cudaGraphAddDependencies", graph, from, to, count, emulator::add_edge);
}
int cudaGraphAddDependencies(Graph graph, const Handle* from, const Handle* to, const Opaque* edges,
                             size_t count) {
  return cudaGraphAddDependencies_v2(graph, from, to, nullptr, count_of(edges, count));
}

int cudaGraphRemoveDependencies_v2(Graph graph, const Handle* from, const Handle* to, const Opaque* /*edges*/,
                                   size_t count) {
  return change_edges("cudaGraphRemoveDependencies", graph, from, to, count, emulator::remove_edge);
}
int cudaGraphRemoveDependencies(Graph graph, const Handle* from, const Handle* to, const Opaque* edges,
                                size_t count) {
  return cudaGraphRemoveDependencies_v2(graph, from, to, nullptr, count_of(edges, count));
}

int cudaGraphInstantiate(GraphExec* executable, Graph graph, Wide flags) {
  return call(__func__, [&] { require(api().instantiate_graph(&out(executable), graph, flags)); });
}

int cudaGraphInstantiateWithFlags(GraphExec* executable, Graph graph, Wide flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

int cudaGraphInstantiateWithParams(GraphExec* executable, Graph graph, Opaque* parameters) {
  return call(__func__, [&] {
    auto& given = out(reinterpret_cast<InstantiateParameters*>(parameters));
    const int result = api().instantiate_graph(&out(executable), graph, given.flags);
    given.failed_node = nullptr;
    given.result = result == driver::success ? 0 : 1;
    require(result);
  });
}

int cudaGraphExecGetFlags(GraphExec executable, Wide* flags) {
  return on_gpus(__func__, [&](DriverCall& gpus) { out(flags) = executable_of(gpus, executable).flags; });
}

int cudaGraphExecUpdate(GraphExec executable, Graph graph, Opaque* info) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    const auto [result, node] = update_executable(executable_of(gpus, executable), graph_of(gpus, graph));
    out(reinterpret_cast<UpdateInfo*>(info)) = {result, node, nullptr};
    if (result != emulator::UpdateResult::updated) turn_down(error::GraphExecUpdateFailure, "");
  });
}

// An emulated graph has nothing to upload.
int cudaGraphUpload(GraphExec executable, Stream /*stream*/) {
  return on_gpus(__func__, [&](DriverCall& gpus) { executable_of(gpus, executable); });
}

int cudaGraphLaunch(GraphExec executable, Stream stream) {
  return call(__func__, [&] { require(api().launch_graph(executable, or_default(stream))); });
}

int cudaGraphExecDestroy(GraphExec executable) {
  return call(__func__, [&] { require(api().destroy_graph_exec(executable)); });
}

int cudaUserObjectCreate(Handle* object, void* argument, HostFunction destroy, unsigned references,
                         unsigned /*flags*/) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(object) = create_user_object(gpus, destroy, argument, references);
  });
}
int cudaUserObjectRetain(Handle object, unsigned count) {
  return on_gpus(__func__, [&](DriverCall& gpus) { retain_user_object(gpus, object, count, nullptr); });
}
int cudaUserObjectRelease(Handle object, unsigned count) {
  return on_gpus(__func__, [&](DriverCall& gpus) { release_user_object(gpus, object, count, nullptr); });
}

int cudaGraphRetainUserObject(Graph graph, Handle object, unsigned count, unsigned moves) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    retain_user_object(gpus, object, count, &graph_of(gpus, graph));
    if (moves != 0) release_user_object(gpus, object, count, nullptr);
  });
}
int cudaGraphReleaseUserObject(Graph graph, Handle object, unsigned count) {
  return on_gpus(__func__,
                 [&](DriverCall& gpus) { release_user_object(gpus, object, count, &graph_of(gpus, graph)); });
}

}  // namespace lockstep::cudart
