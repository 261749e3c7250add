// What the PyTorch backend needs: a queue of host calls, and the line that made a call.
#include <cstring>

#include "native/host_queue.h"
#include "native/rank.h"

namespace lockstep::python {
namespace {

using Extents = std::vector<std::int64_t>;

struct StridedCopy {
  StridedCopy(Address to, const Extents& to_strides, Address from, const Extents& from_strides,
              const Extents& shape, std::int64_t element_bytes)
      : target(static_cast<std::byte*>(pointer(to))),
        source(static_cast<const std::byte*>(pointer(from))),
        run_bytes(element_bytes) {
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const Axis next{shape[axis], to_strides.at(axis) * element_bytes,
                      from_strides.at(axis) * element_bytes};
      const bool extends_run = axes.empty() && next.target_step == run_bytes && next.source_step == run_bytes;
      if (extends_run || next.length <= 1) {
        run_bytes *= next.length;
      } else {
        axes.push_back(next);
      }
    }
  }

  void operator()(Communicator& /*communicator*/) const {
    if (run_bytes > 0) copy(target, source, axes.size());
  }

  void copy(std::byte* to, const std::byte* from, std::size_t outer_axes) const {
    if (outer_axes == 0) return static_cast<void>(std::memcpy(to, from, run_bytes));
    const Axis& axis = axes[outer_axes - 1];
    for (std::int64_t index = 0; index < axis.length; ++index)
      copy(to + index * axis.target_step, from + index * axis.source_step, outer_axes - 1);
  }

  struct Axis {
    std::int64_t length, target_step, source_step;
  };
  std::byte* target;
  const std::byte* source;
  std::int64_t run_bytes;
  std::vector<Axis> axes;  // The innermost first.
};

using Blocks = std::vector<std::pair<Address, std::size_t>>;  // By peer: where, and how many elements.

void exchange(Communicator& own, Type type, const Blocks& sent, const Blocks& received, Address stream) {
  group([&] {
    for (int peer = 0; peer < own.size(); ++peer) {
      own.send(pointer(sent.at(peer).first), sent.at(peer).second, type, peer, stream_at(stream));
      own.receive(pointer(received.at(peer).first), received.at(peer).second, type, peer, stream_at(stream));
    }
  });
}

// The innermost frame from `start` outwards whose file has none of the prefixes, or else the outermost.
nb::object call_site(nb::handle start, const nb::typed<nb::tuple, nb::str, nb::ellipsis>& prefixes) {
  if (!PyFrame_Check(start.ptr())) throw nb::type_error("start is not a frame");
  for (nb::object frame = nb::borrow(start);;) {
    auto* current = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(current)));
    PyObject* file = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
    nb::object outer;
    for (const nb::handle prefix : prefixes) {
      if (PyUnicode_Tailmatch(file, prefix.ptr(), 0, PY_SSIZE_T_MAX, -1) != 1) continue;
      outer = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(current)));
      break;
    }
    if (!outer.is_valid()) return nb::make_tuple(code, PyFrame_GetLasti(current));
    frame = std::move(outer);
  }
}

// The queue drops entries without the GIL, so they are not Python's own objects.
struct OwnEntry {
  HostQueue::Entry shared = std::make_shared<QueueEntry>();
};

HostQueue::Entry shared_of(const OwnEntry* entry) { return entry == nullptr ? nullptr : entry->shared; }

void bind_entry(nb::module_& module) {
  nb::class_<OwnEntry>(module, "QueueEntry")
      .def(
          "__init__",
          [](OwnEntry* self, std::optional<double> timeout, bool is_reservation) {
            const std::optional<std::chrono::milliseconds> limit = limit_of(timeout);
            new (self) OwnEntry;
            self->shared->timeout = limit;
            self->shared->is_reservation = is_reservation;
          },
          "timeout"_a = nb::none(), "is_reservation"_a = false)
      .def("copy",
           [](const OwnEntry& it, Address target, const Extents& target_strides, Address source,
              const Extents& source_strides, const Extents& shape, std::int64_t element_bytes) {
             it.shared->steps.emplace_back(
                 StridedCopy(target, target_strides, source, source_strides, shape, element_bytes));
           })
      .def("submit",
           [](const OwnEntry& it, const Call& call, Address input, Address output, Address scalar) {
             const Buffers buffers{pointer(input), pointer(output), {pointer(scalar)}};
             it.shared->steps.emplace_back(
                 [call, buffers](Communicator& own) { own.submit(call, buffers, {}); });
           })
      .def("exchange",
           [](const OwnEntry& it, std::string_view name, const Blocks& sent, const Blocks& received) {
             it.shared->steps.emplace_back([type = parse_type(name), sent, received](Communicator& own) {
               exchange(own, type, sent, received, 0);
             });
           })
      .def_prop_ro("number", [](const OwnEntry& it) { return it.shared->number.load(); })
      .def_prop_ro("is_done", [](const OwnEntry& it) { return it.shared->is_done.load(); })
      .def_prop_ro("has_failed", [](const OwnEntry& it) { return it.shared->is_done && it.shared->failure; })
      .def("check", [](const OwnEntry& it) {
        if (it.shared->is_done && it.shared->failure) std::rethrow_exception(it.shared->failure);
      });
}

