// Fatbins and PTX text, sound and damaged.
#include <cuda_occupancy.h>

#include <regex>

#include "emulator/gpu_model.h"
#include "files/text_file.h"
#include "lockstep/load_driver.h"
#include "ptx/images/cubin.h"
#include "ptx/images/fatbin.h"
#include "ptx/module.h"
#include "sim/ptx/kernel_test.h"

namespace lockstep::test {
namespace {

std::string sample(const std::string& name) { return read_file("tests/sim/ptx/samples/" + name); }

std::vector<int> run_sample(const std::string& image, const char* kernel, const char* gpu = "h100") {
  const emulator::Machine machine({.devices = 1, .gpu = gpu});
  const Device device(0, Backend::ptx);
  const Buffer<int> values(device, std::vector{1, 2, 3, 4});
  launch_on(device, kernel, image.data(), {1}, {4}, values.span().data());
  return values.read();
}

std::string error_of_body(const std::string& body, ErrorCode code) {
  const std::string text = module_of(
      ".extern .func absent();\n.visible .entry k(.param .u64 out) {\n.reg .b32 r; .reg .b64 rd; .reg .pred "
      "p;\n" +
      body + "\n}");
  return error_of([&] { run_sample(text, "k"); }, code);
}

TEST(Images, AreReadHoweverTheyAreCompressed) {
  using Compression = ptx::ImageEntry::Compression;
  const std::string plain = sample("plain.fatbin");
  for (const auto& [name, compression] : {std::pair("plain.fatbin", Compression::none),
                                          {"lz4.fatbin", Compression::lz4},
                                          {"zstd.fatbin", Compression::zstd}}) {
    const std::string image = sample(name);
    const std::vector<ptx::ImageEntry> entries = ptx::read_image(image);
    EXPECT_EQ(ptx::choose_ptx(entries, 90).compression, compression) << name;
    EXPECT_STREQ(ptx::choose_ptx(entries, 90).contents().c_str(),
                 ptx::choose_ptx(ptx::read_image(plain), 90).contents().c_str());
    EXPECT_EQ(run_sample(image, "count_up"), (std::vector{2, 3, 4, 5})) << name;
  }
}

TEST(Images, TextRunsHoweverItWasSaved) {
  const std::string text = sample("everything.ptx");
  for (const std::string& saved : {text, "\xef\xbb\xbf" + std::regex_replace(text, std::regex("\n"), "\r\n")})
    EXPECT_EQ(run_sample(saved, "everything"), (std::vector{2, -3, 34, 33}));
}

TEST(Images, TheLibrarysHasPtxForTwoArchitecturesAndAllOfItIsEmulated) {
  const std::string_view image = ptx::image_at(embedded_kernels());
  const std::vector<ptx::ImageEntry> entries = ptx::read_image(image);
  EXPECT_THAT(ptx::choose_ptx(entries, 90).contents().find("cvt.rn.bf16x2.f32"),
              testing::Ne(std::string::npos));
  EXPECT_EQ(ptx::choose_ptx(entries, 80).architecture, 75);
  EXPECT_THAT(ptx::inspect_image(image), testing::IsEmpty());
}

TEST(Images, RegisterCountsAreThoseThatPtxasReported) {
  const ptx::RegisterCounts counts = ptx::register_counts(
      ptx::nearest_cubin(ptx::read_image(ptx::image_at(embedded_kernels())), 90)->contents());
  const std::string log = read_text_file(LOCKSTEP_FATBIN ".log");
  EXPECT_GE(counts.size(), 20);
  for (const auto& [kernel, registers] : counts)
    EXPECT_EQ(registers,
              std::stoi(log.substr(log.find("Used ", log.find("'" + kernel + "' for 'sm_90'")) + 5, 4)))
        << kernel;
}

TEST(Images, OccupancyIsThatOfTheToolkitsCalculator) {
  for (const char* name : {"h100", "a100"}) {
    const emulator::GpuModel& model = *emulator::GpuModel::find(name);
    cudaOccDeviceProp device;
    device.computeMajor = model.architecture / 10;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = 2048;
    device.regsPerBlock = device.regsPerMultiprocessor = 64 << 10;
    device.warpSize = 32;
    device.sharedMemPerBlock = 48 << 10;
    device.sharedMemPerMultiprocessor = model.shared_bytes;
    device.sharedMemPerBlockOptin = model.most_shared_bytes();
    device.reservedSharedMemPerBlock = 1024;
    device.numSms = model.multiprocessors;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.maxDynamicSharedSizeBytes = model.most_shared_bytes();
    const cudaOccDeviceState state;
    for (kernel.numRegs = 1; kernel.numRegs <= 255; ++kernel.numRegs) {
      for (const int threads : {1, 33, 96, 256, 320, 512, 1000}) {
        for (const std::size_t shared : {0, 100, 7000, 48 << 10, 120 << 10, 200 << 10}) {
          cudaOccResult result{};
          ASSERT_EQ(
              cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared),
              CUDA_OCC_SUCCESS);
          ASSERT_EQ(model.resident_blocks(kernel.numRegs, threads, shared),
                    result.activeBlocksPerMultiprocessor)
              << name << ' ' << kernel.numRegs << ' ' << threads << ' ' << shared;
        }
      }
    }
  }
}

TEST(BadImages, OneWithoutPtxGetsTheFlagThatAddsIt) {
  EXPECT_THAT(error_of([] { run_sample(sample("no_ptx.fatbin"), "count_up"); }, ErrorCode::unavailable),
              AllOf(HasSubstr("(it has machine code for sm_90)"),
                    HasSubstr("-gencode arch=compute_90,code=compute_90")));
  EXPECT_THAT(
      error_of([] { run_sample(sample("everything.ptx"), "everything", "a100"); }, ErrorCode::unavailable),
      AllOf(HasSubstr("(it has compute_90)"), HasSubstr("-gencode arch=compute_80,code=compute_80")));
}

TEST(BadImages, WhatIsNotEmulatedIsNamedOnlyWhenItIsReached) {
  EXPECT_THAT(ptx::inspect_image(sample("everything.ptx")), testing::ElementsAre(HasSubstr("mma.sync")));
  for (const auto& [body, what] :
       {std::pair("tex.1d.v4.s32.s32 {r, r, r, r}, [rd, {r}];",
                  "tex.1d.v4.s32.s32 is a texture instruction, which is not emulated"),
        {"suq.width.b32 r, [rd];", "suq.width.b32 is a surface instruction"},
        {"movmatrix.sync.aligned.m8n8.trans.b16 r, r;", "is a tensor-core instruction"},
        {"cp.async.bulk.commit_group;", "cp.async.bulk.commit_group is a TMA instruction"},
        {"barrier.cluster.arrive;", "barrier.cluster.arrive is a cluster instruction"},
        {"add.novel.s32 r, r, r;", "add.novel.s32"},
        {"mov.u32 r, %pm0;", "%pm0"},
        {"mov.pred p, %is_explicit_cluster;", "%is_explicit_cluster"},
        {"call absent;", "the function absent"}}) {
    EXPECT_THAT(error_of_body(body, ErrorCode::unavailable),
                AllOf(HasSubstr(what), HasSubstr("thread 0 of k, at line 7 of the PTX")));
  }
}

TEST(BadImages, DamagedTextIsNamedWithItsLine) {
  for (const auto& [body, why] : {std::pair("add.s32 r, r, q;", "\"q\" is not declared"),
                                  {"bra away;", "there is no label \"away\""},
                                  {"add.s32 p, r, r;", "needs a register"},
                                  {"add.s32 r, r r;", "expected \";\""},
                                  {"mov.u32 r, 0xfg;", "expected a number"},
                                  {"mov.u32 r, 1 / (2 - 2);", "divides by zero"},
                                  {".reg .v2 .b32 v; mov.b32 r, v.z;", "one of a vector's 2 elements"},
                                  {"ld.u32 r, rd;", "an address in brackets"},
                                  {".local .b8 x[999999];", "at most 512"},
                                  {"/* r", "a comment has no end"}}) {
    EXPECT_THAT(error_of_body(body, ErrorCode::device),
                AllOf(HasSubstr("line 7 of the PTX"), HasSubstr(why)));
  }
}

TEST(BadImages, AKernelThatGoesAstrayIsStopped) {
  for (const auto& [body, why] :
       {std::pair("ld.local.u32 r, [64];", "of 0 bytes of local memory"),
        {"ld.param.u32 r, [out+8];", "byte 8 of 8 bytes of the kernel's parameters"},
        {".shared .u32 s; st.shared.u32 [s+4], 1;", "byte 4 of 4 bytes of shared memory"},
        {"ld.u32 r, [rd];", "outside all device"},
        {"ld.param.u64 rd, [out]; ld.u32 r, [rd+2];", "misaligned"},
        {"ld.param.u64 rd, [out]; st.u32 [rd], 1;", "race on"},
        {"trap;", "a trap"},
        {"brkpt;", "a breakpoint"},
        {"ld.param.u64 rd, [out]; red.add.v2.f32 [rd+4], {r, r};", "misaligned"},
        {"alloca.u64 rd, 8; st.local.u32 [rd+8], 1;", "byte 8 of 8 bytes of local memory from alloca"},
        {"alloca.u64 rd, 600000;", "stack overflow"},
        {"stackrestore.u64 rd;", "not in the stack"},
        {"ld.param.u64 rd, [out]; mbarrier.arrive.b64 _, [rd];", "not in shared memory"},
        {"call rd;", "where there is no function"},
        {"bar.sync 16;", "barrier 16"},
        {"bar.sync 1, 64;", "waits for others at a barrier"},
        {"bar.warp.sync 7;", "not in its own member mask"}}) {
    EXPECT_THAT(error_of_body(body, ErrorCode::device), HasSubstr(why));
  }
}

TEST(BadImages, AMisusedMbarrierOrCopyIsStopped) {
  const std::string first_thread =
      ".shared .align 16 .b64 s[2]; mov.u32 r, %tid.x; setp.ne.u32 p, r, 0; @p ret; ld.param.u64 rd, [out]; "
      "mbarrier.init.shared.b64 [s], 2; ";
  for (const auto& [body, why] :
       {std::pair("mbarrier.init.shared.b64 [s+8], r;", "an mbarrier for 0 arrivals"),
        {"mbarrier.inval.shared.b64 [s]; mbarrier.arrive.shared.b64 _, [s];", "not initialised"},
        {"mbarrier.arrive.shared.b64 _, [s], 3;", "a count of 3 is too much for an mbarrier that awaits 2"},
        {"mbarrier.arrive.noComplete.shared.b64 _, [s], 2;", "completes its mbarrier's phase"},
        {"cp.async.ca.shared.global [s+8], [rd], 4, 8;", "a cp.async of 4 bytes has a source of 8"},
        {"cp.async.ca.shared.global [s+8], [rd+16], 4;", "out of bounds"},
        {"cp.async.ca.shared.global [s+8], [rd], 4; ld.shared.u8 r, [s+11];", "has not waited for it"}}) {
    EXPECT_THAT(error_of_body(first_thread + body, ErrorCode::device), HasSubstr(why));
  }
}

TEST(BadImages, NoDamageToOneByteIsACrash) {
  for (const char* name : {"everything.ptx", "lz4.fatbin", "zstd.fatbin"}) {
    const std::string sound = sample(name);
    int refused = 0;
    for (std::size_t at = 0; at < sound.size(); ++at) {
      std::string flipped = sound;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 7);
      for (const std::string& damaged : {flipped, sound.substr(0, at)}) {
        try {
          ptx::inspect_image(damaged);
        } catch (const Error&) {
          ++refused;
        }
      }
    }
    EXPECT_GT(refused, sound.size()) << name;
  }
}

}  // namespace
}  // namespace lockstep::test
