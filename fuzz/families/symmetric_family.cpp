// Symmetric memory on the emulator: programs of one-sided operations and team collectives, and halo
// exchanges. Both are drawn with the machine that they run on.
#include <algorithm>

#include "fuzz/families/families.h"
#include "fuzz/families/halo_check.h"
#include "fuzz/families/heap_machine.h"
#include "fuzz/families/symmetric_program.h"

namespace lockstep::fuzz {
namespace {

bool has_emulator(const Scope& scope) {
  const harness::SweepFilter& only = scope.filter;  // Whoever narrows the calls wants none of these programs.
  return std::any_of(scope.subjects.begin(), scope.subjects.end(), harness::has_own_machine) &&
         !only.topology &&
         only.collectives.size() + only.types.size() + only.ops.size() + only.counts.size() +
                 only.algorithms.size() ==
             0;
}

int draw_heap_ranks(Draw& draw, const Scope& scope) {
  return scope.filter.ranks.empty() ? draw.pick({1, 2, 2, 3, 3, 4, 4, 5, 6, 9, 11})
                                    : std::min(draw.among(scope.filter.ranks), 16);
}

Json with_machine(const HeapMachine& machine, const SymmetricProgram& program) {
  return Json::object().set("machine", machine.json()).set("program", to_json(program));
}

Json draw_symmetric(Draw& draw, const Scope& scope) {
  const HeapMachine machine = HeapMachine::drawn(draw);
  return with_machine(machine, draw_symmetric_program(draw, draw_heap_ranks(draw, scope)));
}

void check_symmetric(const JsonField& field, Testbed& testbed, Verdict& verdict) {
  field.allow_only({"machine", "program"});
  const HeapMachine machine = HeapMachine::read(field["machine"]);
  const SymmetricProgram program = read_symmetric_program(field["program"]);
  try_on(machine, program.ranks, testbed, verdict, [&](const auto& ranks, const auto& streams) {
    return run_symmetric_program(program, symmetric::Heap(ranks, program.heap_bytes(), {.teams = 8}),
                                 streams);
  });
}

std::vector<Json> smaller_symmetric(const JsonField& field) {
  const HeapMachine machine = HeapMachine::read(field["machine"]);
  const SymmetricProgram program = read_symmetric_program(field["program"]);
  std::vector<Json> smaller;
  const auto offer = [&](const std::function<void(SymmetricProgram&)>& change) {
    SymmetricProgram changed = program;
    change(changed);
    if (to_json(changed).line() != to_json(program).line()) smaller.push_back(with_machine(machine, changed));
  };
  for (std::size_t i = 0; i < program.steps.size(); ++i)
    offer([&](SymmetricProgram& it) { it.steps.erase(it.steps.begin() + i); });
  if (!program.splits.empty()) offer([](SymmetricProgram& it) { it.splits.pop_back(); });
  for (int ranks = 1; ranks < program.ranks; ++ranks) offer([&](SymmetricProgram& it) { it.ranks = ranks; });
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    offer([&](SymmetricProgram& it) { it.steps[i].team = 0; });
    for (const auto number : {&SymmetricStep::count, &SymmetricStep::to, &SymmetricStep::from})
      offer([&](SymmetricProgram& it) { it.steps[i].*number /= 2; });
  }
  return smaller;
}

struct HaloProgram {
  static HaloProgram read(const JsonField& field) {
    field.allow_only({"machine", "ranks", "puts", "cubed_sphere", "blocks_x", "blocks_y", "cells_x",
                      "cells_y", "cell_bytes", "halo", "corners", "owners"});
    const auto number = [&](const char* key, int most) {
      return static_cast<int>(field[key].integer(1, most));
    };
    HaloProgram program{
        HeapMachine::read(field["machine"]),
        number("ranks", 64),
        field["puts"].boolean(),
        {field["cubed_sphere"].boolean() ? HaloGrid::Surface::cubed_sphere : HaloGrid::Surface::periodic,
         number("blocks_x", 8), number("blocks_y", 8), number("cells_x", 16), number("cells_y", 16),
         static_cast<std::size_t>(number("cell_bytes", 64)), number("halo", 16), field["corners"].boolean()}};
    for (const JsonField& owner : field["owners"].list())
      program.grid.owners.push_back(static_cast<int>(owner.integer(0, 63)));
    program.grid.validate(program.ranks);
    return program;
  }

  Json json() const {
    return Json::object()
        .set("machine", machine.json())
        .set("ranks", ranks)
        .set("puts", puts)
        .set("cubed_sphere", grid.surface == HaloGrid::Surface::cubed_sphere)
        .set("blocks_x", grid.blocks_x)
        .set("blocks_y", grid.blocks_y)
        .set("cells_x", grid.cells_x)
        .set("cells_y", grid.cells_y)
        .set("cell_bytes", grid.cell_bytes)
        .set("halo", grid.halo)
        .set("corners", grid.corners)
        .set("owners", grid.owners);
  }

  HeapMachine machine;
  int ranks;
  bool puts;
  HaloGrid grid;
};

Json draw_halos(Draw& draw, const Scope& scope) {
  const int ranks = draw_heap_ranks(draw, scope);
  return HaloProgram{HeapMachine::drawn(draw), ranks, !draw.one_in(4), draw_grid(draw, ranks)}.json();
}

void check_halo_program(const JsonField& field, Testbed& testbed, Verdict& verdict) {
  using symmetric::HaloExchange;
  const HaloProgram program = HaloProgram::read(field);
  const HaloGrid& grid = program.grid;
  try_on(program.machine, program.ranks, testbed, verdict, [&](const auto& ranks, const auto& streams) {
    HaloExchange exchange =
        program.puts
            ? HaloExchange(
                  symmetric::Heap(ranks, HaloExchange::heap_bytes(grid, program.ranks), {.teams = 2}), grid)
            : HaloExchange(ranks, grid);
    const std::string failure = check_halos(exchange, grid, ranks, streams);
    return failure.empty() && !program.puts && program.machine.processes == 1
               ? check_grids_are_compared(grid, ranks, streams)
               : failure;
  });
}

std::vector<Json> smaller_halos(const JsonField& field) {
  const HaloProgram program = HaloProgram::read(field);
  std::vector<HaloProgram> changed(7, program);
  changed[0].grid.owners.clear();
  changed[1].ranks = (program.ranks + 1) / 2;
  changed[2].grid.blocks_x = changed[2].grid.blocks_y = 1;
  changed[3].grid.halo = 1;
  changed[4].grid.cells_x = changed[4].grid.cells_y =
      std::min(program.grid.cells_x, program.grid.cells_y) - 1;
  changed[5].grid.corners = false;
  changed[6].grid.cell_bytes = 1;
  std::vector<Json> smaller;
  for (const HaloProgram& one : changed) {
    if (one.json().line() != program.json().line()) smaller.push_back(one.json());
  }
  return smaller;
}

}  // namespace

Family symmetric_family() {
  return {"symmetric",
          "one-sided operations and team collectives equal the reference",
          6,
          has_emulator,
          draw_symmetric,
          check_symmetric,
          smaller_symmetric};
}

Family halos_family() {
  return {
      "halos",      "a halo exchange equals the reference", 1, has_emulator, draw_halos, check_halo_program,
      smaller_halos};
}

}  // namespace lockstep::fuzz
