// An ordinary NCCL program of three ranks, which knows nothing of Lockstep: scenario threads|forks|mpi
// NAME... The wrong scenarios ignore all results, so that only `lockstep emulate` can make them fail.
#include <nccl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef LOCKSTEP_WITH_MPI
#include <mpi.h>
#endif

#include <barrier>
#include <csignal>
#include <cstdio>
#include <functional>
#include <map>
#include <span>
#include <thread>
#include <utility>

#include "gpu/nccl/device_array.h"

namespace {

using namespace lockstep::test;

using Names = std::span<char*>;

constexpr int ranks = 3;

struct Rank {
  void expect(const DeviceInts& got, const Ints& wanted, int line = __builtin_LINE()) const {
    must(got.read(stream) == wanted ? 0 : -1, line);
  }
  ncclResult_t add_up(const DeviceInts& data, int count, ncclComm_t on = nullptr) const {
    return ncclAllReduce(data.data(), data.data(), count, ncclInt, ncclSum, on != nullptr ? on : comm,
                         stream);
  }
  cudaGraphExec_t capture_add_up(const DeviceInts& data) const {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    must(add_up(data, 1));
    must(cudaStreamEndCapture(stream, &graph));
    must(cudaGraphInstantiate(&executable, graph, 0));
    return executable;
  }

