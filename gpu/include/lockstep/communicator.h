// Collectives and point-to-point messages between ranks. docs/library.md is the guide.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/call.h"
#include "lockstep/device.h"
#include "lockstep/job.h"
#include "lockstep/settings.h"

namespace lockstep {
class CommState;
}

#pragma GCC visibility push(default)
namespace lockstep {

// A rank's factor in a premul_sum: one element of the call's type.
struct Scalar {
  const void* address = nullptr;
  bool on_device = false;  // Then it is read when the call runs; otherwise when it is made.
};

struct Buffers {
  const void* input = nullptr;
  void* output = nullptr;
  Scalar scalar;
  bool ignores_registration = false;  // They count as ordinary memory, so their offsets may differ.
};

struct CallOptions {
  bool reproducible = false;
  std::string algorithm;
  bool wide_partials = false;  // f16 and bf16 keep their partial results in f32.
};

// An Op, or a premul_sum with this rank's scalar.
template <class T>
struct Operator {
  Operator(Op plain) : op(plain) {}

  Op op;
  std::optional<T> scalar;
  const T* device_scalar = nullptr;
};

template <class T>
Operator<T> premul_sum(T scalar) {
  Operator<T> result(Op::premul_sum);
  result.scalar = scalar;
  return result;
}

template <class T>
Operator<T> premul_sum_from_device(const T* scalar) {
  Operator<T> result(Op::premul_sum);
  result.device_scalar = scalar;
  return result;
}

// Holds back the calls that this thread makes inside `calls`, then starts them together. A thread that drives
// several ranks needs this, as does a send that must not wait for a later receive. Groups nest. If `calls`
// throws, nothing that it asked for is started.
void group(const std::function<void()>& calls);

// One rank's handle, for one thread at a time. A call returns once all ranks of this process that take part
// have made it and it is on their streams; but see Settings::independent_launches. Destroying the handle
// tells the other ranks that this one has left.
class Communicator {
 public:
  template <class T>
  using Input = std::span<const std::type_identity_t<T>>;
  template <class T>
  using OperatorFor = Operator<std::type_identity_t<T>>;
  using Counts = std::span<const std::size_t>;

  // Rank r is on devices[r]. A device may be named any number of times.
  static std::vector<Communicator> create(std::span<const Device> devices, const Settings& settings = {});

  // Returns this participant's ranks, one for each device, once all of the job's have joined.
  static std::vector<Communicator> join(const Job& job, std::span<const Device> devices,
                                        const Settings& settings = {});
  static Communicator join(const Job& job, const Device& device, const Settings& settings = {});

  // All ranks call it, and those of one color get a communicator, ranked by key and then by their rank here.
  // A negative color gets none. Like `shrink` and `grow`, it waits, so each rank needs a thread. Here
  // and in `shrink`, a `max_blocks` takes the place of the parent's.
  std::optional<Communicator> split(std::int64_t color, int key = 0,
                                    std::optional<int> max_blocks = {}) const;

  // All ranks but those left out call it. It works after a failure too, and then also leaves out lost ranks.
  // Unless those are known to have ended, it throws on all but a majority.
  Communicator shrink(std::span<const int> left_out = {}, std::optional<int> max_blocks = {}) const;

  // All ranks call it, and keep their numbers. The new ranks `join` the job of `id`, which has `size` ranks.
  Communicator grow(const UniqueId& id, int size) const;

  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) noexcept = default;

  int rank() const { return rank_; }
  int size() const;
  const Device& device() const;
  int processes() const;
  std::vector<int> gpu_numbers() const;  // By rank. Those on one GPU have the same, whatever their processes.
  std::vector<std::string> transports() const;  // Those that join this process to the others.
  std::vector<int> lost_ranks() const;          // Those whose processes have died, or can't be reached.

  // The untyped forms.
  void submit(const Call& call, const Buffers& buffers, StreamHandle stream);
  void send(const void* data, std::size_t count, Type type, int peer, StreamHandle stream);
  void receive(void* data, std::size_t count, Type type, int peer, StreamHandle stream);

