// From a warp's addresses to checked places in memory, for loads, stores and atomics.
#pragma once

#include "emulator/accesses.h"
#include "instructions/lanewise.h"

namespace lockstep::ptx {

inline constexpr int address_operand = 4;  // The values come before it.

// An instruction's mode.
struct AccessForm {
  Space space;
  emulated::Order order;
  kernels::Scope scope;
  u8 bytes;
};

Space take_space(Statement& statement);
std::optional<kernels::Scope> take_scope(Statement& statement);
void take_cache_hints(Statement& statement);

DraftInstruction& emit_access(Statement& statement, Handler handler, std::vector<Operand> values,
                              const Argument& address, AccessForm form);

enum class Reach : u8 { unicast, multicast, either };

struct Use {
  using Scatter = void (*)(Group& group, const Instruction& it, Lanes lanes, std::byte* const* to);

  bool writes;
  Reach reach = Reach::unicast;
  std::size_t copy = 0;       // Of a multicast range.
  Scatter scatter = nullptr;  // Gives the values that will be stored.
};

// Where each lane's bytes are. Lanes that take one element after another, or all read one, are checked as
// one. Virtual memory is translated, so that a byte has one address however it is mapped.
class Places final : emulator::StoredValues {
 public:
  Places(Group& group, const Instruction& it, Lanes lanes, const Use& use);

  emulator::Touch touch(int lane) const {
    emulator::Touch one = common;
    one.address = at[lane];
    one.thread += lane;
    return one;
  }

  std::byte* at[warp_lanes];
  Lanes visible = 0;  // Those that are not in local memory or the parameters.
  Lanes skipped =
      0;  // After a bad access that the machine goes on from. They have a place that does no harm.
  Lanes multicast = 0;
  std::size_t copies = 1;
  emulator::Touch common;

 private:
  std::uint32_t changed_bytes(std::uint32_t thread) const override;
  void locate(Lanes run, bool is_spread);
  void check(Lanes run, bool is_spread);
  u64 translate(const emulator::Touch& whole, Lanes run);

  Group& group_;
  const Instruction& it_;
  Use use_;
  bool has_few_lanes_;
};

inline bool is_shared_by(const emulator::Block& block, const void* address) {
  return reinterpret_cast<u64>(address) - reinterpret_cast<u64>(block.shared) < block.job.task.shared_bytes;
}

// Reports an access to the target of a cp.async that has not been waited for.
void require_no_copy_in_flight(PtxBlock& block, const emulator::Touch& touch);

// Tells the group what a strong load or an atomic that changed nothing has seen. The first is for one of
// several parts, and continues their digest.
u64 add_polls(Group& group, const Instruction& it, const Places& places, const std::byte (*values)[16],
              u64 digest);
void note_polls(Group& group, const Instruction& it, const Places& places, const std::byte (*values)[16]);

}  // namespace lockstep::ptx
