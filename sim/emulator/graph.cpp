#include "emulator/graph.h"

#include <set>
#include <thread>

#include "emulator/state.h"

namespace lockstep::emulator {

UserObject::~UserObject() { std::thread(function, argument).detach(); }

GraphNode::Type GraphNode::type() const {
  if (child) return Type::graph;
  if (awaits) return Type::wait;
  if (records) return Type::record;
  constexpr Type by_kind[] = {Type::empty,    Type::kernel, Type::copy,  Type::fill, Type::host,
                              Type::allocate, Type::free,   Type::batch, Type::batch};
  return by_kind[static_cast<int>(task.kind)];
}

void Graph::require_nodes(const NodeHandles& handles) const {
  for (NodeHandle node : handles) {
    if (!nodes.contains(node)) reject(driver::invalid_value, "a node was destroyed, or is of another graph");
  }
  if (std::set(handles.begin(), handles.end()).size() != handles.size())
    reject(driver::invalid_value, "a node is named twice");
}

NodeHandle Graph::add(GraphNode node) {
  require_nodes(node.before);
  return nodes.emplace(State::new_handle<NodeHandle>(), std::move(node)).first->first;
}

std::shared_ptr<Graph> Graph::copy() const {
  auto twin = std::make_shared<Graph>(Graph{.nodes = nodes, .objects = objects});
  for (auto& [its_handle, node] : twin->nodes) {
    if (node.child) node.child = node.child->copy();
  }
  return twin;
}

NodeHandles Graph::in_order() const {
  NodeHandles order;
  std::map<NodeHandle, std::size_t> waiting_for;
  std::multimap<NodeHandle, NodeHandle> after;
  for (const auto& [its_handle, node] : nodes) {
    if ((waiting_for[its_handle] = node.before.size()) == 0) order.push_back(its_handle);
    for (NodeHandle earlier : node.before) after.emplace(earlier, its_handle);
  }
  for (std::size_t done = 0; done < order.size(); ++done) {
    for (auto [edge, end] = after.equal_range(order[done]); edge != end; ++edge) {
      if (--waiting_for[edge->second] == 0) order.push_back(edge->second);
    }
  }
  if (order.size() != nodes.size()) reject(driver::invalid_value, "the graph's dependencies run in a circle");
  return order;
}

}  // namespace lockstep::emulator
