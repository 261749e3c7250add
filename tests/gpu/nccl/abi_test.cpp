// Our own declarations of NCCL's and the CUDA runtime's interfaces, against the installed headers and
// libraries.
#include <dlfcn.h>
#include <link.h>

#include <map>
#include <sstream>

#include "cudart/abi.h"
#include "cudart/properties.h"
#include "gpu/nccl/clique.h"
#include "gpu/nccl/signatures.h"
#include "nccl/abi.h"
#include "support/command.h"

namespace lockstep::test {
namespace {

std::vector<std::string> exports_of(const char* library) {
  const Outcome listing = run_program({LOCKSTEP_NM, "-D", "--defined-only", library});
  EXPECT_EQ(listing.status, 0) << listing;
  std::vector<std::string> names;
  std::istringstream lines(listing.out);
  for (std::string address, kind, name; lines >> address >> kind >> name;) {
    if (kind == "T" || kind == "W") names.push_back(name.substr(0, name.find('@')));
  }
  return names;
}

void* our_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW);
  const link_map* loaded = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &loaded);
  EXPECT_THAT(loaded->l_name, testing::ContainsRegex("/lockstep/(emulate|nccl)/"))
      << name << " is not Lockstep's";
  return library;
}

template <class A, class B>
bool same_number(A ours, B theirs) {
  return static_cast<long>(ours) == static_cast<long>(theirs);
}

TEST(NcclAbi, ExportsAllThatTheRealLibraryDoes) {
  if (NCCL_VERSION_CODE / 100 > nccl::version_code / 100)
    GTEST_SKIP() << "the installed NCCL is later than 2.28";
  void* library = our_library("libnccl.so.2");
  const std::vector<std::string> names = exports_of(LOCKSTEP_REAL_NCCL);
  EXPECT_GT(names.size(), 80);
  for (const std::string& name : names) EXPECT_NE(dlsym(library, name.c_str()), nullptr) << name;
  EXPECT_EQ(dlsym(library, "pncclAllReduce"), dlsym(library, "ncclAllReduce"));
}

TEST(NcclAbi, HasTheSignaturesOfTheHeader) {
  using namespace nccl;
  const Signatures all[] = {LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_SIGNATURES)};
  for (const Signatures& it : all) EXPECT_EQ(it.ours, it.theirs) << it.name;
}

TEST(NcclAbi, HasTheConstantsAndLayoutsOfTheHeader) {
  using namespace nccl;
  static_assert(Result{} == Result::success && ncclSuccess == 0);
  const std::pair<Result, ncclResult_t> results[] = {
      {Result::cuda_error, ncclUnhandledCudaError}, {Result::system_error, ncclSystemError},
      {Result::internal_error, ncclInternalError},  {Result::invalid_argument, ncclInvalidArgument},
      {Result::invalid_usage, ncclInvalidUsage},    {Result::remote_error, ncclRemoteError},
      {Result::in_progress, ncclInProgress}};
  for (const auto& [ours, theirs] : results) EXPECT_TRUE(same_number(ours, theirs)) << theirs;
  EXPECT_TRUE(same_number(DataType::count, ncclNumTypes));  // calls_test.cpp runs each type and operator.
  EXPECT_TRUE(same_number(Reducer::count, ncclNumOps));
  EXPECT_TRUE(same_number(Residence::device, ncclScalarDevice) &&
              same_number(Residence::host, ncclScalarHostImmediate));
  static_assert(unset == NCCL_CONFIG_UNDEF_INT && no_color == NCCL_SPLIT_NOCOLOR &&
                shrink_abort == NCCL_SHRINK_ABORT && window_symmetric == NCCL_WIN_COLL_SYMMETRIC);
  static_assert(offsetof(Config, magic) == offsetof(ncclConfig_t, magic) &&
                offsetof(Config, blocking) == offsetof(ncclConfig_t, blocking) &&
                offsetof(Config, most_blocks) == offsetof(ncclConfig_t, maxCTAs));
  static_assert(sizeof(Simulation) == sizeof(ncclSimInfo_t) &&
                offsetof(Simulation, time_us) == offsetof(ncclSimInfo_t, estimatedTime));
  const ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  const ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
  EXPECT_EQ(config.magic, Config::wanted_magic);
  EXPECT_EQ(simulation.magic, Simulation::wanted_magic);
  int version = 0;
  must(ncclGetVersion(&version));
  EXPECT_EQ(version, NCCL_VERSION(2, 28, 9));
}

TEST(NcclAbi, WhatIsMissingSaysSo) {
  const auto create =
      reinterpret_cast<ncclResult_t (*)(ncclComm_t, void*, void*)>(dlsym(RTLD_DEFAULT, "ncclDevCommCreate"));
  expect_failure(create(nullptr, nullptr, nullptr), ncclInvalidUsage,
                 "ncclDevCommCreate: Lockstep does not implement");
}

