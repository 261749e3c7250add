// The fatbin is one module, so nvcc reads all kernels at once. The emulator compiles them a file at a time.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "kernels/exchange.cu"
#include "kernels/execute.cu"
#include "kernels/group.cu"
#include "kernels/halo.cu"
#include "kernels/symmetric.cu"
#include "kernels/two_shot.cu"
#include "kernels/utility.cu"
// NOLINTEND(bugprone-suspicious-include)
