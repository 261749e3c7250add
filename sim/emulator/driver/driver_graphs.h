// Graphs and their nodes, for the runtime and the driver of `lockstep emulate`.
#pragma once

#include "emulator/driver/driver_call.h"

namespace lockstep::emulator {

Graph& graph_of(DriverCall& call, const void* handle);
Graph& executable_of(DriverCall& call, const void* handle);
Graph& graph_with(DriverCall& call, NodeHandle node);  // Never an executable one.
GraphNode& node_of(Graph& graph, NodeHandle node);
GraphNode& node_of(Graph& graph, NodeHandle node, GraphNode::Type wanted);

GraphNode event_node(DriverCall& call, const void* event, GraphNode::Type type);
GraphNode child_node(DriverCall& call, const void* child);
const void* handle_of_child(DriverCall& call, const GraphNode& node);

// Gives a node the work of another of its type, and keeps its edges.
void replace_work(GraphNode& node, GraphNode work);
void add_edge(Graph& graph, NodeHandle from, NodeHandle to);
void remove_edge(Graph& graph, NodeHandle from, NodeHandle to);
void destroy_node(Graph& graph, NodeHandle node);
const void* clone_graph(DriverCall& call, const Graph& original);

// The values of CUgraphExecUpdateResult, with the node of `graph` at fault.
struct UpdateResult {
  enum Kind { updated = 0, topology_changed = 2, type_changed = 3 };

  Kind kind = updated;
  NodeHandle node = nullptr;
};
UpdateResult update_executable(Graph& executable, const Graph& graph);

// The references of the program's own threads are entries of State::user_objects.
const void* create_user_object(DriverCall& call, void (*function)(void*), void* argument,
                               unsigned references);
std::shared_ptr<UserObject> user_object_of(DriverCall& call, const void* handle);
void retain_user_object(DriverCall& call, const void* handle, unsigned count, Graph* owner);
void release_user_object(DriverCall& call, const void* handle, unsigned count, Graph* owner);

}  // namespace lockstep::emulator
