// The driver table is written without cuda.h, so it is held against that header and the Toolkit's libcuda.
#include "lockstep/load_driver.h"
#include "support/command.h"
#include "support/errors.h"

#ifdef LOCKSTEP_CUDA_STUB
// NOLINTNEXTLINE(bugprone-reserved-identifier): makes cuda.h declare every version under its real name.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include "libcuda/functions.h"
#endif

namespace lockstep::test {
namespace {

TEST(DriverLibrary, OneThatIsTooOldGetsBothVersionsNamed) {
  const std::string path = built_program("../lib/old_driver/libcuda.so.1");
  EXPECT_EQ(
      error_of([&] { open_driver_library(path, 12080); }, ErrorCode::unavailable),
      "the NVIDIA driver is too old: the kernels were built with CUDA 12.8, and the driver supports up to "
      "CUDA 11.4");
  EXPECT_THAT(error_of([&] { open_driver_library(path, 11080); }, ErrorCode::unavailable),
              HasSubstr("cuInit"));
}

TEST(DriverLibrary, OneThatIsTooOldDoesNotMakeTheHostTheDefault) {
  const std::string folder = "LD_LIBRARY_PATH=" + built_program("../lib/old_driver");
  const Outcome outcome = run_lockstep({"bench", "-e", "8"}, {folder, "LOCKSTEP_BACKEND="});
  EXPECT_EQ(outcome.status, 3) << outcome;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr(has_gpu_code() ? "supports up to CUDA 11.4" : "no GPU code"),
                                 HasSubstr("LOCKSTEP_BACKEND=host")));
  EXPECT_EQ(run_lockstep({"bench", "-e", "8"}, {folder, "LOCKSTEP_BACKEND=host"}).status, 0);
}

TEST(DriverLibrary, OneThatIsMissingIsNamed) {
  EXPECT_THAT(error_of([] { open_driver_library("/absent/libcuda.so.1", 12000); }, ErrorCode::unavailable),
              AllOf(HasSubstr("no NVIDIA driver"), HasSubstr("/absent/libcuda.so.1")));
}

#ifdef LOCKSTEP_CUDA_STUB

// What matters of a type to the calling convention, and to whoever writes through it.
template <class T>
std::string layout_of_type() {
  using Target = std::remove_pointer_t<T>;
  if constexpr (!std::is_pointer_v<T>) {
    const char* const scalar = std::is_floating_point_v<T> ? "float" : "int";
    return (std::is_class_v<T> ? "struct" : scalar) + std::to_string(8 * sizeof(T));
  } else if constexpr (std::is_arithmetic_v<Target> || std::is_enum_v<Target>) {
    return layout_of_type<Target>() + "*";
  } else {
    return std::is_pointer_v<Target> ? "pointer*" : "pointer";
  }
}

template <class Result, class... Parameters>
std::vector<std::string> layout_of_function(Result (* /*function*/)(Parameters...)) {
  return {layout_of_type<Result>(), layout_of_type<Parameters>()...};
}

TEST(DriverTable, HasTheConstantsOfCudaH) {
#define LOCKSTEP_EXPECT_CONSTANT(name, cuda_name, value) EXPECT_EQ(driver::name, static_cast<int>(cuda_name));
  LOCKSTEP_DRIVER_CONSTANTS(LOCKSTEP_EXPECT_CONSTANT)
#undef LOCKSTEP_EXPECT_CONSTANT
  EXPECT_EQ(driver::legacy_stream, reinterpret_cast<std::uintptr_t>(CU_STREAM_LEGACY));
  EXPECT_EQ(driver::per_thread_stream, reinterpret_cast<std::uintptr_t>(CU_STREAM_PER_THREAD));
}

TEST(DriverTable, HasTheSignaturesOfCudaH) {
  const driver::Table table{};
#define LOCKSTEP_EXPECT_SIGNATURE(name, symbol, ...)                                                       \
  EXPECT_EQ(layout_of_function(table.name), layout_of_function(static_cast<decltype(&(symbol))>(nullptr))) \
      << #symbol;
  LOCKSTEP_DRIVER_FUNCTIONS(LOCKSTEP_EXPECT_SIGNATURE)
#undef LOCKSTEP_EXPECT_SIGNATURE
}

TEST(DriverTable, TheEmulatedLibcudaHasTheSignaturesOfCudaH) {
#if CUDA_VERSION < 13000
  GTEST_SKIP() << "cuda.h declares some of them only from CUDA 13 on";
#else
  using driver::Address, driver::Context, driver::Event, driver::Function, driver::IpcHandle, driver::Module,
      driver::Stream, driver::Uuid, driver::Wide;
#define LOCKSTEP_EXPECT_SIGNATURE(symbol, ...)                              \
  EXPECT_EQ(layout_of_function(static_cast<int (*)(__VA_ARGS__)>(nullptr)), \
            layout_of_function(static_cast<decltype(&(symbol))>(nullptr)))  \
      << #symbol;
  LOCKSTEP_LIBCUDA_FUNCTIONS(LOCKSTEP_EXPECT_SIGNATURE)
#undef LOCKSTEP_EXPECT_SIGNATURE
#endif
}

TEST(DriverTable, IsFilledFromTheToolkitsLibcuda) {
  if (std::string_view(LOCKSTEP_CUDA_STUB).empty()) GTEST_SKIP() << "this Toolkit has no stub of libcuda";
  why_unavailable(Backend::cuda);  // Loads any real driver first: the stub goes by the same name.
  const driver::Table table = open_driver_library(LOCKSTEP_CUDA_STUB, 12000);
  EXPECT_EQ(table.init(0), CUDA_ERROR_STUB_LIBRARY);
}

#else

TEST(DriverTable, MatchesCudaH) { GTEST_SKIP() << "this build was made without the CUDA Toolkit"; }

#endif

}  // namespace
}  // namespace lockstep::test
