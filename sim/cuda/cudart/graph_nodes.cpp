// Adding nodes to graphs, and reading and changing their work.
#include <functional>

#include "cudart/modules.h"
#include "cudart/tasks.h"
#include "emulator/driver/driver_graphs.h"
#include "emulator/driver/driver_pools.h"

namespace lockstep::cudart {
namespace {

using emulator::GraphNode;
using NodeType = GraphNode::Type;

struct HostParameters {  // cudaHostNodeParams
  HostFunction function;
  void* argument;
};

struct AllocationParameters {  // cudaMemAllocNodeParams
  emulator::PoolProperties pool;
  const emulator::AccessGrant* grants;
  size_t grant_count, bytes;
  void* address;
};

struct AnyParameters {  // cudaGraphNodeParams
  NodeType type;
  alignas(16) std::byte of_type[16];  // And more.
};

// What a node is to do. Its two steps are taken without the lock of the GPUs, and with it.
using Maker = std::function<GraphNode(DriverCall&)>;
using Work = std::function<Maker()>;

Work ready(const Maker& maker) {
  return [=] { return maker; };
}

Work kernel_work(const void* parameters) {
  return [=]() -> Maker {
    const emulator::Launch how = launch_of(given_as<KernelParameters>(parameters));
    return [=](DriverCall& gpus) { return GraphNode{kernel_task(gpus, how)}; };
  };
}

template <class Parameters>
Work transfer_work(const void* parameters) {
  return ready([=](DriverCall& gpus) { return GraphNode{task_of(gpus, given_as<Parameters>(parameters))}; });
}

Work copy_work(void* to, const void* from, size_t bytes, int kind) {
  return ready(
      [=](DriverCall& gpus) { return GraphNode{task_of(gpus, bytes_to_copy(to, from, bytes, kind))}; });
}
Work to_symbol_work(const void* symbol, const void* from, size_t bytes, size_t offset, int kind) {
  return [=] { return copy_work(place_in_variable(symbol, offset, bytes), from, bytes, kind)(); };
}
Work from_symbol_work(void* to, const void* symbol, size_t bytes, size_t offset, int kind) {
  return [=] { return copy_work(to, place_in_variable(symbol, offset, bytes), bytes, kind)(); };
}

Work host_work(const void* parameters) {
  return ready([=](DriverCall& gpus) {
    const auto [function, argument] = given_as<HostParameters>(parameters);
    if (function == nullptr) turn_down(error::InvalidValue, "the host function is null");
    return GraphNode{{.kind = emulator::Task::Kind::host,
                      .device = gpus.working_device(),
                      .host_function = function,
                      .host_argument = argument}};
  });
}

Work empty_work() {
  return ready([](DriverCall& gpus) { return GraphNode{{.device = gpus.working_device()}}; });
}
Work child_work(Handle child) {
  return ready([=](DriverCall& gpus) { return child_node(gpus, child); });
}
Work event_work(Handle event, NodeType type) {
  return ready([=](DriverCall& gpus) { return event_node(gpus, event, type); });
}
Work free_work(const void* address) {
  return ready([=](DriverCall& gpus) { return GraphNode{free_task(gpus, address)}; });
}

Work allocation_work(void* parameters) {
  return ready([=](DriverCall& gpus) {
    auto& given = out(static_cast<AllocationParameters*>(parameters));
    const auto pool = make_pool(gpus, given.pool);
    grant_access(gpus, pool->protections, {given.grants, given.grant_count});
    GraphNode node{allocation_task(gpus, pool, given.bytes)};
    given.address = node.task.memory->begin;
    return node;
  });
}

Work any_work(Opaque* parameters) {
  return [=]() -> Maker {
    auto& given = out(reinterpret_cast<AnyParameters*>(parameters));
    const Handle first = given_as<Handle>(given.of_type);
    switch (given.type) {
      case NodeType::kernel:
        return kernel_work(given.of_type)();
      case NodeType::copy:
        return transfer_work<Copy3D>(std::end(given.of_type))();  // After its flags.
      case NodeType::fill:
        return transfer_work<FillParameters>(given.of_type)();
      case NodeType::host:
        return host_work(given.of_type)();
      case NodeType::graph:
        return child_work(first)();
      case NodeType::empty:
        return empty_work()();
      case NodeType::wait:
      case NodeType::record:
        return event_work(first, given.type)();
      case NodeType::allocate:
        return allocation_work(given.of_type)();
      case NodeType::free:
        return free_work(first)();
      default:
        not_emulated("emulated graphs have no conditional nodes, and none for external semaphores");
    }
  };
}

struct Place {
  Handle* made;
  Graph graph;
  const Handle* before;
  size_t count;
};

int add(const char* function, const Place& place, const Work& work) {
  return call(function, [&] {
    const Maker make = work();
    with_gpus([&](DriverCall& gpus) {
      GraphNode node = make(gpus);
      node.before = list_of(place.before, place.count);
      out(place.made) = graph_of(gpus, place.graph).add(std::move(node));
    });
  });
}

// In the node's own graph, unless an executable one is given.
int set(const char* function, std::optional<GraphExec> executable, Handle node, const Work& work) {
  return call(function, [&] {
    const Maker make = work();
    with_gpus([&](DriverCall& gpus) {
      replace_work(node_of(executable ? executable_of(gpus, *executable) : graph_with(gpus, node), node),
                   make(gpus));
    });
  });
}

template <class Read>
int get(const char* function, Handle node, NodeType type, Read read) {
  return on_gpus(function, [&](DriverCall& gpus) { read(node_of(graph_with(gpus, node), node, type)); });
}

template <class T>
T& result_as(Opaque* parameters) {
  return out(reinterpret_cast<T*>(parameters));
}

}  // namespace

// The three functions that add a node, change it, and change it in an executable graph.
#define LOCKSTEP_EXPAND(...) __VA_ARGS__
#define LOCKSTEP_NODE_FUNCTIONS(adding, setting, parameters, work)                                          \
  int cudaGraphAdd##adding(Handle* made, Graph graph, const Handle* before, size_t count,                   \
                           LOCKSTEP_EXPAND parameters) {                                                    \
    return add(__func__, {made, graph, before, count}, work);                                               \
  }                                                                                                         \
  int cudaGraph##setting(Handle node, LOCKSTEP_EXPAND parameters) { return set(__func__, {}, node, work); } \
  int cudaGraphExec##setting(GraphExec executable, Handle node, LOCKSTEP_EXPAND parameters) {               \
    return set(__func__, executable, node, work);                                                           \
  }