struct OwnQueue {
  std::unique_ptr<HostQueue> queue;

  ~OwnQueue() {
    if (is_inherited()) std::ignore = queue.release();
    const ReleasedGil released;
    queue.reset();
  }

  // By a forked child, which has not the queue's thread, and must leave the parent's communicator alone.
  bool is_inherited() const { return getpid() != creator; }

  // A busy thread that gets the GIL keeps it for a whole turn, which is far longer than most calls. So while
  // there is one, a wait takes a turn of its own first.
  bool wait(const OwnEntry& entry, std::optional<double> seconds) {
    if (entry.shared->is_done) return true;
    if (!seconds && waits_with_gil > 0) {
      --waits_with_gil;
      if (queue->wait(entry.shared, gil_turn)) return true;
    }
    bool is_done = false;
    std::chrono::steady_clock::time_point ended;
    run_interruptibly(
        [&] {
          is_done = queue->wait(entry.shared, limit_of(seconds));
          ended = std::chrono::steady_clock::now();
        },
        [&] { queue->abort(); });
    if (std::chrono::steady_clock::now() - ended > gil_turn / 2) waits_with_gil = waits_until_next_try;
    return is_done;
  }

  static constexpr std::chrono::milliseconds gil_turn{5};  // CPython's default.
  static constexpr int waits_until_next_try = 100;
  int waits_with_gil = 0;
  pid_t creator = getpid();
};

void bind_queue(nb::module_& module) {
  nb::class_<OwnQueue>(module, "HostQueue")
      .def("__init__",
           [](OwnQueue* self, const Rank& rank, double timeout) {
             new (self) OwnQueue{std::make_unique<HostQueue>(rank.get(), duration_of(timeout))};
           })
      .def(
          "add",
          [](const OwnQueue& it, const OwnEntry& entry, const OwnEntry* reservation, bool is_awaited) {
            it.queue->add(entry.shared, shared_of(reservation), is_awaited);
          },
          "entry"_a, "reservation"_a.none(), "is_awaited"_a)
      .def("release", [](const OwnQueue& it, const OwnEntry& entry) { it.queue->release(entry.shared); })
      .def("keep_behind",
           [](const OwnQueue& it, const OwnEntry& reservation, const OwnEntry& entry) {
             it.queue->keep_behind(reservation.shared, entry.shared);
           })
      .def("wait", &OwnQueue::wait, "entry"_a, "timeout"_a = nb::none())
      .def(
          "notify",
          [](const OwnQueue& it, const OwnEntry* entry, std::uint64_t notice) {
            it.queue->notify(shared_of(entry), notice);
          },
          "entry"_a.none(), "notice"_a)
      .def(
          "next_notice", [](const OwnQueue& it) { return it.queue->next_notice(); }, WithoutGil())
      .def(
          "set_timeout",
          [](const OwnQueue& it, double seconds) { it.queue->set_timeout(duration_of(seconds)); },
          WithoutGil())
      .def(
          "abort", [](const OwnQueue& it) { it.queue->abort(); }, WithoutGil())
      .def_prop_ro("is_idle", [](const OwnQueue& it) { return it.queue->is_idle(); })
      .def("close", [](const OwnQueue& it) {
        run_interruptibly([&] { it.queue->close(); }, [&] { it.queue->abort(); });
      });
}

}  // namespace

void bind_queues(nb::module_& module) {
  bind_entry(module);
  bind_queue(module);
  module.def("exchange", [](const Rank& rank, std::string_view type, const Blocks& sent,
                            const Blocks& received, Address stream) {
    rank.run([&](Communicator& own) { exchange(own, parse_type(type), sent, received, stream); });
  });
  module.def("call_site", call_site, "Its code object and the offset of its instruction.");
}

}  // namespace lockstep::python
