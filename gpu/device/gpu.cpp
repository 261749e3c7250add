#include "lockstep/gpu.h"

#include "lockstep/kernels/intrinsics.h"
#include "lockstep/load_driver.h"
#include "lockstep/user_kernel.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep {

// Inside another scope, what is current is known without asking.
Gpu::Current::Current(const Gpu& gpu) : gpu_(gpu), outer_(thread_context().entered_context) {
  driver::Context found = nullptr;
  if (outer_ == nullptr) gpu.check(gpu.api.current_context(&found), "asking for the current context");
  thread_context().entered_context = outer_ != nullptr ? outer_ : found;
  try {
    move_to(gpu);
  } catch (const Error&) {
    thread_context().entered_context = outer_;
    throw;
  }
}

void Gpu::Current::move_to(const Gpu& gpu) {
  if (thread_context().entered_context == gpu.context_) return;
  gpu.check((has_pushed_ ? gpu.api.set_context : gpu.api.push_context)(gpu.context_), "entering its context");
  has_pushed_ = true;
  thread_context().entered_context = gpu.context_;
}

Gpu::Current::~Current() {
  driver::Context popped = nullptr;
  if (has_pushed_) gpu_.api.pop_context(&popped);
  thread_context().entered_context = outer_;
}

// Whoever lets go of it last must have its context current.
struct Gpu::Module {
  ~Module() {
    if (handle != nullptr) api.unload_module(handle);
  }

  const driver::Table& api;
  driver::Module handle = nullptr;
  net::Mutex loading;
};

static std::shared_ptr<std::mutex> launch_mutex_of(const driver::Table& table, int index) {
  struct Directory {
    net::Mutex mutex;
    std::map<std::pair<const driver::Table*, int>, std::shared_ptr<std::mutex>> by_gpu;
  };
  auto& directory = net::process_local<Directory>();
  const std::lock_guard lock(directory.mutex);
  return directory.by_gpu.try_emplace({&table, index}, std::make_shared<std::mutex>()).first->second;
}

Gpu::Gpu(const driver::Table& table, int index)
    : api(table), launch_mutex(launch_mutex_of(table, index)), index_(index) {
  check(api.device_get(&device_, index), "opening it");
  multiprocessors_ = attribute(driver::attribute_multiprocessors);
  has_sync_domains_ = attribute(driver::attribute_capability_major) >= 9;
  check(api.retain_context(&context_, device_), "retaining its primary context");
}

Gpu::~Gpu() {
  if (quietly([&] { modules_.clear(); })) {
    api.release_context(device_);
    return;
  }
  for (const auto& [image, module] : modules_) module->handle = nullptr;
}

