// Communicators on raw addresses. Whatever may take the library's lock gives up the GIL first, since a rank
// that holds that lock may be about to call a selector.
#include <cstring>

#include "lockstep/communicator.h"
#include "lockstep/interface.h"
#include "native/callback.h"
#include "native/interrupt.h"
#include "native/rank.h"

namespace lockstep::python {
namespace {

UniqueId id_from(const nb::bytes& bytes) {
  UniqueId id;
  if (bytes.size() != id.bytes.size())
    refuse("id has {} bytes; one from make_unique_id has {}", bytes.size(), id.bytes.size());
  std::memcpy(id.bytes.data(), bytes.data(), id.bytes.size());
  return id;
}

Job job_over(std::function<std::vector<nb::bytes>(nb::bytes, double)> exchange) {
  return Job::from_exchange(
      [gather = std::move(exchange)](const std::string& mine, std::chrono::milliseconds timeout) {
        return call_back(
            "the exchange",
            [&] {
              std::vector<std::string> all;
              for (const nb::bytes& one : gather(nb::bytes(mine.data(), mine.size()), timeout.count() / 1e3))
                all.emplace_back(one.c_str(), one.size());
              return all;
            },
            ErrorCode::network);
      });
}

// For what has no communicator yet to abort. The caller runs it on a thread that it can leave behind.
template <class Make>
std::vector<Rank> new_ranks(const Make& make) {
  std::vector<Communicator> made;
  run_interruptibly([&] { made = make(); }, [] {});
  std::vector<Rank> ranks;
  ranks.reserve(made.size());
  for (Communicator& communicator : made) ranks.emplace_back(std::move(communicator));
  return ranks;
}

std::vector<Communicator> listed(std::optional<Communicator> communicator) {
  std::vector<Communicator> list;
  if (communicator) list.push_back(std::move(*communicator));
  return list;
}

void run_group(const std::vector<const Rank*>& ranks, const std::function<void()>& calls) {
  std::vector<std::shared_ptr<Communicator>> members;
  members.reserve(ranks.size());
  for (const Rank* rank : ranks) members.push_back(rank->get());
  run_interruptibly([&] { group(calls); },
                    [members] {
                      for (const auto& member : members) member->abort();
                    });
}

void bind_setup(nb::module_& module) {
  nb::class_<Settings>(module, "Settings", "How to make a communicator. Every rank gives the same.")
      .def(
          "__init__",
          [](Settings* self, double timeout, bool reproducible, bool wide_partials, bool compare_results,
             std::size_t scratch_bytes, const std::string& transport,
             const std::optional<AlgorithmCollection>& algorithms, const std::optional<Layout>& layout,
             int max_blocks, bool uses_switch) {
            new (self) Settings{.scratch_bytes = scratch_bytes,
                                .timeout = duration_of(timeout),
                                .reproducible = reproducible,
                                .wide_partials = wide_partials,
                                .compare_results = compare_results,
                                .transport = transport,
                                .algorithms = algorithms ? *algorithms : AlgorithmCollection(),
                                .layout = layout,
                                .max_blocks = max_blocks,
                                .uses_switch = uses_switch};
          },
          nb::kw_only(), "timeout"_a = 300.0, "reproducible"_a = false, "wide_partials"_a = false,
          "compare_results"_a = false, "scratch_bytes"_a = 0, "transport"_a = "", "algorithms"_a = nb::none(),
          "layout"_a = nb::none(), "max_blocks"_a = 0, "uses_switch"_a = true, "`timeout` is in seconds.");
  module.def(
      "make_unique_id", [] { return nb::bytes(make_unique_id().bytes.data(), sizeof(UniqueId)); },
      "Starts a rendezvous in this process, which must live until all ranks have joined.");
  module.def("set_default_interface", set_default_interface);
  module.def("set_default_interface_from_list", set_default_interface_from_list);
  nb::class_<Job>(module, "Job", "One participant's way to meet the others.")
      .def_static(
          "from_id",
          [](const nb::bytes& id, int size, std::vector<int> ranks) {
            return Job::from_id(id_from(id), size, std::move(ranks));
          },
          "id"_a, "size"_a, "ranks"_a, "This participant holds `ranks`, of `size` in all.")
      .def_static("from_environment", &Job::from_environment, "From what mpirun, srun or torchrun set.")
      .def_static("from_exchange", job_over, "exchange"_a,
                  "Over `exchange(mine, timeout)`, which returns what every participant gave, in one order.");
  module.def("create", [](const std::vector<Device>& devices, const Settings& settings) {
    return new_ranks([&] { return Communicator::create(devices, settings); });
  });
  module.def("join", [](const Job& job, const std::vector<Device>& devices, const Settings& settings) {
    return new_ranks([&] { return Communicator::join(job, devices, settings); });
  });
  module.def("split", [](const Rank& rank, int color, int key) {
    return new_ranks([&, parent = rank.get()] { return listed(parent->split(color, key)); });
  });
  module.def("shrink", [](const Rank& rank, const std::vector<int>& left_out) {
    return new_ranks([&, parent = rank.get()] { return listed(parent->shrink(left_out)); });
  });
  module.def("grow", [](const Rank& rank, const nb::bytes& id, int size) {
    return new_ranks(
        [parent = rank.get(), job = id_from(id), size] { return listed(parent->grow(job, size)); });
  });
}

void bind_rank(nb::module_& module) {
  nb::class_<Rank>(module, "Rank")
      .def_prop_ro("rank", [](const Rank& it) { return it.get()->rank(); })
      .def_prop_ro("size", [](const Rank& it) { return it.get()->size(); })
      .def_prop_ro("device", [](const Rank& it) { return it.get()->device(); })
      .def_prop_ro("transports", [](const Rank& it) { return it.get()->transports(); })
      .def_prop_ro("lost_ranks", [](const Rank& it) { return it.get()->lost_ranks(); })
      .def(
          "submit",
          [](const Rank& it, const Call& call, Address input, Address output, Address stream, Address scalar,
             bool scalar_on_device) {
            const Buffers buffers{pointer(input), pointer(output), {pointer(scalar), scalar_on_device}};
            it.run([&](Communicator& own) { own.submit(call, buffers, stream_at(stream)); });
          },
          "call"_a, "input"_a, "output"_a, "stream"_a, "scalar"_a = 0, "scalar_on_device"_a = false)
      .def("send",
           [](const Rank& it, Address data, std::size_t count, std::string_view type, int peer,
              Address stream) {
             it.run([&](Communicator& own) {
               own.send(pointer(data), count, parse_type(type), peer, stream_at(stream));
             });
           })
      .def("receive",
           [](const Rank& it, Address data, std::size_t count, std::string_view type, int peer,
              Address stream) {
             it.run([&](Communicator& own) {
               own.receive(pointer(data), count, parse_type(type), peer, stream_at(stream));
             });
           })
      .def("decide",
           [](const Rank& it, const Call& call) {
             Decision decision;
             it.run([&](Communicator& own) { decision = own.decide(call); });
             return decision;
           })
      .def("synchronize",
           [](const Rank& it, Address stream) {
             it.run([&](Communicator& own) { own.synchronize(stream_at(stream)); });
           })
      .def("check", [](const Rank& it) { it.run([](Communicator& own) { own.check(); }); })
      .def("set_timeout", [](const Rank& it, double seconds) { it.get()->set_timeout(duration_of(seconds)); })
      .def("abort", &Rank::abort)
      .def("close", &Rank::close);
  module.def("group", run_group);
}

}  // namespace

void bind_communicators(nb::module_& module) {
  bind_rank(module);
  bind_setup(module);
}

}  // namespace lockstep::python
