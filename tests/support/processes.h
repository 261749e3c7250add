// Forked processes that make a job together, and calls whose results they can check on their own.
#pragma once

#include <fmt/core.h>

#include <cstring>
#include <list>
#include <numeric>
#include <random>
#include <thread>

#include "lockstep/emulator.h"
#include "lockstep/lockstep.h"
#include "lockstep/reference.h"
#include "support/backends.h"
#include "support/child.h"
#include "support/errors.h"
#include "support/threads.h"

namespace lockstep::test {

using namespace std::chrono_literals;

struct Wiring {
  Backend backend = Backend::host;
  std::string transport = "shm";
};

inline void PrintTo(const Wiring& wiring, std::ostream* stream) {
  *stream << name(wiring.backend) << '_' << wiring.transport;
}

// One process of a job.
struct Process {
  // One rank for each process, on a GPU each.
  Communicator join() const {
    return Communicator::join(Job::from_id(id, processes, {index}), device(index), settings);
  }
  Device device(int number) const { return Device(number % Device::count(backend), backend); }

  int index;
  int processes;
  UniqueId id;
  Backend backend;
  Settings settings;
  std::optional<emulator::Machine> machine;
};

// The victim may die or stop; it is killed when the others have ended.
inline void run_processes(int processes, const Wiring& wiring, const std::function<void(Process&)>& body,
                          int victim = -1) {
  std::list<Child> children;
  for (int process = 0; process < processes; ++process) {
    children.emplace_back([&](const Pipe& parent) {
      Process self{process, processes, {}, wiring.backend};
      if (process == 0) {
        self.id = make_unique_id();
        parent.tell({reinterpret_cast<const char*>(&self.id), sizeof self.id});
      }
      std::memcpy(self.id.bytes.data(), parent.hear().data(), sizeof self.id);
      self.settings.transport = wiring.transport;
      self.settings.timeout = 60s;
      if (takes_a_machine(wiring.backend))
        self.machine.emplace(emulator::Config{.seed = process + 1U, .timeout = 60s});
      body(self);
    });
  }
  const std::string id = children.front().hear();
  for (const Child& child : children) child.tell(id);
  for (int process = 0; Child & child : children) {
    if (process++ != victim) child.join();
  }
  if (victim >= 0) std::next(children.begin(), victim)->kill();
}

// Small whole numbers, so that every order of a sum gives the same bits.
inline reference::Bytes input_of(const Call& call, int ranks, int rank, unsigned seed) {
  const std::size_t size = size_of(call.type);
  reference::Bytes bytes(buffer_elements(call, ranks, rank, Side::input) * size);
  std::minstd_rand random(seed * 131 + rank + 1);
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    const std::uint64_t value = random() % 23;
    if (is_float(call.type)) {
      reference::encode(call.type, static_cast<double>(value), &bytes[at]);
    } else {
      std::memcpy(&bytes[at], &value, size);
    }
  }
  return bytes;
}

inline reference::Bytes result_of(const Call& call, int ranks, int rank, unsigned seed) {
  std::vector<reference::Bytes> inputs(ranks);
  std::vector<reference::Contribution> all(ranks);
  for (int other = 0; other < ranks; ++other)
    all[other].input = inputs[other] = input_of(call, ranks, other, seed);
  return reference::evaluate(call, all)[rank].value_or(reference::Bytes{});
}

// One rank's buffers for a call, and what must come of it.
class CheckedCall {
 public:
  CheckedCall(const Communicator& rank, const Call& call, unsigned seed = 0)
      : call_(call),
        input_(rank.device(), input_of(call, rank.size(), rank.rank(), seed)),
        output_(rank.device(),
                buffer_elements(call, rank.size(), rank.rank(), Side::output) * size_of(call.type)),
        expected_(result_of(call, rank.size(), rank.rank(), seed)) {}

  void submit(Communicator& rank, StreamHandle stream) const {
    rank.submit(call_, {input_.span().data(), output_.span().data()}, stream);
  }
  void expect_right(StreamHandle stream) const {
    EXPECT_TRUE(output_.read(stream) == expected_) << describe(call_) << " by " << call_.algorithm;
  }

 private:
  Call call_;
  Buffer<std::byte> input_;
  Buffer<std::byte> output_;
  reference::Bytes expected_;
};

inline void run_checked(Communicator& rank, const Call& call, unsigned seed = 0) {
  const Stream stream(rank.device());
  const CheckedCall checked(rank, call, seed);
  checked.submit(rank, stream);
  rank.synchronize(stream);
  checked.expect_right(stream);
}

inline Call sum_of(std::size_t count) { return {.type = Type::i32, .count = count}; }

class AnyWiring : public testing::TestWithParam<Wiring> {
 protected:
  // A process that has started the driver can't fork one that uses it, so a child does the asking.
  void SetUp() override {
    require_backend(GetParam().backend, [](Backend backend) {
      if (backend == Backend::host || backend == Backend::emu) return std::string();
      return Child([&](const Pipe& parent) { parent.tell(" " + why_unavailable(backend)); }).hear().substr(1);
    });
  }
};

}  // namespace lockstep::test