// The library's own module is loaded once for each context. A reset of the GPU gives its context a new id.
std::shared_ptr<Gpu::Module> Gpu::load(const void* image) const {
  struct Directory {
    net::Mutex mutex;
    std::map<std::pair<const driver::Table*, driver::Wide>, std::weak_ptr<Module>> by_context;
  };
  std::shared_ptr<Module> module(new Module{api});
  if (image == embedded_kernels()) {
    driver::Wide id = 0;
    check(api.context_id(context_, &id), "identifying its context");
    auto& directory = net::process_local<Directory>();
    const std::lock_guard lock(directory.mutex);
    std::erase_if(directory.by_context, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Module>& listed = directory.by_context[{&api, id}];
    if (std::shared_ptr<Module> known = listed.lock()) module = std::move(known);
    listed = module;
  }
  const std::lock_guard lock(module->loading);
  if (module->handle == nullptr) check(api.load_module(&module->handle, image), "loading kernels");
  return module;
}

void Gpu::throw_failure(int result, const char* action) const {
  const char* description = nullptr;
  std::string cause =
      api.error_string(result, &description) == driver::success ? description : "no description";
  if (result == driver::unsupported_ptx_version || result == driver::no_binary_for_gpu) {
    int version = 0;
    api.version(&version);
    fail(ErrorCode::unavailable,
         "GPU {} (sm_{}{}) can't run the kernels: {}; {}. Add it to LOCKSTEP_GPU_CODE, or update the driver",
         index_, attribute(driver::attribute_capability_major), attribute(driver::attribute_capability_minor),
         cause, describe_versions(LOCKSTEP_CUDA_VERSION, version));
  }
  fail(result == driver::out_of_memory   ? ErrorCode::out_of_memory
       : result == driver::not_supported ? ErrorCode::unavailable
                                         : ErrorCode::device,
       "GPU {}, {} (driver code {}): {}", index_, action, result, cause);
}

std::string Gpu::name() const {
  char text[256] = {};
  check(api.device_name(text, sizeof text - 1, device_), "reading its name");
  return text;
}

int Gpu::attribute(int which) const {
  int value = 0;
  check(api.device_attribute(&value, which, device_), "reading an attribute");
  return value;
}

bool Gpu::can_reach(int peer_index) const {
  int can = 1, peer = 0;
  check(api.device_get(&peer, peer_index), "finding a peer");
  if (peer != device_) check(api.can_access_peer(&can, device_, peer), "asking about a peer");
  return can != 0;
}

void Gpu::enable_access_to(const Gpu& peer) const {
  const int result = api.enable_peer_access(peer.context_, 0);
  if (result != driver::peer_access_already_enabled) check(result, "enabling peer access");
}

const Kernel& Gpu::kernel(const std::string& name, const void* image) {
  const auto lock = net::lock(kernels_mutex_);
  if (image == nullptr) image = embedded_kernels();
  if (const auto known = kernels_.find({image, name}); known != kernels_.end()) return known->second;
  const Current current(*this);
  if (!modules_.contains(image)) modules_.emplace(image, load(image));
  Kernel kernel{};
  int blocks = 0;
  check(api.get_function(&kernel.function, modules_[image]->handle, name.c_str()),
        ("finding the kernel " + name).c_str());
  check(api.best_block_size(&blocks, &kernel.best_threads, kernel.function, nullptr, 0,
                            kernels::max_block_threads),
        "choosing a block size");
  // Occupancy may favour small blocks. Ours take few multiprocessors, so each should fill its own.
  const int most = std::min(kernels::max_block_threads, attribute(driver::attribute_max_threads));
  if (image == embedded_kernels() && resident_blocks(kernel, most, 0) > 0) kernel.best_threads = most;
  return kernels_[{image, name}] = kernel;
}

int Gpu::resident_blocks(const Kernel& kernel, int threads, std::size_t shared_bytes) const {
  const auto lock = net::lock(occupancy_mutex_);
  const std::tuple key(kernel.function, threads, shared_bytes);
  if (const auto known = occupancy_.find(key); known != occupancy_.end()) return known->second;
  int blocks = 0;
  call("asking for the occupancy", api.resident_blocks, &blocks, kernel.function, threads, shared_bytes);
  return occupancy_[key] = blocks * multiprocessors_;
}

void Gpu::launch(const Kernel& kernel, const Grid& grid, const void* parameters, StreamHandle stream) const {
  void* list[] = {const_cast<void*>(parameters)};
  if (grid.is_remote && !grid.cooperative && has_sync_domains_) {
    const driver::LaunchAttribute domain{driver::launch_sync_domain, {{driver::sync_domain_remote}}};
    const driver::LaunchConfiguration how{
        {grid.blocks, 1, 1}, {grid.threads, 1, 1}, grid.shared_bytes, stream, &domain, 1};
    return check(api.launch_with(&how, kernel.function, list, nullptr), "launching a kernel");
  }
  check(grid.cooperative ? api.launch_cooperative(kernel.function, grid.blocks, 1, 1, grid.threads, 1, 1,
                                                  grid.shared_bytes, stream, list)
                         : api.launch(kernel.function, grid.blocks, 1, 1, grid.threads, 1, 1,
                                      grid.shared_bytes, stream, list, nullptr),
        "launching a kernel");
}

PointerInfo Gpu::inspect(const void* pointer) const {
  int wanted[] = {driver::pointer_memory_type, driver::pointer_is_managed,  driver::pointer_device,
                  driver::pointer_is_legacy,   driver::pointer_range_start, driver::pointer_range_size};
  // Zeroed and 64 bits wide, since the driver writes some of these as bytes and some as words.
  std::uint64_t type = 0, managed = 0, device = 0, legacy = 0, start = 0, size = 0;
  void* values[] = {&type, &managed, &device, &legacy, &start, &size};
  check(api.pointer_attributes(std::size(wanted), wanted, values, device_address(pointer)),
        "inspecting a buffer");
  if (type == 0) return {};
  const bool anywhere = type == driver::memory_host || managed != 0;
  return {anywhere ? PointerInfo::Kind::anywhere : PointerInfo::Kind::device, static_cast<int>(device),
          !anywhere && legacy != 0, size == 0 ? SIZE_MAX : start + size - device_address(pointer),
          size == 0 ? 0 : device_address(pointer) - start};
}

bool Gpu::owns(StreamHandle stream) const {
  if (reinterpret_cast<std::uintptr_t>(stream) <= driver::per_thread_stream) return true;
  if (capture_id(stream) != 0) return true;  // The driver may refuse to give its context.
  driver::Context context = nullptr;
  check(api.stream_context(stream, &context), "inspecting a stream");
  return context == context_;
}

std::uint64_t Gpu::capture_id(StreamHandle stream) const {
  int status = driver::capture_status_none;
  std::uint64_t id = 0;
  check(api.capture_info(stream, &status, &id, nullptr, nullptr, nullptr),
        "asking whether a stream is capturing");
  if (status == driver::capture_status_invalidated) check(driver::capture_invalidated, "capturing");
  return status == driver::capture_status_active ? id + 1 : 0;
}

UserKernel::UserKernel(const Device& device, const std::string& name, const void* image) : device_(device) {
  if (device.gpu() == nullptr)
    fail(ErrorCode::unavailable, "the host backend runs no kernels; use cuda, ptx or emu");
  const Gpu::Current current(*device.gpu());
  kernel_ = &device.gpu()->kernel(name, image);
}

int UserKernel::threads() const { return kernel_->best_threads; }

void UserKernel::launch_bytes(unsigned blocks, const void* parameters, StreamHandle stream,
                              unsigned shared_bytes) const {
  if (blocks == 0) return;
  const Gpu::Current current(*device_.gpu());
  const Grid grid{blocks, static_cast<unsigned>(threads()), shared_bytes};
  device_.gpu()->launch(*kernel_, grid, parameters, stream);
}

}  // namespace lockstep
