// The plan language, plan files and the verifier.
#include "lockstep/plan_file.h"
#include "native/bindings.h"
#include "native/path.h"

namespace lockstep::python {
namespace {

Precision precision_of(bool wide) { return wide ? Precision::wide : Precision::narrow; }

void bind_operands(nb::module_& module) {
  using Number = std::int64_t;
  nb::class_<Index>(module, "Index", "A number that may depend on the counter of a loop or a fan.")
      .def(nb::init_implicit<Number>(), "constant"_a)
      .def_static("counter", &Index::counter)
      .def("at", &Index::at, "counter"_a)
      .def(
          "through",
          [](const Index& index, std::vector<int> table) {
            return index.through(std::make_shared<const std::vector<int>>(std::move(table)));
          },
          "table"_a, "Looks this number up.")
      .def(
          "__add__", [](const Index& index, Number term) { return index + term; }, nb::is_operator())
      .def(
          "__radd__", [](const Index& index, Number term) { return term + index; }, nb::is_operator())
      .def(
          "__sub__", [](const Index& index, Number term) { return index - term; }, nb::is_operator())
      .def(
          "__rsub__", [](const Index& index, Number term) { return term - index; }, nb::is_operator())
      .def(
          "__mul__", [](const Index& index, Number factor) { return index * factor; }, nb::is_operator())
      .def(
          "__rmul__", [](const Index& index, Number factor) { return index * factor; }, nb::is_operator())
      .def(
          "__mod__", [](const Index& index, Number modulus) { return index % modulus; }, nb::is_operator());
  nb::class_<Operand>(module, "Operand", "A chunk of memory, or one end of a connection.")
      .def("of", &Operand::of, "rank"_a, nb::sig("def of(self, rank: Index | int) -> Operand"),
           "The same place in another rank's memory.")
      .def(
          "wide", [](const Operand& operand) { return operand.as(Precision::wide); },
          "Scratch or a connection in the type that reductions accumulate in.")
      .def("for_each", &Operand::for_each, "count"_a, "One operand for each counter value below `count`.");
  module.def("input", input, "chunk"_a, nb::sig("def input(chunk: Index | int) -> Operand"));
  module.def("output", output, "chunk"_a, nb::sig("def output(chunk: Index | int) -> Operand"));
  module.def(
      "scratch", [](const Index& chunk) { return scratch(chunk); }, "chunk"_a,
      nb::sig("def scratch(chunk: Index | int) -> Operand"));
  module.def("from_", from, "peer"_a, "channel"_a = 0,
             nb::sig("def from_(peer: Index | int, channel: Index | int = 0) -> Operand"));
  module.def("to", to, "peer"_a, "channel"_a = 0,
             nb::sig("def to(peer: Index | int, channel: Index | int = 0) -> Operand"));
}

void bind_builders(nb::module_& module) {
  nb::class_<LaneBuilder>(module, "Lane", "Appends steps to one lane.")
      .def("copy", &LaneBuilder::copy, "source"_a, "destinations"_a, "width"_a = 1)
      .def("reduce", &LaneBuilder::reduce, "sources"_a, "destinations"_a, "width"_a = 1)
      .def("finish", &LaneBuilder::finish, "sources"_a, "destinations"_a, "width"_a = 1,
           "The reduce that completes a result.")
      .def("switch_finish", &LaneBuilder::switch_finish, "source"_a, "destinations"_a, "width"_a = 1,
           "Finishes the sum of that chunk or channel of every rank, through the switch.")
      .def("multicast", &LaneBuilder::multicast, "source"_a, "destination"_a, "width"_a = 1,
           "Copies to that chunk or channel of every rank, through the switch.")
      .def("switch_finish_and_multicast", &LaneBuilder::switch_finish_and_multicast, "source"_a,
           "destination"_a, "width"_a = 1)
      .def("signal", &LaneBuilder::signal, "peer"_a, "channel"_a = 0,
           nb::sig("def signal(self, peer: Index | int, channel: Index | int = 0) -> None"))
      .def("wait", &LaneBuilder::wait, "peer"_a, "channel"_a = 0,
           nb::sig("def wait(self, peer: Index | int, channel: Index | int = 0) -> None"))
      .def("repeat", &LaneBuilder::repeat, "count"_a, "body"_a,
           "Runs the steps that `body` adds `count` times. It is called once, with the counter.")
      .def("after", &LaneBuilder::after, "other"_a,
           "What this lane does next comes after all that `other` has been given so far.");
  nb::class_<PlanBuilder>(module, "PlanBuilder", "Makes one rank's plan.")
      .def_prop_ro("rank", &PlanBuilder::rank)
      .def_prop_ro("ranks", &PlanBuilder::ranks)
      .def("split_blocks", &PlanBuilder::split_blocks, "pieces"_a)
      .def("set_depth", &PlanBuilder::set_depth, "messages"_a)
      .def(
          "allocate_scratch",
          [](PlanBuilder& builder, std::int64_t chunks, bool wide) {
            return builder.allocate_scratch(chunks, precision_of(wide));
          },
          "chunks"_a, nb::kw_only(), "wide"_a = false, "Returns the first of the chunks.")
      .def("add_lane", &PlanBuilder::add_lane, nb::keep_alive<0, 1>());
}

void bind_verifier(nb::module_& module) {
  nb::class_<Verdict>(module, "Verdict", "What the verifier found. The properties hold only if it is ok.")
      .def_ro("ok", &Verdict::ok)
      .def("__bool__", [](const Verdict& verdict) { return verdict.ok; })
      .def_prop_ro("problems",
                   [](const Verdict& verdict) {
                     std::vector<std::string> lines;
                     lines.reserve(verdict.problems.size());
                     for (const Problem& problem : verdict.problems) lines.push_back(problem.text());
                     return lines;
                   })
      .def_ro("needs_even_pieces", &Verdict::needs_even_pieces)
      .def_ro("touches_peer_scratch", &Verdict::touches_peer_scratch)
      .def_ro("touches_peer_buffers", &Verdict::touches_peer_buffers)
      .def(
          "gives_reference_bits",
          [](const Verdict& verdict, std::string_view type, std::string_view op) {
            return verdict.gives_reference_bits(parse_type(type), parse_op(op));
          },
          "type"_a, "op"_a = "sum");
  nb::class_<PlanSet>(module, "PlanSet", "Every rank's plan for one collective.")
      .def_static(
          "read", [](const Path& path) { return read_plan_file(path.text); }, "path"_a, WithoutGil(),
          "Lockstep's JSON, MSCCL's XML or MSCCL++'s JSON.")
      .def(
          "write", [](const PlanSet& set, const Path& path) { write_plan_file(path.text, set); }, "path"_a)
      .def(
          "verify", [](const PlanSet& set) { return verify(set); }, WithoutGil())
      .def_ro("name", &PlanSet::name)
      .def_prop_ro("collective", [](const PlanSet& set) { return name(set.collective); })
      .def_ro("ranks", &PlanSet::ranks)
      .def_ro("notes", &PlanSet::notes, "What reading the file assumed or changed.");
}

}  // namespace

void bind_plans(nb::module_& module) {
  bind_operands(module);
  bind_builders(module);
  bind_verifier(module);
}

}  // namespace lockstep::python