  // The typed forms take the count from the spans, whose sizes must be exact. A span that this rank does not
  // use is ignored. Collectives that only move data take any trivially copyable type.
  template <Reducible T>
  void all_reduce(Input<T> input, std::span<T> output, OperatorFor<T> op, StreamHandle stream,
                  const CallOptions& options = {}) {
    reduce_spans({Collective::all_reduce, input.size()}, input, output, op, stream, options);
  }
  template <Reducible T>
  void reduce(Input<T> input, std::span<T> output, OperatorFor<T> op, int root, StreamHandle stream,
              const CallOptions& options = {}) {
    reduce_spans({Collective::reduce, input.size(), root}, input, output, op, stream, options);
  }
  template <Reducible T>
  void reduce_scatter(Input<T> input, std::span<T> output, OperatorFor<T> op, StreamHandle stream,
                      const CallOptions& options = {}) {
    reduce_spans({Collective::reduce_scatter, output.size()}, input, output, op, stream, options);
  }
  template <Reducible T>
  void reduce_scatter_v(Input<T> input, std::span<T> output, Counts counts, OperatorFor<T> op,
                        StreamHandle stream, const CallOptions& options = {}) {
    reduce_spans({Collective::reduce_scatter_v, 0, 0, counts}, input, output, op, stream, options);
  }
  template <class T>
  void broadcast(Input<T> input, std::span<T> output, int root, StreamHandle stream,
                 const CallOptions& options = {}) {
    move_spans({Collective::broadcast, output.size(), root}, input, output, stream, options);
  }
  template <class T>
  void all_gather(Input<T> input, std::span<T> output, StreamHandle stream, const CallOptions& options = {}) {
    move_spans({Collective::all_gather, input.size()}, input, output, stream, options);
  }
  template <class T>
  void all_gather_v(Input<T> input, std::span<T> output, Counts counts, StreamHandle stream,
                    const CallOptions& options = {}) {
    move_spans({Collective::all_gather_v, 0, 0, counts}, input, output, stream, options);
  }
  template <class T>
  void all_to_all(Input<T> input, std::span<T> output, StreamHandle stream, const CallOptions& options = {}) {
    move_spans({Collective::all_to_all, input.size() / size()}, input, output, stream, options);
  }
  template <class T>  // counts[from * size() + to]
  void all_to_all_v(Input<T> input, std::span<T> output, Counts counts, StreamHandle stream,
                    const CallOptions& options = {}) {
    move_spans({Collective::all_to_all_v, 0, 0, counts}, input, output, stream, options);
  }
  template <class T>
  void gather(Input<T> input, std::span<T> output, int root, StreamHandle stream,
              const CallOptions& options = {}) {
    move_spans({Collective::gather, input.size(), root}, input, output, stream, options);
  }
  template <class T>
  void gather_v(Input<T> input, std::span<T> output, Counts counts, int root, StreamHandle stream,
                const CallOptions& options = {}) {
    move_spans({Collective::gather_v, 0, root, counts}, input, output, stream, options);
  }
  template <class T>
  void scatter(Input<T> input, std::span<T> output, int root, StreamHandle stream,
               const CallOptions& options = {}) {
    move_spans({Collective::scatter, output.size(), root}, input, output, stream, options);
  }
  template <class T>
  void scatter_v(Input<T> input, std::span<T> output, Counts counts, int root, StreamHandle stream,
                 const CallOptions& options = {}) {
    move_spans({Collective::scatter_v, 0, root, counts}, input, output, stream, options);
  }
  template <class T>
  void send_recv(Input<T> input, std::span<T> output, int shift, StreamHandle stream,
                 const CallOptions& options = {}) {
    move_spans({Collective::send_recv, input.size(), 0, {}, shift}, input, output, stream, options);
  }
  void barrier(StreamHandle stream, const CallOptions& options = {});

  template <class T>
  void send(std::span<T> data, int peer, StreamHandle stream) {
    constexpr Wire wire = wire_of<std::remove_const_t<T>>();
    send(data.data(), data.size() * wire.elements, wire.type, peer, stream);
  }
  template <class T>
  void receive(std::span<T> data, int peer, StreamHandle stream) {
    constexpr Wire wire = wire_of<T>();
    receive(data.data(), data.size() * wire.elements, wire.type, peer, stream);
  }

  // The algorithm that a call would get out of place, why, and what spoke against the others.
  Decision decide(const Call& call) const;

  void synchronize(StreamHandle stream) const;  // Waits for the stream, then checks.
  void check() const;                           // Throws if it was aborted, or a kernel's time ran out.
  bool was_cut_short() const;                   // Whether work here gave up, leaving its output undefined.
  void set_timeout(std::chrono::milliseconds timeout);

  // Ends all waiting on every rank, for good, from any thread. Outputs of unfinished calls are undefined.
  void abort() const;
  // For a rank that may well be done: the abort comes only once this rank's work has to wait, or another's
  // needs it. On the host, and where all ranks launch together, it comes at once.
  void withdraw() const;
  // Tells the others that this rank makes no more calls, as destroying it does, but frees nothing.
  void leave() const;

  const std::shared_ptr<CommState>& handle() const;  // For the library's own use.

 private:
  struct Shape {
    Collective collective;
    std::size_t count;
    int root = 0;
    Counts counts = {};
    int shift = 1;
  };
  struct Wire {
    Type type;
    std::size_t elements;  // In one T.
  };
  struct Spans {
    Buffers buffers;
    std::size_t input_size, output_size;
    Wire wire;
    Op op = Op::sum;
  };

  template <class T>
  static constexpr Wire wire_of() {
    static_assert(std::is_trivially_copyable_v<T>);
    if constexpr (Reducible<T>) {
      return {TypeOf<T>::value, 1};
    } else {
      return {Type::u8, sizeof(T)};
    }
  }

  template <class T>
  void move_spans(const Shape& shape, Input<T> input, std::span<T> output, StreamHandle stream,
                  const CallOptions& options) {
    submit_spans(shape, {{input.data(), output.data()}, input.size(), output.size(), wire_of<T>()}, stream,
                 options);
  }

  template <class T>
  void reduce_spans(const Shape& shape, Input<T> input, std::span<T> output, const Operator<T>& op,
                    StreamHandle stream, const CallOptions& options) {
    const Scalar scalar = op.scalar ? Scalar{&*op.scalar} : Scalar{op.device_scalar, true};
    submit_spans(shape,
                 {{input.data(), output.data(), scalar}, input.size(), output.size(), wire_of<T>(), op.op},
                 stream, options);
  }

  Communicator(std::shared_ptr<CommState> its_handle, int rank)
      : handle_(std::move(its_handle)), rank_(rank) {}
  void submit_spans(const Shape& shape, const Spans& spans, StreamHandle stream, const CallOptions& options);
  CommState& state() const { return *handle(); }

  std::shared_ptr<CommState> handle_;
  int rank_;
};

}  // namespace lockstep
#pragma GCC visibility pop
