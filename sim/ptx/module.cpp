#include "ptx/module.h"

#include <cxxabi.h>

#include <cstring>
#include <list>

#include "lockstep/load_driver.h"
#include "ptx/images/cubin.h"
#include "ptx/images/fatbin.h"
#include "ptx/warp.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

using emulator::GpuModel;

// Without its parameters, and shortened, since a template's name can fill pages.
std::string plain_name(std::string symbol) {
  constexpr std::size_t longest = 120;
  // With -rdc, nvcc puts its file's name before a kernel that other files can't see.
  if (const std::size_t own = symbol.find("__Z");
      symbol.starts_with("__nv_static_") && own != std::string::npos)
    symbol.erase(0, own + 1);
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  if (!demangled || !symbol.starts_with("_Z")) return symbol;
  std::string_view name = demangled.get();
  if (name.starts_with("void ")) name.remove_prefix(5);
  int depth = 0;
  for (std::size_t end = name.size(); name.ends_with(')') && end-- > 0;) {
    depth += name[end] == ')' ? 1 : name[end] == '(' ? -1 : 0;
    if (depth == 0) {
      name = name.substr(0, end);
      break;
    }
  }
  return name.size() <= longest ? std::string(name) : std::string(name.substr(0, longest)) + "...";
}

class PtxKernel final : public emulator::KernelCode {
 public:
  PtxKernel(Program& program, std::uint32_t index, const RegisterCounts& counts, bool foreign)
      : program_(program), function_(program.functions[index]), index_(index) {
    name = plain_name(std::string(function_.name));
    parameters = parameter_layout(function_);
    parameter_bytes = parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
    most_threads = function_.most_threads;
    architecture = program.architecture;
    is_foreign = foreign;
    if (const auto known = counts.find(function_.name); known != counts.end()) registers_ = known->second;
  }

  std::unique_ptr<emulator::Block> make_block(emulator::Scheduler& scheduler, emulator::Job& job,
                                              std::uint32_t index) const override {
    return std::make_unique<PtxBlock>(scheduler, job, index, program_, program_.code_of(function_), layout());
  }

  std::string describe(const void* site) const override {
    return program_.describe(*static_cast<const Location*>(site));
  }

  void check_launch(const emulator::Dimensions& /*grid*/, const emulator::Dimensions& block) const override {
    if (const auto& wanted = function_.required_threads; wanted && *wanted != block)
      emulator::reject(driver::invalid_value, "{} needs blocks of {} x {} x {} threads", name, wanted->x,
                       wanted->y, wanted->z);
    program_.code_of(function_);  // So that damage is the launch's error.
  }

  std::uint32_t static_shared_bytes() const override { return layout().static_bytes; }
  std::uint32_t reserved_shared_bytes() const override { return layout().reserved_bytes; }

  std::uint32_t local_bytes() const override { return program_.code_of(function_).frame_bytes; }

  // With no machine code to tell, it is what is live at once, within what the launch bounds leave.
  int registers() const override {
    constexpr int least = 16;
    if (registers_) return *registers_;
    int count = std::clamp<int>(program_.code_of(function_).live_words, least,
                                std::max<int>(least, function_.most_registers));
    const std::uint32_t wanted = function_.least_blocks * most_threads;
    while (count > least &&
           GpuModel::most_threads(count) < std::min<std::uint32_t>(wanted, GpuModel::threads_per_block))
      --count;
    return registers_.emplace(count);
  }

 private:
  const SharedLayout& layout() const {
    return layout_ ? *layout_ : layout_.emplace(program_.shared_layout(index_));
  }

  Program& program_;
  Function& function_;
  std::uint32_t index_;
  mutable std::optional<int> registers_;
  mutable std::optional<SharedLayout> layout_;
};