  int rank;
  std::function<void()> host_barrier;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
};

ncclResult_t settled(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  for (; state == ncclInProgress; usleep(1000)) must(ncclCommGetAsyncError(comm, &state));
  return state;
}

void collectives(Rank& self) {
  constexpr int count = 5000;
  Ints values(count), sums(count);
  for (int i = 0; i < count; ++i) {
    values[i] = i * (self.rank + 1);
    sums[i] = 6 * i;
  }
  const DeviceInts data(values), gathered(ranks), mine(Ints{self.rank + 5});
  must(self.add_up(data, count));
  must(ncclAllGather(mine.data(), gathered.data(), 1, ncclInt, self.comm, self.stream));
  if (self.rank != 0) self.host_barrier();  // Its GPU must get on while it is away.
  self.expect(data, sums);
  if (self.rank == 0) self.host_barrier();
  self.expect(gathered, {5, 6, 7});
  must(ncclAlltoAll(gathered.data(), gathered.data(), 1, ncclInt, self.comm, self.stream));
  self.expect(gathered, Ints(ranks, self.rank + 5));
}

void sends(Rank& self) {
  const DeviceInts sent(Ints{10 * self.rank, 10 * self.rank + 1, 10 * self.rank + 2}), received(ranks);
  must(ncclGroupStart());
  for (int peer = 0; peer < ranks; ++peer) {
    must(ncclSend(sent.data() + peer, 1, ncclInt, peer, self.comm, self.stream));
    must(ncclRecv(received.data() + peer, 1, ncclInt, peer, self.comm, self.stream));
  }
  must(ncclGroupEnd());
  self.expect(received, {self.rank, 10 + self.rank, 20 + self.rank});
  if (self.rank > 0) must(ncclRecv(sent.data(), ranks, ncclInt, self.rank - 1, self.comm, self.stream));
  if (self.rank < ranks - 1)
    must(ncclSend(sent.data(), ranks, ncclInt, self.rank + 1, self.comm, self.stream));
  self.expect(sent, {0, 1, 2});
}

void splits(Rank& self) {
  const DeviceInts data(Ints{1 << self.rank});
  ncclComm_t part = nullptr;
  int place = -1, left_out = 0;
  must(ncclCommSplit(self.comm, self.rank % 2, -self.rank, &part, nullptr));
  must(ncclCommUserRank(part, &place));
  must(place - (self.rank == 0 ? 1 : 0));
  must(self.add_up(data, 1, part));
  self.expect(data, {self.rank == 1 ? 2 : 5});
  must(ncclCommDestroy(part));
  if (self.rank == left_out) return;
  must(ncclCommShrink(self.comm, &left_out, 1, &part, nullptr, NCCL_SHRINK_DEFAULT));
  must(self.add_up(data, 1, part));
  self.expect(data, {7});
  must(ncclCommDestroy(part));
}

void graphs(Rank& self) {
  DeviceInts data(1);
  cudaGraphExec_t executable = self.capture_add_up(data);
  for (int k = 1; k <= 3; ++k) {
    data.write({k * (self.rank + 1)});
    must(cudaGraphLaunch(executable, self.stream));
    self.expect(data, {6 * k});
  }
  must(self.add_up(data, 1));
  self.expect(data, {54});
}

void non_blocking(Rank& self) {
  const DeviceInts data(Ints{self.rank + 1});
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t twin = nullptr;
  must(ncclCommSplit(self.comm, 0, 0, &twin, &config));
  must(self.add_up(data, 1, twin) - ncclInProgress);
  must(settled(twin));
  must(ncclCommFinalize(twin) - ncclInProgress);
  must(settled(twin));
  must(ncclCommDestroy(twin));
  self.expect(data, {6});
}

// The window lies inside its allocation, at another place on each rank. As floats, the numbers are subnormal,
// and add up alike.
void add_up_in_window(Rank& self, int offset, ncclDataType_t type) {
  const DeviceInts data(Ints(12, self.rank + 1));
  int* const start = data.data() + self.rank;
  ncclWindow_t window = nullptr;
  must(ncclGroupStart());
  must(ncclCommWindowRegister(self.comm, start, 8 * sizeof(int), &window, NCCL_WIN_COLL_SYMMETRIC));
  must(ncclGroupEnd());
  must(ncclAllReduce(start + offset, start + offset, 5, type, ncclSum, self.comm, self.stream));
  Ints wanted(12, self.rank + 1);
  std::fill_n(wanted.begin() + self.rank + offset, 5, 6);
  self.expect(data, wanted);
  must(ncclCommWindowDeregister(self.comm, window));
  self.host_barrier();
}

void windows(Rank& self) { add_up_in_window(self, 2, ncclFloat); }
void wrong_offset(Rank& self) { add_up_in_window(self, self.rank, ncclFloat); }
void free_offset(Rank& self) { add_up_in_window(self, self.rank, ncclInt); }  // NCCL ignores the window.

// The sizes differ, a capture is under way, and rank 0 frees its memory while the others still have it
// mapped.
void captured_window(Rank& self) {
  const std::size_t bytes = 4096 << self.rank;
  void* memory = nullptr;
  ncclWindow_t window = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  must(ncclMemAlloc(&memory, bytes));
  int* const all = static_cast<int*>(memory);
  must(cudaMemcpyAsync(all + self.rank, &self.rank, sizeof(int), cudaMemcpyDefault, self.stream));
  must(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeThreadLocal));
  must(ncclCommWindowRegister(self.comm, memory, bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
  must(ncclAllGather(all + self.rank, all, 1, ncclInt, self.comm, self.stream));
  must(cudaStreamEndCapture(self.stream, &graph));
  must(cudaGraphInstantiate(&executable, graph, 0));
  must(cudaGraphLaunch(executable, self.stream));
  const DeviceInts result(ranks);
  must(cudaMemcpyAsync(result.data(), all, ranks * sizeof(int), cudaMemcpyDefault, self.stream));
  self.expect(result, {0, 1, 2});
  if (self.rank != 0) self.host_barrier();
  must(ncclCommWindowDeregister(self.comm, window));
  must(ncclMemFree(memory));
  if (self.rank == 0) self.host_barrier();
}

// Each rank's buffer lies at another offset, and is freed while the others may still have it mapped.
void add_up_registered(Rank& self, bool registers, bool is_from_nccl) {
  constexpr int count = 256 << 10;
  constexpr std::size_t bytes = (count + ranks) * sizeof(int);
  void *memory = nullptr, *handle = nullptr;
  is_from_nccl ? must(ncclMemAlloc(&memory, bytes)) : must(cudaMalloc(&memory, bytes));
  if (registers) must(ncclCommRegister(self.comm, memory, bytes, &handle));
  int* const data = static_cast<int*>(memory) + self.rank;
  Ints values(count, self.rank + 1);
  must(cudaMemcpyAsync(data, values.data(), count * sizeof(int), cudaMemcpyDefault, self.stream));
  must(ncclAllReduce(data, data, count, ncclInt, ncclSum, self.comm, self.stream));
  must(cudaMemcpyAsync(values.data(), data, count * sizeof(int), cudaMemcpyDefault, self.stream));
  must(cudaStreamSynchronize(self.stream));
  must(values == Ints(count, 6) ? 0 : -1);
  if (self.rank != 0) self.host_barrier();
  must(ncclCommDeregister(self.comm, handle));
  is_from_nccl ? must(ncclMemFree(memory)) : must(cudaFree(memory));
  if (self.rank == 0) self.host_barrier();
}

void registered(Rank& self) { add_up_registered(self, true, true); }
void registered_by_some(Rank& self) { add_up_registered(self, self.rank != 1, self.rank != 2); }

void sends_first(Rank& self) {
  const DeviceInts sent(Ints{self.rank}), received(1);
  const int previous = (self.rank + 2) % ranks;
  must(ncclSend(sent.data(), 1, ncclInt, (self.rank + 1) % ranks, self.comm, self.stream));
  must(ncclRecv(received.data(), 1, ncclInt, previous, self.comm, self.stream));
  self.expect(received, {previous});
}

// With NCCL_COMM_ID, every rank asks for the id, and none passes it on.
void own_id(Rank& self) {
  const DeviceInts data(Ints{self.rank + 1});
  ncclUniqueId id;
  ncclComm_t twin = nullptr;
  must(ncclGetUniqueId(&id));
  must(ncclCommInitRank(&twin, ranks, id, ranks - 1 - self.rank));
  must(self.add_up(data, 1, twin));
  self.expect(data, {6});
  must(ncclCommDestroy(twin));
}

void shared_gpu(Rank& self) {
  must(cudaSetDevice(std::min(self.rank, 1)));
  own_id(self);
}

// To this program's CUDA calls, the null stream is the thread's own.
void default_stream(Rank& self) {
  const DeviceInts data(Ints{0});
  must(cudaMemsetAsync(data.data(), self.rank + 1, 1));
  must(ncclAllReduce(data.data(), data.data(), 1, ncclInt, ncclSum, self.comm, cudaStreamPerThread));
  must(data.read() == Ints{6} ? 0 : -1);
}

void leave_by_abort(Rank& self) {
  const DeviceInts data(Ints(3000, 1));
  must(self.add_up(data, 3000));
  self.expect(data, Ints(3000, ranks));
  must(ncclCommAbort(std::exchange(self.comm, nullptr)));
}

void warm_up(Rank& self) {
  const DeviceInts unfilled(4);
  must(self.add_up(unfilled, 4));
  must(cudaStreamSynchronize(self.stream));
}

void never_destroy(Rank& self) { self.comm = nullptr; }

// The others wait for longer than it takes them to notice.
void unannounced_exit(Rank& self) {
  self.host_barrier();
  if (self.rank == 1) _exit(0);
  usleep(600'000);
  must(cudaDeviceSynchronize());
  must(settled(self.comm));
  must(ncclCommFinalize(self.comm));
}

// A pipeline's first stage has long been gone when the others take its message and pass it on.
void first_stage_exits(Rank& self) {
  const DeviceInts data(Ints{self.rank + 7});
  if (self.rank == 0) must(ncclSend(data.data(), 1, ncclInt, 1, self.comm, self.stream));
  must(cudaStreamSynchronize(self.stream));
  self.host_barrier();
  if (self.rank == 0) _exit(0);
  usleep(600'000);
  must(ncclRecv(data.data(), 1, ncclInt, self.rank - 1, self.comm, self.stream));
  if (self.rank == 1) must(ncclSend(data.data(), 1, ncclInt, 2, self.comm, self.stream));
  self.expect(data, {7});
  must(settled(self.comm));
}

// The others go on between themselves, until a graph needs the rank that has aborted.
void first_aborts(Rank& self) {
  const DeviceInts data(Ints{self.rank});
  cudaGraphExec_t executable = self.capture_add_up(data);
  if (self.rank == 0) must(ncclCommAbort(std::exchange(self.comm, nullptr)));
  self.host_barrier();
  if (self.rank == 0) return;
  usleep(400'000);
  must(self.rank == 1 ? ncclSend(data.data(), 1, ncclInt, 2, self.comm, self.stream)
                      : ncclRecv(data.data(), 1, ncclInt, 1, self.comm, self.stream));
  self.expect(data, {1});
  if (self.rank == 1) return;
  must(settled(self.comm));
  must(cudaGraphLaunch(executable, self.stream));
  must(cudaStreamSynchronize(self.stream));
  must(settled(self.comm) - ncclRemoteError);
}

void receive_from_first(Rank& self) {
  const DeviceInts data(1);
  if (self.rank == 2) ncclRecv(data.data(), 1, ncclInt, 0, self.comm, self.stream);
  cudaStreamSynchronize(self.stream);
}

void send_to_first(Rank& self) {
  const DeviceInts data(Ints{1});
  if (self.rank == 2) ncclSend(data.data(), 1, ncclInt, 0, self.comm, self.stream);
}

void killed(Rank& self) {
  const DeviceInts data(Ints{1});
  if (self.rank != 1) self.add_up(data, 1);
  self.host_barrier();
  if (self.rank == 1) std::raise(SIGKILL);
  cudaStreamSynchronize(self.stream);
}

void recover(Rank& self) {
  const DeviceInts data(Ints{self.rank + 1});
  ncclComm_t rest = nullptr;
  int dead = 1;
  must(settled(self.comm) - ncclRemoteError);
  must(ncclCommShrink(self.comm, &dead, 1, &rest, nullptr, NCCL_SHRINK_ABORT));
  must(ncclCommAbort(std::exchange(self.comm, rest)));
  must(self.add_up(data, 1));
  self.expect(data, {4});
}

void wrong_count(Rank& self) {
  const DeviceInts data(Ints(4));
  self.add_up(data, self.rank == 1 ? 2 : 4);
  cudaStreamSynchronize(self.stream);
  self.host_barrier();
}

void skipped_call(Rank& self) {
  const DeviceInts data(Ints(1));
  if (self.rank != 1) self.add_up(data, 1);
  cudaStreamSynchronize(self.stream);
  self.host_barrier();
}

void early_end(Rank& self) {
  const DeviceInts data(Ints(1));
  if (self.rank != 1) self.add_up(data, 1);
  cudaStreamSynchronize(self.stream);
}

void receives_first(Rank& self) {
  const DeviceInts data(Ints(1));
  ncclRecv(data.data(), 1, ncclInt, (self.rank + 2) % ranks, self.comm, self.stream);
  ncclSend(data.data(), 1, ncclInt, (self.rank + 1) % ranks, self.comm, self.stream);
  cudaStreamSynchronize(self.stream);
}

void skipped_replay(Rank& self) {
  const DeviceInts data(Ints(1));
  cudaGraphExec_t executable = self.capture_add_up(data);
  if (self.rank != 1) cudaGraphLaunch(executable, self.stream);
  cudaStreamSynchronize(self.stream);
  self.host_barrier();
}

void forgotten_wait(Rank& self) {
  const DeviceInts data(Ints{1});
  int result = 0;
  self.add_up(data, 1);
  cudaMemcpy(&result, data.data(), sizeof result, cudaMemcpyDeviceToHost);
  cudaStreamSynchronize(self.stream);
}

void run_rank(Rank self, const ncclUniqueId& id, Names names) {
#define SCENARIO(name) \
  { #name, name }
  const std::map<std::string, void (*)(Rank&)> scenarios = {SCENARIO(collectives),
                                                            SCENARIO(sends),
                                                            SCENARIO(splits),
                                                            SCENARIO(graphs),
                                                            SCENARIO(default_stream),
                                                            SCENARIO(leave_by_abort),
                                                            SCENARIO(never_destroy),
                                                            SCENARIO(wrong_count),
                                                            SCENARIO(skipped_call),
                                                            SCENARIO(early_end),
                                                            SCENARIO(receives_first),
                                                            SCENARIO(skipped_replay),
                                                            SCENARIO(forgotten_wait),
                                                            SCENARIO(non_blocking),
                                                            SCENARIO(unannounced_exit),
                                                            SCENARIO(killed),
                                                            SCENARIO(recover),
                                                            SCENARIO(warm_up),
                                                            SCENARIO(windows),
                                                            SCENARIO(wrong_offset),
                                                            SCENARIO(free_offset),
                                                            SCENARIO(captured_window),
                                                            SCENARIO(registered),
                                                            SCENARIO(registered_by_some),
                                                            SCENARIO(sends_first),
                                                            SCENARIO(own_id),
                                                            SCENARIO(shared_gpu),
                                                            SCENARIO(first_stage_exits),
                                                            SCENARIO(receive_from_first),
                                                            SCENARIO(send_to_first),
                                                            SCENARIO(first_aborts)};
  must(cudaSetDevice(self.rank));
  must(cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
  must(ncclCommInitRank(&self.comm, ranks, id, self.rank));
  for (const char* name : names) scenarios.at(name)(self);
  must(ncclCommDestroy(self.comm));
  std::printf("rank %d is done\n", self.rank);
}

// The ranks are dealt out to the processes in turn.
void run_threads(int process, int processes, const ncclUniqueId& id, Names names, void (*meet_processes)()) {
  std::barrier all((ranks - 1 - process) / processes + 1, [=]() noexcept { meet_processes(); });
  std::jthread threads[ranks];
  for (int rank = process; rank < ranks; rank += processes)
    threads[rank] = std::jthread(run_rank, Rank{rank, [&] { all.arrive_and_wait(); }}, id, names);
}

// Unlike mpirun, it lets the others go on when one is killed.
int run_forks(Names names) {
  struct Shared {
    pthread_barrier_t barrier;
    ncclUniqueId id;
  };
  Shared& shared = *static_cast<Shared*>(
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t attributes;
  must(pthread_barrierattr_init(&attributes));
  must(pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
  must(pthread_barrier_init(&shared.barrier, &attributes, ranks));
  const auto meet = [&] { pthread_barrier_wait(&shared.barrier); };
  for (int rank = 0; rank < ranks; ++rank) {
    if (fork() != 0) continue;
    if (rank == 0) must(ncclGetUniqueId(&shared.id));
    meet();
    run_rank({rank, meet}, shared.id, names);
    return 0;
  }
  int worst = 0;
  for (int status = 0; wait(&status) > 0;) worst = std::max(worst, WEXITSTATUS(status));
  return worst;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): ending by an exception fails the test.
int main(int count, char** words) {
  const std::string mode = words[1];
  const Names names(words + 2, count - 2);
  if (mode == "forks") return run_forks(names);
  ncclUniqueId id;
#ifdef LOCKSTEP_WITH_MPI
  if (mode == "mpi") {
    int process = 0, processes = 0, level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &process);
    MPI_Comm_size(MPI_COMM_WORLD, &processes);
    if (process == 0) must(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    run_threads(process, processes, id, names, [] { MPI_Barrier(MPI_COMM_WORLD); });
    MPI_Barrier(
        MPI_COMM_WORLD);  // Open MPI 4.1's mpirun may hang if it has to kill a process in MPI_Finalize.
    return MPI_Finalize();
  }
#endif
  must(ncclGetUniqueId(&id));
  run_threads(0, 1, id, names, [] {});
}
