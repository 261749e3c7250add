// The functions that a GPU's own system supplies: printf, assert, malloc and free.
#include <cstdio>

#include "instructions/memory_access.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

// One thread's call.
class SystemCall {
 public:
  SystemCall(Group& its_group, const Instruction& it, int its_lane)
      : group(its_group), lane(its_lane), site_(it.location), slots_(group.code().calls[it.mode]) {}

  template <class T = u64>
  T argument(std::size_t index) const {
    if (index >= slots_.arguments.size()) fail("too few arguments");
    return read<T>(local_window + group.frame_begin() + slots_.arguments[index].offset);
  }

  void give(u64 result) const {
    if (!slots_.results.empty())
      std::memcpy(group.warp.local(group.frame_begin() + slots_.results[0].offset, lane), &result,
                  sizeof result);
  }

  template <class T>
  T read(u64 address) const {
    std::array<std::byte, sizeof(T)> bytes;
    for (std::byte& byte : bytes) byte = byte_at(address++);
    return std::bit_cast<T>(bytes);
  }

  std::string text_at(u64 address) const {
    std::string text;
    while (const char letter = read<char>(address++)) text += letter;
    return text;
  }

  emulator::Party party() const { return group.block->party(group.thread_of(lane), site_); }
  [[noreturn]] void fail(const std::string& why) const {
    emulator::reject(driver::illegal_address, "{}\n  by {}", why, party().describe());
  }

  Group& group;
  const int lane;

 private:
  std::byte byte_at(u64 address) const {
    const auto offset = static_cast<u32>(address);
    const std::vector<std::byte>& parameters = group.block->job.task.data;
    if (window_of(address) == local_window && offset < group.frame_end())
      return *group.warp.local(offset, lane);
    const std::vector<DynamicStack>& stacks = group.warp.dynamic_stacks;
    if (const u64 place = address - local_window - DynamicStack::first_offset;
        !stacks.empty() && place < stacks[lane].bytes.size())
      return stacks[lane].bytes[place];
    if (window_of(address) == parameter_window && offset < parameters.size()) return parameters[offset];
    const auto* place = reinterpret_cast<const std::byte*>(address);
    if (!group.scheduler().arena.for_each_part(place, 1, [](const auto&...) {}))
      fail("printf or assert was given text outside all device and pinned memory");
    return *place;
  }

  const Location* site_;
  const CallSite& slots_;
};

// The arguments lie one after another, each aligned to its size. The host's library formats each.
class Formatter {
 public:
  explicit Formatter(const SystemCall& call) : call_(call), next_(call.argument(1)) {}

  void format(std::string_view rest) {
    for (std::size_t begin = 0; (begin = rest.find('%')) != std::string_view::npos;) {
      text += rest.substr(0, begin);
      const std::size_t last =
          std::min(rest.find_first_not_of("-+ #0123456789.*hlzjt", begin + 1), rest.size() - 1);
      convert(rest.substr(begin, last + 1 - begin));
      rest.remove_prefix(last + 1);
    }
    text += rest;
  }

  std::string text;
  int arguments = 0;

 private:
  template <class T>
  T take() {
    ++arguments;
    next_ = aligned_up(next_, sizeof(T)) + sizeof(T);
    return call_.read<T>(next_ - sizeof(T));
  }

  template <class T>
  void append(const std::string& specification, T value) {
    char* piece = nullptr;
    const int size = asprintf(&piece, specification.c_str(), value);
    if (size < 0) return;
    text.append(piece, size);
    std::free(piece);
  }

  void convert(std::string_view given) {
    const char type = given.back();
    if (given == "%%" || std::string_view("cdiouxXpeEfFgGaAs").find(type) == std::string_view::npos) {
      text += given == "%%" ? "%" : given;
      return;
    }
    std::string specification;
    for (const char letter : given)
      specification += letter == '*' ? std::to_string(take<s32>()) : std::string{letter};
    if (type == 's') {
      const u64 address = take<u64>();
      return append(specification, address == 0 ? "(null)" : call_.text_at(address).c_str());
    }
    if (std::string_view("eEfFgGaA").find(type) != std::string_view::npos)
      return append(specification, take<double>());
    type == 'p' || given.find_first_of("lzjt") != std::string_view::npos ? append(specification, take<u64>())
                                                                         : append(specification, take<u32>());
  }

  const SystemCall& call_;
  u64 next_;
};

void print(const SystemCall& call) {
  if (call.argument(0) == 0) return call.give(-1);
  Formatter formatter(call);
  formatter.format(call.text_at(call.argument(0)));
  std::fwrite(formatter.text.data(), 1, formatter.text.size(), stdout);
  call.give(formatter.arguments);
}

void fail_assertion(const SystemCall& call) {
  constexpr int assertion_failed = 710;
  const emulator::Party who = call.party();
  throw emulator::Failure{
      assertion_failed,
      fmt::format("{}:{}: {}: Assertion `{}` failed.\n  by {}", call.text_at(call.argument(1)),
                  call.argument<u32>(2), call.text_at(call.argument(3)), call.text_at(call.argument(0)),
                  who.describe()),
      emulator::FindingKind::assertion,
      {who}};
}

std::size_t heap_share(std::size_t bytes) { return aligned_up(bytes, 16); }

void allocate(const SystemCall& call) {
  emulator::Scheduler& scheduler = call.group.scheduler();
  const int number = call.group.block->knowledge.device;
  emulator::DeviceState& device = scheduler.device(number);
  const u64 bytes = call.argument(0);
  if (bytes == 0 || bytes > device.heap_limit || device.heap_bytes + bytes > device.heap_limit)
    return call.give(0);
  std::byte* const memory = scheduler.allocate(bytes, emulator::Allocation::Kind::device, number);
  scheduler.arena.edit(memory).is_on_heap = true;
  device.heap_bytes += heap_share(bytes);
  call.give(reinterpret_cast<std::uintptr_t>(memory));
}

void give_back(const SystemCall& call) {
  emulator::Scheduler& scheduler = call.group.scheduler();
  const auto* memory = reinterpret_cast<const std::byte*>(call.argument(0));
  if (memory == nullptr) return;
  const emulator::Allocation* allocation = scheduler.arena.find(memory);
  if (allocation == nullptr || allocation->begin != memory || !allocation->is_on_heap)
    call.fail("a kernel freed what no kernel has from malloc, or freed it twice");
  scheduler.device(allocation->device).heap_bytes -= heap_share(allocation->size);
  scheduler.release(*allocation);
}

}  // namespace

bool run_system_call(Group& group, const Instruction& it, Lanes lanes, std::string_view name) {
  void (*const function)(const SystemCall&) = name == "vprintf"        ? print
                                              : name == "__assertfail" ? fail_assertion
                                              : name == "malloc"       ? allocate
                                              : name == "free"         ? give_back
                                                                       : nullptr;
  if (function == nullptr) return false;
  for_each_lane(lanes, [&](int lane) { function({group, it, lane}); });
  return true;
}

}  // namespace lockstep::ptx
