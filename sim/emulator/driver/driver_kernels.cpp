// Driver entries for modules, occupancy and launches.
#include "emulator/driver/driver_kernels.h"

#include <cstring>

#include "emulator/driver/function_attributes.h"
#include "emulator/fibers/fiber_block.h"
#include "vocabulary/text.h"

namespace lockstep::emulator {
namespace {

using driver::invalid_value;

constexpr std::size_t max_parameter_bytes = 4096;
constexpr std::size_t max_ptx_parameter_bytes = 32764;
constexpr Dimensions largest_grid{INT32_MAX, 65535, 65535}, largest_block{1024, 1024, 64};

// A real driver may wait for the kernels that are running. That orders nothing, since it need not.
void await_running_kernels(DriverCall& call, int device) {
  if (call.scheduler.model != nullptr)
    call.state.stall(call.scheduler.running_kernels(device), call.held, "load or unload a module");
}

// The image holds GPU code, of no use to this engine.
void load_fiber_module(DriverCall& call, driver::Module* module, const void* /*image*/) {
  *module = add_module(call, [](int /*device*/) { return make_fiber_module(); });
}

void unload_module(DriverCall& call, driver::Module handle) {
  const std::shared_ptr<Module> module = DriverCall::find(call.state.modules, handle, "module");
  call.state.modules.erase(handle);
  std::erase_if(call.state.functions, [&](const auto& entry) { return entry.second.module == module; });
  for (const std::byte* variable : module->variables) {
    if (variable != nullptr && !call.scheduler.arena.find(variable)->is_managed)
      call.state.free(*call.scheduler.arena.find(variable), module->device, call.held);
  }
  await_running_kernels(call, module->device);
}

void get_function(DriverCall& call, driver::Function* function, driver::Module handle, const char* name) {
  const std::shared_ptr<Module>& module = DriverCall::find(call.state.modules, handle, "module");
  if (name == nullptr) reject(invalid_value, "the kernel's name is null");
  const std::shared_ptr<const KernelCode> code = module->kernel(name);
  const std::size_t most = code->architecture == 0 ? max_parameter_bytes : max_ptx_parameter_bytes;
  if (code->parameter_bytes > most)
    reject(invalid_value, "{} has {} bytes of parameters; the limit is {}", name, code->parameter_bytes,
           most);
  for (const auto& [known, loaded] : call.state.functions) {
    if (loaded.code != code || loaded.module != module) continue;
    *function = static_cast<driver::Function>(const_cast<void*>(known));
    return;
  }
  *function = State::new_handle<driver::Function>();
  call.state.functions[*function] = {code, module};
}

LoadedKernel& kernel_of(DriverCall& call, driver::Function function) {
  LoadedKernel& kernel = DriverCall::find(call.state.functions, function, "function");
  if (kernel.module->device != call.working_device())
    reject(driver::invalid_handle, "{} was loaded in another context", kernel.code->name);
  return kernel;
}

int most_threads(const Scheduler& scheduler, const KernelCode& code) {
  if (scheduler.model != nullptr)
    return std::min<int>(code.most_threads, GpuModel::most_threads(code.registers()));
  return code.architecture == 0 ? scheduler.shape.threads_per_block
                                : std::min<int>(code.most_threads, scheduler.shape.threads_per_block);
}

std::size_t most_dynamic_bytes(const LoadedKernel& kernel) {
  return kernel.most_dynamic_bytes.value_or(usual_shared_bytes - kernel.code->static_shared_bytes());
}

int occupancy(const Scheduler& scheduler, const LoadedKernel& kernel, std::uint64_t threads,
              std::size_t dynamic_bytes) {
  const KernelCode& code = *kernel.code;
  if (threads == 0 || threads > most_threads(scheduler, code) ||
      (dynamic_bytes > 0 && dynamic_bytes > most_dynamic_bytes(kernel)))
    return 0;
  if (scheduler.model == nullptr) return scheduler.shape.blocks_per_multiprocessor;
  return std::min(code.most_resident_blocks,
                  scheduler.model->resident_blocks(code.registers(), static_cast<int>(threads),
                                                   code.static_shared_bytes() + dynamic_bytes));
}

void resident_blocks(DriverCall& call, int* blocks, driver::Function function, int threads,
                     std::size_t shared_bytes) {
  *blocks = occupancy(call.scheduler, kernel_of(call, function), threads, shared_bytes);
}

// The largest block among those that keep the most threads resident.
void best_block_size(DriverCall& call, int* blocks, int* threads, driver::Function function,
                     std::size_t (*shared_for)(int), std::size_t shared_bytes, int limit) {
  const LoadedKernel& kernel = kernel_of(call, function);
  const int most = std::min(most_threads(call.scheduler, *kernel.code), limit > 0 ? limit : INT32_MAX);
  *blocks = *threads = 0;
  for (int size = most; size > 0; size = (size - 1) / GpuModel::warp_threads * GpuModel::warp_threads) {
    const int resident =
        occupancy(call.scheduler, kernel, size, shared_for != nullptr ? shared_for(size) : shared_bytes);
    if (resident * size > *blocks * *threads) std::tie(*blocks, *threads) = std::pair(resident, size);
  }
  *blocks *= call.scheduler.shape.multiprocessors;
}

// They come one by one, or in one buffer that `extra` names. NCCL's is only as long as what its kernel will
// read.
std::vector<std::byte> gather_parameters(const KernelCode& code, void** list, void** extra) {
  constexpr std::uintptr_t buffer_key = 1, size_key = 2;
  std::vector<std::byte> bytes(code.parameter_bytes);
  if (list != nullptr && extra != nullptr)
    reject(invalid_value, "the parameters of {} are given twice", code.name);
  if (list != nullptr) {
    for (const auto& [offset, size] : code.parameters) std::memcpy(bytes.data() + offset, *list++, size);
    return bytes;
  }
  const void* buffer = nullptr;
  std::size_t size = 0;
  for (; extra != nullptr && extra[0] != nullptr; extra += 2) {
    if (reinterpret_cast<std::uintptr_t>(extra[0]) == buffer_key) buffer = extra[1];
    if (reinterpret_cast<std::uintptr_t>(extra[0]) == size_key) size = *static_cast<std::size_t*>(extra[1]);
  }
  if (bytes.empty()) return bytes;
  if (buffer == nullptr || size == 0)
    reject(invalid_value, "{} takes {} bytes of parameters, and was given {}", code.name, bytes.size(), size);
  std::memset(bytes.data(), poison_byte, bytes.size());
  std::memcpy(bytes.data(), buffer, std::min(size, bytes.size()));
  return bytes;
}

void require_within(const Dimensions& largest, const Dimensions& given, const char* what,
                    const KernelCode& code) {
  if (given.x - 1 < largest.x && given.y - 1 < largest.y && given.z - 1 < largest.z) return;
  reject(invalid_value,
         "{} was launched with a {} of {} x {} x {}; it must be from 1 x 1 x 1 to {} x {} x {}", code.name,
         what, given.x, given.y, given.z, largest.x, largest.y, largest.z);
}

template <bool cooperative>
void launch(DriverCall& call, driver::Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
            driver::Stream stream, void** parameters, void** extra) {
  launch_kernel(call, stream,
                {function,
                 {grid_x, grid_y, grid_z},
                 {block_x, block_y, block_z},
                 shared_bytes,
                 parameters,
                 extra,
                 cooperative});
}

void launch_whole(DriverCall& call, driver::Function function, unsigned grid_x, unsigned grid_y,
                  unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                  unsigned shared_bytes, driver::Stream stream, void** parameters) {
  launch<true>(call, function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
               parameters, nullptr);
}

void launch_with(DriverCall& call, const driver::LaunchConfiguration* configuration,
                 driver::Function function, void** parameters, void** extra) {
  const auto& [grid, block, shared_bytes, stream, attributes, count] = required(configuration);
  launch_kernel(call, stream,
                {function,
                 {grid[0], grid[1], grid[2]},
                 {block[0], block[1], block[2]},
                 shared_bytes,
                 parameters,
                 extra},
                {attributes, count});
}

}  // namespace

driver::Module add_module(DriverCall& call, const std::function<std::shared_ptr<Module>(int device)>& make,
                          bool is_lazy) {
  const int device = call.working_device();
  if (!is_lazy || !call.state.loads_eagerly) await_running_kernels(call, device);
  const std::shared_ptr<Module> module = make(device);
  module->device = device;
  const auto handle = State::new_handle<driver::Module>();
  call.state.modules[handle] = module;
  return handle;
}

Task kernel_task(DriverCall& call, const Launch& how) {
  const auto& [function, grid, block, shared_bytes, parameters, extra, cooperative] = how;
  const LoadedKernel& kernel = kernel_of(call, function);
  const KernelCode& code = *kernel.code;
  code.check_launch(grid, block);
  const int resident = occupancy(call.scheduler, kernel, block.volume(), shared_bytes);
  if (resident == 0) {
    const int most = most_threads(call.scheduler, code);
    const bool lacks_registers =
        call.scheduler.model != nullptr && block.volume() > most && block.volume() <= code.most_threads;
    reject(lacks_registers ? driver::launch_out_of_resources : invalid_value,
           "{} was launched with blocks of {} threads and {} shared bytes; a block may have {} and {}",
           code.name, block.volume(), shared_bytes, most, most_dynamic_bytes(kernel));
  }
  require_within(largest_grid, grid, "grid", code);
  require_within(largest_block, block, "block", code);
  if (grid.volume() > UINT32_MAX)
    reject(driver::not_supported, "an emulated grid has at most {} blocks", UINT32_MAX);
  const int room = resident * call.scheduler.shape.multiprocessors;
  if (cooperative && grid.volume() > room) {
    reject(driver::cooperative_launch_too_large, "{} needs {} blocks at once, and the GPU holds {}",
           code.name, grid.volume(), room);
  }
  return {.kind = Task::Kind::kernel,
          .device = kernel.module->device,
          .kernel = kernel.code,
          .module = kernel.module,
          .function = function,
          .grid = grid,
          .block = block,
          .shared_bytes = code.static_shared_bytes() + code.reserved_shared_bytes() + shared_bytes,
          .resident_blocks = resident,
          .cooperative = cooperative,
          .data = gather_parameters(code, parameters, extra)};
}

void launch_kernel(DriverCall& call, driver::Stream handle, const Launch& how) {
  Task task = kernel_task(call, how);
  Stream& stream = call.stream(handle);
  if (stream.device != task.device)
    reject(driver::invalid_handle, "{} was launched on a stream of another context", task.kernel->name);
  call.state.streams.enqueue(stream, std::move(task));
}

// The other attributes are hints, or let a kernel start early, which it need not. So are clusters, until a
// kernel reaches an instruction of theirs, which is refused.
void launch_kernel(DriverCall& call, driver::Stream handle, Launch how,
                   std::span<const LaunchAttribute> attributes) {
  enum { cooperative = 2, cluster_size = 4, programmatic_event = 7, completion_event = 12 };
  std::vector<const void*> events;
  for (const auto& [kind, value] : attributes) {
    if (kind == cooperative) how.cooperative = value.numbers[0] != 0;
    if (kind == programmatic_event || kind == completion_event) events.push_back(value.event);
    if (kind != cluster_size) continue;
    const auto [x, y, z] = value.numbers;
    if (x == 0 || y == 0 || z == 0 || how.grid.x % x != 0 || how.grid.y % y != 0 || how.grid.z % z != 0)
      reject(invalid_value, "the grid is not made of whole clusters of {} x {} x {} blocks", x, y, z);
  }
  launch_kernel(call, handle, how);
  for (const void* event : events)
    call.state.streams.record(DriverCall::find(call.state.events, event, "event"), call.stream(handle));
}

void function_attribute(DriverCall& call, int* value, int attribute, driver::Function function) {
  const LoadedKernel& kernel = kernel_of(call, function);
  required(value);
  switch (attribute) {
    case function_most_threads:
      *value = most_threads(call.scheduler, *kernel.code);
      return;
    case function_static_shared_bytes:
      *value = static_cast<int>(kernel.code->static_shared_bytes());
      return;
    case function_local_bytes:
      *value = static_cast<int>(kernel.code->local_bytes());
      return;
    case function_registers:
      *value = kernel.code->registers();
      return;
    case function_ptx_version:
      *value = kernel.code->architecture != 0 ? kernel.code->architecture : call.state.architecture();
      return;
    case function_binary_version:
      *value = call.state.architecture();
      return;
    case function_most_dynamic_shared_bytes:
      *value = static_cast<int>(most_dynamic_bytes(kernel));
      return;
    case function_shared_carveout:
      *value = -1;
      return;
    default:
      if (attribute < 0 || attribute > function_cluster_policy)
        reject(invalid_value, "there is no function attribute {}", attribute);
      *value = 0;
  }
}

void set_function_attribute(DriverCall& call, driver::Function function, int attribute, int value) {
  LoadedKernel& kernel = kernel_of(call, function);
  // Hints, which the driver too may ignore.
  if (attribute == function_shared_carveout || attribute == function_large_clusters ||
      attribute == function_cluster_policy)
    return;
  if (attribute != function_most_dynamic_shared_bytes)
    reject(driver::not_supported, "the emulator can't set function attribute {}", attribute);
  const int most = call.state.most_shared_bytes() - static_cast<int>(kernel.code->static_shared_bytes());
  if (value < 0 || value > most)
    reject(invalid_value, "{} may have up to {} bytes of dynamic shared memory", kernel.code->name, most);
  kernel.most_dynamic_bytes = value;
}

void get_global(DriverCall& call, driver::Address* address, std::size_t* bytes, driver::Module module,
                const char* name) {
  const std::byte* variable = DriverCall::find(call.state.modules, module, "module")->variable(name);
  if (variable == nullptr) reject(driver::not_found, "the module has no variable {}", quote(name));
  if (address != nullptr) *address = reinterpret_cast<driver::Address>(variable);
  if (bytes != nullptr) *bytes = call.scheduler.arena.find(variable)->size;
}

void add_kernel_entries(driver::Table& table) {
  table.load_module = Entry<load_fiber_module>::call;
  table.unload_module = Entry<unload_module>::call;
  table.get_function = Entry<get_function>::call;
  table.resident_blocks = Entry<resident_blocks>::call;
  table.best_block_size = Entry<best_block_size>::call;
  table.launch = Entry<launch<false>>::call;
  table.launch_with = Entry<launch_with>::call;
  table.function_attribute = Entry<function_attribute>::call;
  table.launch_cooperative = Entry<launch_whole>::call;
}

}  // namespace lockstep::emulator
