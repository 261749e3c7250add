// What nvcc made of the kernels, and how wide their accesses are when they run.
#include <filesystem>
#include <map>
#include <set>

#include "files/text_file.h"
#include "lockstep/emulator.h"
#include "support/errors.h"
#include "support/ranks.h"
#include "vocabulary/text.h"

namespace lockstep::test {
namespace {

class GpuCode : public testing::Test {
 protected:
  void SetUp() override {
    if (fatbin_.empty()) GTEST_SKIP() << "this build was made without the CUDA Toolkit";
  }

  std::vector<std::string> modules() const {
    std::vector<std::string> all;
    for (const auto& file : std::filesystem::directory_iterator(fatbin_ + ".parts")) {
      if (file.path().extension() == ".ptx") all.push_back(read_text_file(file.path()));
    }
    EXPECT_FALSE(all.empty());
    return all;
  }

  // The PTX of the function that has this place in `ptx`.
  static std::string function_at(const std::string& ptx, std::size_t at) {
    std::size_t end = at;
    do {
      end = ptx.find("\n.", end + 1);
    } while (end != std::string::npos && ptx.compare(end, 6, "\n.func") != 0 &&
             ptx.compare(end, 9, "\n.visible") != 0);
    return ptx.substr(at, end - at);
  }

  static std::string name_at(const std::string& ptx, std::size_t at) {
    const std::size_t begin = ptx.find("_ZN", at);
    return ptx.substr(begin, ptx.find_first_of("(, \n", begin) - begin);
  }

  // The PTX of each kernel whose name has this beginning, for each architecture. It includes all that the
  // kernel calls.
  std::vector<std::string> kernels_named(const std::string& beginning) const {
    std::vector<std::string> bodies;
    for (const std::string& ptx : modules()) {
      std::map<std::string, std::string> functions;
      for (std::size_t at = ptx.find("\n.func"); at != std::string::npos; at = ptx.find("\n.func", at + 1))
        functions[name_at(ptx, at)] = function_at(ptx, at + 1);
      const std::string head = ".entry " + beginning;
      for (std::size_t at = ptx.find(head); at != std::string::npos; at = ptx.find(head, at + 1)) {
        std::string& body = bodies.emplace_back(function_at(ptx, at));
        std::set<std::string> called;
        for (std::size_t call = body.find("call.uni"); call != std::string::npos;
             call = body.find("call.uni", call + 1)) {
          const std::string name = name_at(body, call);
          if (called.insert(name).second) body += functions.at(name);
        }
      }
    }
    EXPECT_GE(bodies.size(), 10) << beginning;
    return bodies;
  }

  static void expect_in(const std::string& kernel, const char* instruction, bool wanted = true) {
    EXPECT_EQ(kernel.find(instruction) != std::string::npos, wanted)
        << instruction << " in " << kernel.substr(0, kernel.find('('));
  }

  std::string fatbin_ = LOCKSTEP_FATBIN;
};

TEST_F(GpuCode, BulkPathsUse128BitAccesses) {
  for (const char* family : {"execute_", "two_shot_"}) {
    for (const std::string& kernel : kernels_named(family)) {
      expect_in(kernel, "ld.global.v4.b32");
      expect_in(kernel, "st.global.v4.b32");
    }
  }
  for (const std::string& kernel : kernels_named("execute_")) {
    expect_in(kernel, "ld.relaxed.sys.global.v2.b64");
    expect_in(kernel, "st.relaxed.sys.global.v2.b64");
  }
}

TEST_F(GpuCode, NeitherFusesNorFlushes) {
  for (const std::string& ptx : modules()) {
    for (const char* instruction : {"fma.rn", ".ftz", "div.approx", "div.full"})
      EXPECT_EQ(ptx.find(instruction), std::string::npos) << instruction;
  }
}

TEST_F(GpuCode, SpillsNoRegisters) {
  const std::string log = read_text_file(fatbin_ + ".log");
  int functions = 0;
  std::string_view before;
  for (const std::string_view line : split(log, '\n')) {
    if (line.find("spill") != std::string_view::npos) {
      ++functions;
      EXPECT_THAT(std::string(line), HasSubstr(" 0 bytes spill stores, 0 bytes spill loads")) << before;
    }
    before = line;
  }
  EXPECT_GE(functions, 30);
}

TEST(BulkAccesses, AreWideWhenBuffersAreEquallyMisaligned) {
  for (const char* algorithm : {"two_shot", "ring", "direct"}) {
    for (const std::size_t offset : {0, 1}) {
      if (offset > 0 && algorithm == std::string("ring")) continue;  // Its scratch is aligned.
      const emulator::Machine machine({.shape = {2, 4, 8}});
      Ranks ranks(Backend::emu, 2, 2, {.scratch_bytes = 1 << 20});
      const auto values = ranks.filled<float>(20000, 1);
      ranks.in_group([&](int r) {
        const std::span<float> part = values[r].span().subspan(offset);
        ranks[r].all_reduce(part, part, Op::sum, ranks.streams[r], {.algorithm = algorithm});
      });
      EXPECT_EQ(ranks.read(values)[0].back(), 2);
      const emulator::Counters counters = machine.counters();
      EXPECT_GT(counters.vector_bytes, 0.98 * (counters.loaded_bytes + counters.stored_bytes)) << algorithm;
    }
  }
}

}  // namespace
}  // namespace lockstep::test