// The entries that a load uses.
struct Choice {
  std::vector<std::string_view> stored() const {
    std::vector<std::string_view> all{cubin ? cubin->stored : ""};
    for (const ImageEntry& unit : ptx) all.push_back(unit.stored);
    return all;
  }
  std::string text() const {
    std::vector<std::string> units;
    for (const ImageEntry& unit : ptx) units.push_back(unit.contents());
    return units.size() == 1 ? std::move(units[0]) : join(units, "\n");
  }

  std::vector<ImageEntry> ptx;
  std::optional<ImageEntry> cubin;
  bool is_foreign;
  std::optional<emulator::Failure> left_out;  // Why a linked part is not among them.
};

// What all loads of one image share.
struct ReadImage {
  explicit ReadImage(const Choice& choice)
      : program(choice.text()), is_foreign(choice.is_foreign), left_out(choice.left_out) {
    for (const std::string_view part : choice.stored()) stored.emplace_back(part);
    if (choice.cubin) registers = register_counts(choice.cubin->contents());
  }

  std::vector<std::string> stored;
  Program program;
  bool is_foreign;
  std::optional<emulator::Failure> left_out;
  RegisterCounts registers;
  std::map<std::uint32_t, PtxKernel> kernels;
};

// An address may hold other code next time, so images are told apart by their bytes.
std::shared_ptr<ReadImage> read_once(const Choice& choice) {
  constexpr std::size_t most_kept = 32;
  static auto& kept = *new std::list<std::shared_ptr<ReadImage>>();  // The machine's lock guards it.
  const auto known = std::ranges::find_if(kept, [&](const auto& image) {
    return image->is_foreign == choice.is_foreign && std::ranges::equal(image->stored, choice.stored());
  });
  if (known != kept.end()) {
    kept.splice(kept.begin(), kept, known);
  } else {
    kept.push_front(std::make_shared<ReadImage>(choice));
    if (kept.size() > most_kept) kept.pop_back();
  }
  return kept.front();
}

class PtxModule final : public emulator::Module {
 public:
  explicit PtxModule(std::shared_ptr<ReadImage> image) : image_(std::move(image)) {}

  std::shared_ptr<const emulator::KernelCode> kernel(const char* name) const override {
    Program& program = image_->program;
    const std::optional<Symbol> symbol = program.find(name);
    if (!symbol && image_->left_out) {  // With no machine code either, a real GPU would refuse it too.
      if (image_->registers.contains(std::string_view(name))) throw emulator::Failure(*image_->left_out);
      emulator::reject(driver::no_binary_for_gpu, "{} has no PTX that this GPU can run", plain_name(name));
    }
    if (!symbol || symbol->kind != Symbol::Kind::function || !program.functions[symbol->index].is_kernel ||
        program.functions[symbol->index].body.empty())
      emulator::reject(driver::not_found, "the module has no kernel named {}", quote(name));
    return {image_,
            &image_->kernels
                 .try_emplace(symbol->index, program, symbol->index, image_->registers, image_->is_foreign)
                 .first->second};
  }

  std::byte* variable(const char* name) const override {
    const std::optional<Symbol> symbol = image_->program.find(name);
    return symbol && symbol->kind == Symbol::Kind::variable ? variables[symbol->index] : nullptr;
  }

  void make_variables(emulator::Scheduler& scheduler, int on_device) {
    const Program& program = image_->program;
    std::vector<std::size_t> made;
    for (const Variable& it : program.variables) {
      const auto managed = scheduler.managed_variables.find(&it);
      variables.push_back(managed == scheduler.managed_variables.end() ? nullptr : managed->second.first);
      if (variables.back() != nullptr || it.space == Space::shared || it.is_extern || it.bytes == 0) continue;
      made.push_back(variables.size() - 1);
      variables.back() = make_variable(scheduler, it, on_device);
    }
    for (const std::size_t i : made) {
      for (const auto& [offset, name, addend, byte] : program.variables[i].references) {
        const std::optional<Symbol> symbol = program.find(name);
        if (!symbol) Lexer(program.text, name.data()).fail(quote(name) + " is not declared");
        const std::uint64_t address =
            addend + (symbol->kind == Symbol::Kind::function
                          ? function_window + symbol->index
                          : reinterpret_cast<std::uintptr_t>(variables[symbol->index]));
        const std::uint64_t wanted = byte < 0 ? address : address >> 8 * byte;
        std::memcpy(variables[i] + offset, &wanted, byte < 0 ? sizeof wanted : 1);
      }
    }
  }