TEST(RuntimeAbi, BothVersionsExportAllThatTheRealLibraryDoes) {
  if (CUDART_VERSION > 13000) GTEST_SKIP() << "the installed CUDA is later than 13.0";
  const std::vector<std::string> names = exports_of(LOCKSTEP_REAL_CUDART);
  EXPECT_GT(names.size(), 300);
  for (const int major : {12, 13}) {
    const std::string file = "libcudart.so." + std::to_string(major);
    void* library = our_library(file);
    for (const std::string& name : names)
      EXPECT_NE(dlvsym(library, name.c_str(), file.c_str()), nullptr) << name << "@" << file;
    int version = 0;
    must(reinterpret_cast<int (*)(int*)>(dlsym(library, "cudaRuntimeGetVersion"))(&version));
    EXPECT_EQ(version / 1000, major);
  }
}

TEST(RuntimeAbi, HasTheSignaturesOfTheHeader) {
  for (const Signatures& it : runtime_signatures()) EXPECT_EQ(it.ours, it.theirs) << it.name;
}

TEST(RuntimeAbi, HasTheConstantsAndLayoutsOfTheHeader) {
#define LOCKSTEP_COMPARE_ERROR(name, value, meaning) \
  static_assert(cudaError##name == (value));         \
  EXPECT_STREQ(cudaGetErrorName(cudaError##name), "cudaError" #name);
  LOCKSTEP_CUDART_ERRORS(LOCKSTEP_COMPARE_ERROR)
#define LOCKSTEP_COMPARE_CONSTANT(name, cuda_name, value) static_assert((cuda_name) == (value));
  LOCKSTEP_CUDART_CONSTANTS(LOCKSTEP_COMPARE_CONSTANT)
  static_assert(offsetof(cudart::PointerAttributes, host_pointer) ==
                offsetof(cudaPointerAttributes, hostPointer));
  static_assert(sizeof(cudaDeviceProp) ==
                (CUDART_VERSION < 13000 ? cudart::properties_bytes_in_12 : cudart::properties_bytes_in_13));
  static_assert(offsetof(cudaDeviceProp, uuid) == cudart::name_bytes &&
                offsetof(cudaDeviceProp, totalGlobalMem) == cudart::total_memory_offset);
}

TEST(RuntimeAbi, EachAttributeIsInItsField) {
#define FIELD(attribute, field)                                                     \
  {                                                                                 \
    cudaDevAttr##attribute, {                                                       \
      offsetof(cudaDeviceProp, field), sizeof(std::declval<cudaDeviceProp>().field) \
    }                                                                               \
  }
  const std::map<int, std::pair<std::size_t, std::size_t>> fields = {
    FIELD(MaxThreadsPerBlock, maxThreadsPerBlock),
    FIELD(MaxBlockDimX, maxThreadsDim[0]),
    FIELD(MaxBlockDimY, maxThreadsDim[1]),
    FIELD(MaxBlockDimZ, maxThreadsDim[2]),
    FIELD(MaxGridDimX, maxGridSize[0]),
    FIELD(MaxGridDimY, maxGridSize[1]),
    FIELD(MaxGridDimZ, maxGridSize[2]),
    FIELD(MaxSharedMemoryPerBlock, sharedMemPerBlock),
    FIELD(TotalConstantMemory, totalConstMem),
    FIELD(WarpSize, warpSize),
    FIELD(MaxPitch, memPitch),
    FIELD(MaxRegistersPerBlock, regsPerBlock),
    FIELD(TextureAlignment, textureAlignment),
    FIELD(MultiProcessorCount, multiProcessorCount),
    FIELD(CanMapHostMemory, canMapHostMemory),
    FIELD(ConcurrentKernels, concurrentKernels),
    FIELD(PciBusId, pciBusID),
    FIELD(GlobalMemoryBusWidth, memoryBusWidth),
    FIELD(L2CacheSize, l2CacheSize),
    FIELD(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor),
    FIELD(AsyncEngineCount, asyncEngineCount),
    FIELD(UnifiedAddressing, unifiedAddressing),
    FIELD(PciDomainId, pciDomainID),
    FIELD(ComputeCapabilityMajor, major),
    FIELD(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor),
    FIELD(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock),
    FIELD(ComputeCapabilityMinor, minor),
    FIELD(StreamPrioritiesSupported, streamPrioritiesSupported),
    FIELD(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor),
    FIELD(MaxRegistersPerMultiprocessor, regsPerMultiprocessor),
    FIELD(ManagedMemory, managedMemory),
    FIELD(ConcurrentManagedAccess, concurrentManagedAccess),
    FIELD(CanUseHostPointerForRegisteredMem, canUseHostPointerForRegisteredMem),
    FIELD(CooperativeLaunch, cooperativeLaunch),
    FIELD(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin),
    FIELD(HostRegisterSupported, hostRegisterSupported),
    FIELD(MemoryPoolsSupported, memoryPoolsSupported),
    FIELD(IpcEventSupport, ipcEventSupported),
#if CUDART_VERSION < 13000
    FIELD(ClockRate, clockRate),
    FIELD(GpuOverlap, deviceOverlap),
    FIELD(MemoryClockRate, memoryClockRate),
#endif
  };
#undef FIELD
  std::map<int, std::pair<std::size_t, std::size_t>> ours;
  for (const cudart::Property& property : cudart::properties) {
    const int offset = CUDART_VERSION < 13000 ? property.offset_in_12 : property.offset_in_13;
    if (offset != 0) ours[property.attribute] = {offset, property.is_wide ? 8 : 4};
  }
  EXPECT_EQ(ours, fields);
}

}  // namespace
}  // namespace lockstep::test
