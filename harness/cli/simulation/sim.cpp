#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/simulation/machine_flags.h"
#include "cli/simulation/training_flags.h"

namespace lockstep::cli {
namespace {

ExitStatus simulate(const Arguments& arguments) {
  if (arguments.has("--workload")) {
    refuse_flags(arguments,
                 {"--collective", "--bytes", "--type", "--root", "--algorithm", "--data", "--no-symmetry"},
                 "is for one collective, and does not go with --workload");
    return simulate_workload(arguments);
  }
  refuse_training_flags(arguments, "needs --workload");
  refuse_flags(arguments, {"--slow-gpu", "--placement", "--ecmp", "--assume-world"}, "needs --workload");
  return simulate_collective(arguments);
}

}  // namespace

Command sim_command() {
  Command command{
      "sim",
      "Predict the time of a collective or of a training step on a cluster",
      {{"--topology", "A preset, `local` or a file, with the usual values for its hardware"},
       {"--model", "A machine from `lockstep calibrate`"},
       {"--nodes", "Nodes in the job (default: the workload's, or the topology's)"},
       {"--gpus-per-node", "GPUs that the job uses on each (default: all)"},
       {"--library", "lockstep or nccl (default: lockstep, or what the model was fitted to)"},
       {"--straggler", "RANK:DELAY_US; may be repeated"},
       {"--slow-link", "LINK:SPEED, as in 'node0/nic0->leaf0.rail0:0.5'; may be repeated"},
       {"--dead-link", "A link that traffic must go round; may be repeated"},
       {"--oversubscription", "A leaf switch's bandwidth down over its bandwidth up"},
       {"--registered", "GPUs reach each other's buffers, which are registered or in one process",
        Flag::toggle},
       {"--staged", "Pass messages between nodes through the hosts' memory, as without GPUDirect",
        Flag::toggle},
       {"--report", "Write an HTML page"},
       {"--trace", "Write the step, or the last size's call, as Perfetto JSON"},
       gpu_flag,
       seed_flag,
       {"--collective", "Default: all_reduce, or a plan file's"},
       {"--bytes", "Comma list, as in nccl-tests' size column (default: 1K to 1G)"},
       {"--type", "Default: f32"},
       {"--root", "Default: 0, or a plan file's"},
       {"--algorithm",
        "One of Lockstep's, a plan file, or NCCL's such as tree or ring/ll128. A comma list, or `all`, "
        "compares them"},
       {"--data", "Also move real values through the plans, and check their CRCs", Flag::toggle},
       {"--no-symmetry", "Simulate every rank", Flag::toggle},
       {"--workload", "A model's config.json, or PyTorch profiler traces: files or a folder", Flag::words},
       {"--slow-gpu", "RANK:SPEED of its computation, as in 5:0.8; may be repeated"},
       {"--placement", "packed, or scattered: the nodes are in no order on the leaf switches"},
       {"--ecmp",
        "Hash each connection's N flows onto uplinks, where they may collide (default: spread evenly)"},
       {"--assume-world", "A trace's calls that name no group are of all ranks", Flag::toggle}},
      simulate};
  command.flags.insert(command.flags.end(), std::begin(training_flags), std::end(training_flags));
  return command;
}

}  // namespace lockstep::cli