 private:
  // All GPUs share a managed one.
  std::byte* make_variable(emulator::Scheduler& scheduler, const Variable& variable, int on_device) const {
    using Kind = emulator::Allocation::Kind;
    std::byte* const memory = scheduler.allocate_zeroed(
        variable.bytes, variable.is_managed ? Kind::pinned : Kind::device, on_device);
    std::memcpy(memory, variable.initial.data(), variable.initial.size());
    emulator::Allocation& allocation = scheduler.arena.edit(memory);
    allocation.is_constant = variable.space == Space::constant;
    allocation.is_managed = variable.is_managed;
    if (variable.is_managed) scheduler.managed_variables[&variable] = {memory, image_};
    return memory;
  }

  std::shared_ptr<ReadImage> image_;
};

}  // namespace

std::shared_ptr<emulator::Module> load_module(emulator::Scheduler& scheduler, int device, int architecture,
                                              std::span<const std::string_view> images) {
  Choice choice{.is_foreign = images[0].data() != embedded_kernels()};
  const std::vector<ImageEntry> whole = read_image(images[0]);
  if (const ImageEntry* cubin = nearest_cubin(whole, architecture);
      cubin != nullptr && scheduler.model != nullptr)
    choice.cubin = *cubin;
  if (images.size() == 1) choice.ptx.push_back(choose_ptx(whole, architecture));
  for (const std::string_view unit : images.subspan(1)) try {
      choice.ptx.push_back(choose_ptx(read_image(unit), architecture));
    } catch (const emulator::Failure& why) {  // The Toolkit's own device library has none.
      if (why.code != driver::not_supported && why.code != driver::no_binary_for_gpu) throw;
      choice.left_out = why;
    }
  if (choice.ptx.empty()) throw emulator::Failure(*choice.left_out);
  const auto read = read_once(choice);
  if (read->program.architecture > architecture)
    choose_ptx({{ImageEntry::Kind::ptx, read->program.architecture}}, architecture);
  const auto module = std::make_shared<PtxModule>(read);
  try {
    module->make_variables(scheduler, device);
  } catch (const emulator::Failure&) {
    for (const std::byte* variable : module->variables) {
      if (variable != nullptr && !scheduler.arena.find(variable)->is_managed)
        scheduler.release(*scheduler.arena.find(variable));
    }
    throw;
  }
  return module;
}

std::vector<std::string> inspect_text(std::string ptx) try {
  std::vector<std::string> missing;
  Program program(std::move(ptx));
  for (std::uint32_t i = 0; i < program.functions.size(); ++i) {
    Function& function = program.functions[i];
    if (function.body.empty()) continue;
    if (function.is_kernel) program.shared_layout(i);
    const std::vector<std::string>& more = program.code_of(function).not_emulated;
    missing.insert(missing.end(), more.begin(), more.end());
    function.code.reset();
  }
  return missing;
} catch (const emulator::Failure& why) {
  refuse("{}", why.message);
}

std::vector<std::string> inspect_image(std::string_view image) try {
  std::vector<std::string> missing;
  const std::vector<ImageEntry> entries = read_image(image);
  choose_ptx(entries, INT32_MAX);
  for (const ImageEntry& entry : entries) {
    if (entry.kind == ImageEntry::Kind::cubin) {
      register_counts(entry.contents());
      continue;
    }
    for (std::string& more : inspect_text(entry.contents())) missing.push_back(std::move(more));
  }
  return missing;
} catch (const emulator::Failure& why) {
  refuse("{}", why.message);
}

}  // namespace lockstep::ptx