LOCKSTEP_NODE_FUNCTIONS(KernelNode, KernelNodeSetParams, (const Opaque* given), kernel_work(given))
LOCKSTEP_NODE_FUNCTIONS(MemcpyNode, MemcpyNodeSetParams, (const Opaque* given), transfer_work<Copy3D>(given))
LOCKSTEP_NODE_FUNCTIONS(MemsetNode, MemsetNodeSetParams, (const Opaque* given),
                        transfer_work<FillParameters>(given))
LOCKSTEP_NODE_FUNCTIONS(HostNode, HostNodeSetParams, (const Opaque* given), host_work(given))
LOCKSTEP_NODE_FUNCTIONS(EventRecordNode, EventRecordNodeSetEvent, (Event event),
                        event_work(event, NodeType::record))
LOCKSTEP_NODE_FUNCTIONS(EventWaitNode, EventWaitNodeSetEvent, (Event event),
                        event_work(event, NodeType::wait))
LOCKSTEP_NODE_FUNCTIONS(MemcpyNode1D, MemcpyNodeSetParams1D,
                        (void* to, const void* from, size_t bytes, int kind),
                        copy_work(to, from, bytes, kind))
LOCKSTEP_NODE_FUNCTIONS(MemcpyNodeToSymbol, MemcpyNodeSetParamsToSymbol,
                        (const void* symbol, const void* from, size_t bytes, size_t offset, int kind),
                        to_symbol_work(symbol, from, bytes, offset, kind))
LOCKSTEP_NODE_FUNCTIONS(MemcpyNodeFromSymbol, MemcpyNodeSetParamsFromSymbol,
                        (void* to, const void* symbol, size_t bytes, size_t offset, int kind),
                        from_symbol_work(to, symbol, bytes, offset, kind))

int cudaGraphAddEmptyNode(Handle* made, Graph graph, const Handle* before, size_t count) {
  return add(__func__, {made, graph, before, count}, empty_work());
}
int cudaGraphAddChildGraphNode(Handle* made, Graph graph, const Handle* before, size_t count, Graph child) {
  return add(__func__, {made, graph, before, count}, child_work(child));
}
int cudaGraphExecChildGraphNodeSetParams(GraphExec executable, Handle node, Graph child) {
  return set(__func__, executable, node, child_work(child));
}
int cudaGraphAddMemAllocNode(Handle* made, Graph graph, const Handle* before, size_t count, Opaque* given) {
  return add(__func__, {made, graph, before, count}, allocation_work(given));
}
int cudaGraphAddMemFreeNode(Handle* made, Graph graph, const Handle* before, size_t count, void* address) {
  return add(__func__, {made, graph, before, count}, free_work(address));
}

int cudaGraphAddNode_v2(Handle* made, Graph graph, const Handle* before, const Opaque* /*edges*/,
                        size_t count, Opaque* given) {
  return add("cudaGraphAddNode", {made, graph, before, count}, any_work(given));
}

// In version 12, this name has no edges, so the rest come one earlier.
int cudaGraphAddNode(Handle* made, Graph graph, const Handle* before, const Opaque* edges, size_t count,
                     Opaque* given) {
  if (runtime_version >= 13000) return cudaGraphAddNode_v2(made, graph, before, edges, count, given);
  return cudaGraphAddNode_v2(made, graph, before, nullptr, reinterpret_cast<size_t>(edges),
                             reinterpret_cast<Opaque*>(count));
}

