#include "cudart/modules.h"

#include <memory>

#include "emulator/driver/driver_kernels.h"
#include "ptx/images/fatbin.h"
#include "ptx/module.h"

namespace lockstep::cudart {
namespace {

struct Image {
  explicit Image(const void* its_wrapper) : wrapper(its_wrapper) {}

  const void* wrapper;
  std::mutex mutex;  // Held while loading, which may wait for the GPU.
  std::map<int, driver::Module> modules;
  std::vector<std::pair<void**, std::string>> managed;  // The host reaches each through a pointer.
};

struct Registered {
  std::shared_ptr<Image> image;
  std::string name;
};

// Never destroyed, since programs unregister their code as they exit.
struct Registry {
  static Registry& get() {
    static auto* const registry = new Registry();
    return *registry;
  }

  std::mutex mutex;
  std::map<const void*, std::shared_ptr<Image>> images;
  std::map<const void*, Registered> kernels, variables;  // By their stand-ins on the host.
  std::map<const void*, const void*> stand_ins;          // By function.
};

void add(std::map<const void*, Registered> Registry::*list, void** image, const void* stand_in,
         const char* name) {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  (registry.*list)[stand_in] = {registry.images[image], name};
}

driver::Module module_of(Image& image) {
  const std::lock_guard loading(image.mutex);
  driver::Module& module = image.modules[current_device()];
  if (module != nullptr) return module;
  with_gpus([&](DriverCall& gpus) {
    const auto make = [&](int device) {
      return ptx::load_module(gpus.scheduler, device, gpus.state.architecture(),
                              ptx::images_at(image.wrapper));
    };
    module = add_module(gpus, make, true);
  });
  return module;
}

std::pair<driver::Module, std::string> load(std::map<const void*, Registered> Registry::*list,
                                            const void* stand_in, const Rejection& unknown) {
  Registry& registry = Registry::get();
  std::unique_lock lock(registry.mutex);
  const auto known = (registry.*list).find(stand_in);
  if (known == (registry.*list).end()) throw Rejection(unknown);
  const auto [image, name] = known->second;
  lock = std::unique_lock<std::mutex>();
  return {module_of(*image), name};
}

}  // namespace

driver::Function function_of(const void* kernel) {
  const auto [module, name] =
      load(&Registry::kernels, kernel, {error::InvalidDeviceFunction, "the function is not a kernel"});
  driver::Function function = nullptr;
  require(api().get_function(&function, module, name.c_str()));
  const std::lock_guard lock(Registry::get().mutex);
  Registry::get().stand_ins[function] = kernel;
  return function;
}

const void* stand_in_of(const void* function) {
  const std::lock_guard lock(Registry::get().mutex);
  return Registry::get().stand_ins.try_emplace(function, function).first->second;
}

std::pair<std::byte*, size_t> variable_of(const void* symbol) {
  const auto [module, name] =
      load(&Registry::variables, symbol, {error::InvalidSymbol, "the symbol is not a device variable"});
  driver::Address address = 0;
  size_t bytes = 0;
  require(driver::cuModuleGetGlobal_v2(&address, &bytes, module, name.c_str()));
  return {reinterpret_cast<std::byte*>(address), bytes};
}

void unload_modules(int device) {
  std::unique_lock lock(Registry::get().mutex);
  const auto images = Registry::get().images;
  lock.unlock();
  for (const auto& [handle, image] : images) {
    const std::lock_guard loading(image->mutex);
    const auto loaded = image->modules.extract(device);
    if (loaded && loaded.mapped() != nullptr) require(api().unload_module(loaded.mapped()));
  }
}

// nvcc's code calls these. Some take more parameters than are read here.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  const std::lock_guard lock(Registry::get().mutex);
  Registry::get().images[wrapper] = std::make_shared<Image>(wrapper);
  return static_cast<void**>(wrapper);
}
void __cudaRegisterFatBinaryEnd(void** /*image*/) {}

void __cudaUnregisterFatBinary(void** image) {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  registry.images.erase(image);
  for (auto* list : {&registry.kernels, &registry.variables})
    std::erase_if(*list, [&](const auto& entry) { return entry.second.image->wrapper == image; });
}

void __cudaRegisterFunction(void** image, const char* kernel, char* /*stub*/, const char* name) {
  add(&Registry::kernels, image, kernel, name);
}
void __cudaRegisterVar(void** image, char* variable, char* /*stub*/, const char* name) {
  add(&Registry::variables, image, variable, name);
}
void __cudaRegisterHostVar(void** /*image*/) {}
void __cudaRegisterManagedVar(void** image, void** pointer, char* /*stub*/, const char* name) {
  const std::lock_guard lock(Registry::get().mutex);
  Registry::get().images[image]->managed.emplace_back(pointer, name);
}
void __cudaRegisterUnifiedTable(void** /*image*/) {}

// Called on the first use of a __managed__ variable.
char __cudaInitModule(void** handle) {
  const int result = call(__func__, [&] {
    std::unique_lock lock(Registry::get().mutex);
    const std::shared_ptr<Image> image = Registry::get().images.at(handle);
    lock.unlock();
    for (const auto& [pointer, name] : image->managed) {
      driver::Address address = 0;
      require(driver::cuModuleGetGlobal_v2(&address, nullptr, module_of(*image), name.c_str()));
      *pointer = reinterpret_cast<void*>(address);
      add(&Registry::variables, handle, *pointer, name.c_str());
    }
  });
  return result == driver::success ? 1 : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace lockstep::cudart
