// Where cudaDeviceProp holds each of a device's attributes. The rest of it is 0.
#pragma once

#include <cstddef>

namespace lockstep::cudart {

struct Property {
  int attribute;
  int offset_in_12;
  int offset_in_13;  // 0: it was removed.
  bool is_wide = false;
};

inline constexpr std::size_t properties_bytes_in_12 = 1032;
inline constexpr std::size_t properties_bytes_in_13 = 1008;
inline constexpr std::size_t properties_bytes_in_11 = 728;  // For version 12's function without "_v2".
inline constexpr int name_bytes = 256;                      // It comes first, and the UUID follows.
inline constexpr int total_memory_offset = 288;

inline constexpr Property properties[] = {
    {1, 320, 320},          // maxThreadsPerBlock
    {2, 324, 324},          // maxThreadsDim[0]
    {3, 328, 328},          // maxThreadsDim[1]
    {4, 332, 332},          // maxThreadsDim[2]
    {5, 336, 336},          // maxGridSize[0]
    {6, 340, 340},          // maxGridSize[1]
    {7, 344, 344},          // maxGridSize[2]
    {8, 296, 296, true},    // sharedMemPerBlock
    {9, 352, 352, true},    // totalConstMem
    {10, 308, 308},         // warpSize
    {11, 312, 312, true},   // memPitch
    {12, 304, 304},         // regsPerBlock
    {13, 348, 0},           // clockRate
    {14, 368, 368, true},   // textureAlignment
    {15, 384, 0},           // deviceOverlap
    {16, 388, 384},         // multiProcessorCount
    {19, 400, 392},         // canMapHostMemory
    {31, 576, 560},         // concurrentKernels
    {33, 584, 568},         // pciBusID
    {36, 608, 0},           // memoryClockRate
    {37, 612, 592},         // memoryBusWidth
    {38, 616, 596},         // l2CacheSize
    {39, 624, 604},         // maxThreadsPerMultiProcessor
    {40, 600, 584},         // asyncEngineCount
    {41, 604, 588},         // unifiedAddressing
    {50, 592, 576},         // pciDomainID
    {75, 360, 360},         // major
    {76, 364, 364},         // minor
    {78, 628, 608},         // streamPrioritiesSupported
    {81, 640, 624, true},   // sharedMemPerMultiprocessor
    {82, 648, 632},         // regsPerMultiprocessor
    {83, 652, 636},         // managedMemory
    {89, 676, 656},         // concurrentManagedAccess
    {91, 684, 664},         // canUseHostPointerForRegisteredMem
    {95, 688, 668},         // cooperativeLaunch
    {97, 696, 672, true},   // sharedMemPerBlockOptin
    {99, 728, 704},         // hostRegisterSupported
    {106, 712, 688},        // maxBlocksPerMultiProcessor
    {111, 720, 696, true},  // reservedSharedMemPerBlock
    {115, 744, 720},        // memoryPoolsSupported
    {125, 768, 744},        // ipcEventSupported
};

}  // namespace lockstep::cudart
