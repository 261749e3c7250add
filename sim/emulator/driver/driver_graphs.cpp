#include "emulator/driver/driver_graphs.h"

#include <algorithm>

#include "emulator/driver/driver_pools.h"

namespace lockstep::emulator {
namespace {

Graph& graph_as(DriverCall& call, const void* handle, bool is_executable) {
  const auto found = call.state.streams.graphs.find(handle);
  if (found == call.state.streams.graphs.end() || found->second->is_executable != is_executable)
    reject(driver::invalid_value, "the {}graph was destroyed, or never made",
           is_executable ? "executable " : "");
  return *found->second;
}

void instantiate_graph(DriverCall& call, driver::GraphExec* handle, driver::Graph graph,
                       unsigned long long flags) {
  const std::shared_ptr<Graph> executable = graph_of(call, graph).copy();
  executable->in_order();
  executable->is_executable = true;
  executable->flags = flags;
  *handle = static_cast<driver::GraphExec>(const_cast<void*>(call.state.streams.add_graph(executable)));
}

void launch_graph(DriverCall& call, driver::GraphExec handle, driver::Stream stream_handle) {
  constexpr unsigned long long frees_on_launch = 1;
  Graph& executable = executable_of(call, handle);
  Stream& stream = call.stream(stream_handle);
  Streams::forbid_in_capture(stream.frontier, "launching a graph");
  for (NodeHandle its_handle : executable.in_order()) {
    const Task& task = executable.nodes.at(its_handle).task;
    if (!task.memory) continue;
    const bool allocates = task.kind == Task::Kind::allocate;
    if (allocates && task.memory->is_live && (executable.flags & frees_on_launch) == 0)
      reject(driver::invalid_value,
             "the graph was launched again before the memory that it allocates was freed");
    if (!allocates && !task.memory->is_live)
      reject(driver::invalid_value, "the graph frees memory that is not allocated");
    set_live(*task.memory, allocates);
  }
  call.state.streams.launch(executable, stream);
}

template <class Handle>
void destroy_graph(DriverCall& call, Handle handle) {
  graph_as(call, handle, std::is_same_v<Handle, driver::GraphExec>);
  call.state.streams.remove_graph(handle);
  sweep_pools(call);
}

std::vector<std::shared_ptr<UserObject>>& references_of(DriverCall& call, const void* handle, Graph* owner) {
  return owner != nullptr ? owner->objects : call.state.user_objects.at(handle).references;
}

}  // namespace

Graph& graph_of(DriverCall& call, const void* handle) { return graph_as(call, handle, false); }
Graph& executable_of(DriverCall& call, const void* handle) { return graph_as(call, handle, true); }

Graph& graph_with(DriverCall& call, NodeHandle node) {
  for (const auto& [handle, graph] : call.state.streams.graphs) {
    if (!graph->is_executable && graph->nodes.contains(node)) return *graph;
  }
  reject(driver::invalid_value, "the node was destroyed, or never made");
}

GraphNode& node_of(Graph& graph, NodeHandle node) {
  graph.require_nodes({node});
  return graph.nodes.at(node);
}

GraphNode& node_of(Graph& graph, NodeHandle node, GraphNode::Type wanted) {
  GraphNode& found = node_of(graph, node);
  if (found.type() != wanted) reject(driver::invalid_value, "the node is of another type");
  return found;
}

GraphNode event_node(DriverCall& call, const void* event, GraphNode::Type type) {
  const Event& its = DriverCall::find(call.state.events, event, "event");
  if (its.shared)
    reject(driver::not_supported, "an emulated graph can't have an event that other processes share");
  GraphNode node{.task = {.device = its.device}, .event = event};
  (type == GraphNode::Type::wait ? node.awaits : node.records) = its.frontier;
  return node;
}

GraphNode child_node(DriverCall& call, const void* child) {
  const void* const clone = clone_graph(call, graph_of(call, child));
  return {.task = {.device = call.working_device()},
          .child = std::move(call.state.streams.graphs.extract(clone).mapped())};
}

const void* handle_of_child(DriverCall& call, const GraphNode& node) {
  return call.state.streams.add_graph(node.child);
}

void replace_work(GraphNode& node, GraphNode work) {
  if (node.type() != work.type()) reject(driver::invalid_value, "the node is of another type");
  work.before = std::move(node.before);
  work.is_enabled = node.is_enabled;
  node = std::move(work);
}

void add_edge(Graph& graph, NodeHandle from, NodeHandle to) {
  graph.require_nodes({from, to});
  NodeHandles& before = graph.nodes.at(to).before;
  if (std::ranges::count(before, from) > 0)
    reject(driver::invalid_value, "the graph already has that dependency");
  before.push_back(from);
}

void remove_edge(Graph& graph, NodeHandle from, NodeHandle to) {
  if (std::erase(node_of(graph, to).before, from) == 0)
    reject(driver::invalid_value, "the graph has no such dependency");
}

void destroy_node(Graph& graph, NodeHandle node) {
  graph.nodes.erase(node);
  for (auto& [handle, other] : graph.nodes) std::erase(other.before, node);
}

const void* clone_graph(DriverCall& call, const Graph& original) {
  const auto clone = std::make_shared<Graph>(Graph{.objects = original.objects});
  for (const auto& [handle, node] : original.nodes) {
    if (node.task.memory)
      reject(driver::not_supported, "a graph that allocates or frees can't be cloned, or be a child");
    clone->originals[handle] = State::new_handle<NodeHandle>();
  }
  for (auto [handle, node] : original.nodes) {
    for (NodeHandle& earlier : node.before) earlier = clone->originals.at(earlier);
    if (node.child) {
      const void* const child = clone_graph(call, *node.child);
      node.child = std::move(call.state.streams.graphs.extract(child).mapped());
    }
    clone->nodes[clone->originals.at(handle)] = std::move(node);
  }
  return call.state.streams.add_graph(clone);
}

// Nodes are paired in the order of their making.
UpdateResult update_executable(Graph& executable, const Graph& graph) {
  if (executable.nodes.size() != graph.nodes.size()) return {UpdateResult::topology_changed};
  std::map<NodeHandle, NodeHandle> pairs;
  for (auto old = executable.nodes.begin(); const auto& [handle, node] : graph.nodes)
    pairs[handle] = (old++)->first;
  for (const auto& [handle, node] : graph.nodes) {
    const GraphNode& old = executable.nodes.at(pairs[handle]);
    if (old.type() != node.type()) return {UpdateResult::type_changed, handle};
    if (!std::ranges::equal(node.before, old.before, {}, [&](NodeHandle earlier) { return pairs[earlier]; }))
      return {UpdateResult::topology_changed, handle};
  }
  const std::shared_ptr<Graph> fresh = graph.copy();
  for (auto& [handle, node] : fresh->nodes) replace_work(executable.nodes.at(pairs[handle]), std::move(node));
  executable.objects = graph.objects;
  return {};
}

const void* create_user_object(DriverCall& call, void (*function)(void*), void* argument,
                               unsigned references) {
  if (function == nullptr || references == 0)
    reject(driver::invalid_value, "a user object needs a destructor and a reference");
  std::erase_if(call.state.user_objects, [](const auto& entry) { return entry.second.object.expired(); });
  const auto object = std::make_shared<UserObject>(function, argument);
  const auto* const handle = State::new_handle<const void*>();
  call.state.user_objects[handle] = {object, {references, object}};
  return handle;
}

std::shared_ptr<UserObject> user_object_of(DriverCall& call, const void* handle) {
  std::shared_ptr<UserObject> object =
      DriverCall::find(call.state.user_objects, handle, "user object").object.lock();
  if (!object) reject(driver::invalid_handle, "the user object was destroyed");
  return object;
}

void retain_user_object(DriverCall& call, const void* handle, unsigned count, Graph* owner) {
  const std::shared_ptr<UserObject> object = user_object_of(call, handle);
  auto& references = references_of(call, handle, owner);
  references.insert(references.end(), count, object);
}

void release_user_object(DriverCall& call, const void* handle, unsigned count, Graph* owner) {
  const std::shared_ptr<UserObject> object = user_object_of(call, handle);
  auto& references = references_of(call, handle, owner);
  if (std::ranges::count(references, object) < count)
    reject(driver::invalid_value, "more references are released than are held");
  for (; count > 0; --count) references.erase(std::ranges::find(references, object));
}

void add_graph_entries(driver::Table& table) {
  table.instantiate_graph = Entry<instantiate_graph>::call;
  table.launch_graph = Entry<launch_graph>::call;
  table.destroy_graph = Entry<destroy_graph<driver::Graph>>::call;
  table.destroy_graph_exec = Entry<destroy_graph<driver::GraphExec>>::call;
}

}  // namespace lockstep::emulator
