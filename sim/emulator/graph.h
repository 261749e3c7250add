// A graph of tasks, whether it was captured or built node by node.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "emulator/memory/pools.h"
#include "emulator/task.h"

namespace lockstep::emulator {

struct Frontier;
struct Graph;

using NodeHandle = const void*;  // They ascend, so a map of them is in the order of their making.
using NodeHandles = std::vector<NodeHandle>;

// Its last owner's end has the function called, on a thread of its own.
struct UserObject {
  UserObject(void (*its_function)(void*), void* its_argument)
      : function(its_function), argument(its_argument) {}
  ~UserObject();
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;

  void (*function)(void*);
  void* argument;
};

struct GraphNode {
  // The values of CUgraphNodeType.
  enum class Type { kernel, copy, fill, host, graph, empty, wait, record, allocate = 10, free, batch };
  Type type() const;

  Task task;
  NodeHandles before;
  // An event, which each launch of the graph waits for or records as a stream would.
  std::shared_ptr<Frontier> awaits, records;
  const void* event = nullptr;
  std::shared_ptr<Graph> child;
  bool is_enabled = true;
  bool was_captured = false;
  std::vector<void*> arguments;  // Into a kernel's parameters, for the program that asks for them.
};

struct Graph {
  NodeHandle add(GraphNode node);
  void require_nodes(const NodeHandles& handles) const;
  std::shared_ptr<Graph> copy() const;  // With the same handles for its nodes.
  NodeHandles in_order() const;         // Each after those that it depends on. A circle is refused.

  const void* handle = nullptr;
  std::map<NodeHandle, GraphNode> nodes;
  std::vector<std::shared_ptr<UserObject>> objects;  // One entry for each reference.
  std::map<NodeHandle, NodeHandle> originals;        // Of a clone: to its own nodes.

  bool is_executable = false;
  unsigned long long flags = 0;
  Jobs last_launch;
};

}  // namespace lockstep::emulator
