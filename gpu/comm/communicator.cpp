#include "lockstep/communicator.h"

#include <algorithm>
#include <set>
#include <utility>

#include "comm/check_settings.h"
#include "comm/comm_state.h"
#include "executor/stack_room.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

// The operations of this thread's outermost group, while there is one.
std::pmr::vector<Operation>* open_group() {
  return static_cast<std::pmr::vector<Operation>*>(thread_context().open_group);
}

void submit_group(std::span<Operation> operations) {
  const auto is_observed = [](const Operation& it) { return it.observed.observer->is_on(); };
  if (std::ranges::any_of(operations, is_observed)) return Observer::observe(operations, submit_operations);
  submit_operations(operations);
}

void start(Operation operation) {
  operation.comm->queue_of(operation.rank).engine().inspect(operation);
  operation.observed.observer = &operation.comm->observer;
  if (auto* open = open_group()) return open->push_back(std::move(operation));
  submit_group({&operation, 1});
}

void start_message(Operation message, const void* data) {
  attach_data(message, data, message.comm->ranks());
  start(std::move(message));
}

Call message_call(Type type, std::size_t count) {
  return {.collective = Collective::send_recv, .type = type, .count = count};
}

}  // namespace

void group(const std::function<void()>& calls) {
  constexpr std::size_t usual_operations = 64;
  StackRoom<usual_operations * sizeof(Operation)> room;
  std::pmr::vector<Operation> operations(&room);
  operations.reserve(usual_operations);
  std::pmr::vector<Operation>* const outer = open_group();
  thread_context().open_group = &operations;
  try {
    calls();
  } catch (...) {
    thread_context().open_group = outer;
    throw;
  }
  thread_context().open_group = outer;
  if (outer == nullptr) return submit_group(operations);
  outer->insert(outer->end(), std::make_move_iterator(operations.begin()),
                std::make_move_iterator(operations.end()));
}

const std::shared_ptr<CommState>& Communicator::handle() const {
  if (!handle_) refuse("the communicator was moved from");
  return handle_;
}

int Communicator::size() const { return state().ranks(); }
const Device& Communicator::device() const { return state().devices[rank_]; }
int Communicator::processes() const { return state().group->processes(); }

std::vector<int> Communicator::gpu_numbers() const {
  const CommState& comm = state();
  std::map<std::pair<int, int>, int> known;
  std::vector<int> numbers(comm.ranks());
  for (int rank = 0; rank < comm.ranks(); ++rank) {
    const std::pair place(comm.routes.host[comm.process_of(rank)], comm.routes.gpu[rank]);
    numbers[rank] = known.emplace(place, known.size()).first->second;
  }
  return numbers;
}

std::vector<std::string> Communicator::transports() const {
  std::set<TransportKind> kinds;
  for (int process = 0; process < processes(); ++process) {
    if (process != state().group->self()) kinds.insert(state().routes.to[process]);
  }
  std::vector<std::string> names;
  names.reserve(kinds.size());
  for (const TransportKind kind : kinds) names.emplace_back(name(kind));
  return names;
}

std::vector<int> Communicator::lost_ranks() const { return state().group->lost_ranks(); }

void Communicator::submit(const Call& call, const Buffers& buffers, StreamHandle stream) {
  CommState& comm = state();
  RepeatedCalls* repeated = comm.repeated_calls();
  if (repeated != nullptr && open_group() == nullptr && !comm.observer.is_on() &&
      repeated->run(call, buffers))
    return;
  Operation operation{.comm = handle_,
                      .rank = rank_,
                      .kind = Operation::Kind::collective,
                      .call = comm.completed(call),
                      .stream = stream};
  attach_buffers(operation, buffers, comm.ranks());
  start(std::move(operation));
}

void Communicator::send(const void* data, std::size_t count, Type type, int peer, StreamHandle stream) {
  check();
  start_message({handle_, rank_, Operation::Kind::send, message_call(type, count), peer, stream}, data);
}

void Communicator::receive(void* data, std::size_t count, Type type, int peer, StreamHandle stream) {
  check();
  start_message({handle_, rank_, Operation::Kind::receive, message_call(type, count), peer, stream}, data);
}

void Communicator::submit_spans(const Shape& shape, const Spans& spans, StreamHandle stream,
                                const CallOptions& options) {
  const std::size_t unit = spans.wire.elements;
  Call call{shape.collective,  spans.wire.type,      spans.op, shape.count * unit,
            shape.root,        shape.shift,          {},       options.reproducible,
            options.algorithm, options.wide_partials};
  for (const std::size_t count : shape.counts) call.counts.push_back(Memory::checked_size(count, unit));
  validate(call, size());
  for (const Side side : {Side::input, Side::output}) {
    const std::size_t given = side == Side::input ? spans.input_size : spans.output_size;
    const std::size_t wanted = buffer_elements(call, size(), rank_, side) / unit;
    if (given == wanted || block_count(call, size(), rank_, side) == 0) continue;
    refuse("rank {}: {} has {} elements; this {} on {} ranks needs {}", rank_,
           side == Side::input ? "input" : "output", given, name(call.collective), size(), wanted);
  }
  submit(call, spans.buffers, stream);
}

void Communicator::barrier(StreamHandle stream, const CallOptions& options) {
  submit({.collective = Collective::barrier, .algorithm = options.algorithm}, {}, stream);
}

Decision Communicator::decide(const Call& call) const {
  return state().queue_of(rank_).decide(state().completed(call));
}

void Communicator::synchronize(StreamHandle stream) const {
  if (open_group() != nullptr)
    refuse("synchronize was called inside a group, whose calls have not started yet");
  device().synchronize(stream);
  check();
}

void Communicator::check() const { state().abort().check(); }

bool Communicator::was_cut_short() const {
  const std::vector<int>& local = state().local_ranks();
  return state().abort().has_lender_stopped() || std::ranges::any_of(local, [&](int rank) {
           return state().abort().flags.awaited_by(rank).has_value();
         });
}

void Communicator::set_timeout(std::chrono::milliseconds timeout) {
  check_timeout(timeout);
  state().abort().timeout = timeout;
}

void Communicator::abort() const { state().abort_by(rank_); }

void Communicator::withdraw() const {
  CommState& comm = state();
  comm.on_host() || comm.is_one_launch_set() ? abort() : comm.abort().withdraw(rank_);
}

void Communicator::leave() const { state().abort().note_departure(rank_, true); }

}  // namespace lockstep
