#include "sim/emulator/emulated_gpus.h"

namespace lockstep::test {
namespace {

TEST(EmulatedMemory, StartsPoisoned) {
  const EmulatedGpus gpus(1, false);
  EXPECT_EQ(Buffer<std::uint32_t>(gpus.device, 2).read(), Words32(2, 0xcdcdcdcd));
}

TEST(EmulatedMemory, MustBeWrittenBeforeAKernelReadsIt) {
  const EmulatedGpus gpus;
  const Buffer<std::uint32_t> fresh(gpus.device, 1), target(gpus.device, 1);
  gpus.launch({Probe::Action::copy, address_of(target), address_of(fresh)});
  EXPECT_THAT(gpus.failure(), AllOf(HasSubstr("never written"), HasSubstr("probe.cu:")));
}

TEST(EmulatedMemory, AnAccessPastTheEndNamesTheByteAndTheLine) {
  const EmulatedGpus gpus;
  const auto source = gpus.holding({1, 2, 3}), target = gpus.holding({0, 0, 0, 0});
  gpus.launch({Probe::Action::copy, address_of(target), address_of(source)}, {1, 4});
  EXPECT_THAT(gpus.failure(),
              AllOf(HasSubstr("out of bounds: a 4-byte read at byte 12 of a 12-byte allocation on GPU 0"),
                    HasSubstr("thread 3"), HasSubstr("probe.cu:")));
  EXPECT_THAT(error_of([&] { gpus.holding({1}); }, ErrorCode::device), HasSubstr("out of bounds"))
      << "as on a GPU, the failure sticks";
}

TEST(EmulatedMemory, APlainStoreIsCheckedToo) {
  const EmulatedGpus gpus;
  {
    const auto target = gpus.holding({0});
    gpus.launch({Probe::Action::plain_store, address_of(target) - 1});
  }
  // Where plain accesses can't be seen, as under AddressSanitizer, the guard shows it.
  EXPECT_THAT(gpus.machine.failure(),
              testing::AnyOf(HasSubstr("write at byte -4"), HasSubstr("wrote next to")));
}

TEST(EmulatedMemory, GuardsShowWhatTheHostOverwrote) {
  const EmulatedGpus gpus;
  address_of(gpus.holding({0}))[1] = 0;
  EXPECT_THAT(gpus.machine.failure(), HasSubstr("wrote next to byte 0 of a 4-byte allocation"));
}

TEST(EmulatedMemory, AMisalignedAccessFails) {
  const EmulatedGpus gpus;
  const auto target = gpus.holding({0, 0});
  gpus.launch(
      {Probe::Action::raise, reinterpret_cast<std::uint32_t*>(&std::as_writable_bytes(target.span())[2])});
  EXPECT_THAT(gpus.failure(), HasSubstr("misaligned: a 4-byte write at byte 2"));
}

TEST(EmulatedMemory, FreedAndPageableMemoryAreOutOfReach) {
  std::uint32_t pageable = 0;
  for (const bool freed : {true, false}) {
    const EmulatedGpus gpus;
    std::uint32_t* const target = freed ? address_of(gpus.holding({0})) : &pageable;
    gpus.launch({Probe::Action::raise, target});
    EXPECT_THAT(gpus.failure(),
                HasSubstr(freed ? "which has been freed" : "outside all device and pinned memory"));
  }
  EXPECT_EQ(pageable, 0);
}

TEST(EmulatedMemory, AnotherGpusNeedsPeerAccess) {
  for (const bool enabled : {true, false}) {
    const EmulatedGpus gpus;
    const Buffer<std::uint32_t> flag(gpus.other, Words32{0});
    const Gpu::Current current(*gpus.device.gpu());
    if (enabled) gpus.device.gpu()->enable_access_to(*gpus.other.gpu());
    gpus.launch({Probe::Action::raise, address_of(flag)});
    if (enabled) {
      gpus.stream.synchronize();
      EXPECT_EQ(flag.read(), Words32{1});
    } else {
      EXPECT_THAT(gpus.failure(), AllOf(HasSubstr("peer access is not enabled"), HasSubstr("on GPU 1")));
    }
  }
}

TEST(EmulatedMemory, OnlyLinkedGpusCanBePeers) {
  const emulator::Machine machine({.devices = 3, .can_access_peer = [](int a, int b) { return a + b == 1; }});
  const Device first(0, Backend::emu), second(1, Backend::emu), third(2, Backend::emu);
  EXPECT_TRUE(first.can_reach(second));
  EXPECT_FALSE(first.can_reach(third));
  const Gpu::Current current(*first.gpu());
  EXPECT_THAT(error_of([&] { first.gpu()->enable_access_to(*third.gpu()); }, ErrorCode::device),
              HasSubstr("GPU 0 has no link to GPU 2"));
}

TEST(EmulatedMemory, CopiesMustFit) {
  const EmulatedGpus gpus;
  const auto small = gpus.holding({0}), large = gpus.holding({0, 0});
  EXPECT_THAT(error_of([&] { gpus.device.copy(address_of(small), address_of(large), 8); }, ErrorCode::device),
              HasSubstr("8 bytes do not fit"));
  error_of([&] { return Memory(gpus.device, std::size_t{1} << 50); }, ErrorCode::out_of_memory);
}

TEST(EmulatedMemory, ABlockSharesMemoryAcrossABarrier) {
  const EmulatedGpus gpus;
  const auto values = gpus.holding({1, 2, 3, 4, 5});
  gpus.launch({Probe::Action::reverse, address_of(values)}, {1, 5, 20});
  EXPECT_EQ(values.read(gpus.stream), (Words32{5, 4, 3, 2, 1}));
}

}  // namespace
}  // namespace lockstep::test