int cudaGraphNodeSetParams(Handle node, Opaque* given) { return set(__func__, {}, node, any_work(given)); }
int cudaGraphExecNodeSetParams(GraphExec executable, Handle node, Opaque* given) {
  return set(__func__, executable, node, any_work(given));
}

int cudaGraphDestroyNode(Handle node) {
  return on_gpus(__func__, [&](DriverCall& gpus) { destroy_node(graph_with(gpus, node), node); });
}

int cudaGraphNodeGetType(Handle node, int* type) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(type) = static_cast<int>(node_of(graph_with(gpus, node), node).type());
  });
}

int cudaGraphNodeSetEnabled(GraphExec executable, Handle node, unsigned is_enabled) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    GraphNode& found = node_of(executable_of(gpus, executable), node);
    if (found.type() > NodeType::fill)
      turn_down(error::InvalidValue, "only kernels, copies and fills can be disabled");
    found.is_enabled = is_enabled != 0;
  });
}
int cudaGraphNodeGetEnabled(GraphExec executable, Handle node, unsigned* is_enabled) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(is_enabled) = node_of(executable_of(gpus, executable), node).is_enabled ? 1 : 0;
  });
}

int cudaGraphKernelNodeGetParams(Handle handle, Opaque* parameters) {
  return get(__func__, handle, NodeType::kernel, [&](GraphNode& node) {
    emulator::Task& task = node.task;
    const emulator::KernelCode& code = *task.kernel;
    node.arguments.clear();
    for (const auto& [offset, size] : code.parameters) node.arguments.push_back(task.data.data() + offset);
    result_as<KernelParameters>(parameters) = {
        stand_in_of(task.function),
        std::bit_cast<Dim3>(task.grid),
        std::bit_cast<Dim3>(task.block),
        task.shared_bytes - code.static_shared_bytes() - code.reserved_shared_bytes(),
        node.arguments.data(),
        nullptr};
  });
}

int cudaGraphMemcpyNodeGetParams(Handle handle, Opaque* parameters) {
  return get(__func__, handle, NodeType::copy, [&](const GraphNode& node) {
    const emulator::Task& task = node.task;
    const auto side = [&](const void* first, const emulator::Task::Strides& strides) {
      return Copy3D::Side{.pointer = {const_cast<void*>(first), strides.row, task.bytes,
                                      strides.slice / std::max<size_t>(strides.row, 1)}};
    };
    result_as<Copy3D>(parameters) = {side(task.source, task.from_strides),
                                     side(task.destination, task.to_strides),
                                     {task.bytes, task.rows, task.slices},
                                     last_copy_kind};
  });
}

int cudaGraphMemsetNodeGetParams(Handle handle, Opaque* parameters) {
  return get(__func__, handle, NodeType::fill, [&](const GraphNode& node) {
    const emulator::Task& task = node.task;
    const auto size = static_cast<unsigned>(task.data.size());
    FillParameters& fill = result_as<FillParameters>(parameters) = {
        task.destination, task.to_strides.row, 0, size, task.bytes / size, task.rows};
    std::memcpy(&fill.value, task.data.data(), size);
  });
}

int cudaGraphHostNodeGetParams(Handle handle, Opaque* parameters) {
  return get(__func__, handle, NodeType::host, [&](const GraphNode& node) {
    result_as<HostParameters>(parameters) = {node.task.host_function, node.task.host_argument};
  });
}

int cudaGraphMemAllocNodeGetParams(Handle handle, Opaque* parameters) {
  return get(__func__, handle, NodeType::allocate, [&](const GraphNode& node) {
    const emulator::PoolMemory& memory = *node.task.memory;
    result_as<AllocationParameters>(parameters) = {
        .pool = {.allocation_type = 1, .location = {emulator::Location::device, memory.pool->device}},
        .bytes = memory.bytes,
        .address = memory.begin};
  });
}

int cudaGraphMemFreeNodeGetParams(Handle handle, void* address) {
  return get(__func__, handle, NodeType::free,
             [&](const GraphNode& node) { out(static_cast<void**>(address)) = node.task.memory->begin; });
}
int cudaGraphEventRecordNodeGetEvent(Handle handle, Event* event) {
  return get(__func__, handle, NodeType::record,
             [&](const GraphNode& node) { out(event) = as_handle<Event>(node.event); });
}
int cudaGraphEventWaitNodeGetEvent(Handle handle, Event* event) {
  return get(__func__, handle, NodeType::wait,
             [&](const GraphNode& node) { out(event) = as_handle<Event>(node.event); });
}

int cudaGraphChildGraphNodeGetGraph(Handle node, Graph* child) {
  return on_gpus(__func__, [&](DriverCall& gpus) {
    out(child) =
        as_handle<Graph>(handle_of_child(gpus, node_of(graph_with(gpus, node), node, NodeType::graph)));
  });
}

}  // namespace lockstep::cudart
