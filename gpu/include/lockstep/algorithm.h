// One interface for every algorithm, built in or a user's, whether a plan or a native kernel.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/call.h"
#include "lockstep/layout.h"
#include "lockstep/plan_builder.h"
#include "lockstep/verify.h"

#pragma GCC visibility push(default)
namespace lockstep {

class AlgorithmCollection;

// How much of every other rank's memory a rank can touch. Each level includes those before it.
enum class PeerAccess {
  messages,  // Connections and semaphores only.
  scratch,
  buffers,  // The call's inputs and outputs too.
};

// How GPUs pass a plan's messages. The host has one way.
enum class Protocol {
  simple,   // The data, a fence and a flag.
  packets,  // A flag beside each word, as in NCCL's LL: twice the bytes, but no fence and no handshake.
};

struct Request {
  int ranks() const { return layout.ranks; }

  const Call& call;
  const Layout& layout;
  PeerAccess access = PeerAccess::messages;
  Placement placement = Placement::any;  // Of this call's buffers; `any` if the ranks differ.
  bool on_host = false;                  // The ranks run on CPUs, and the layout's links mean nothing.
  bool has_switch = false;               // An NVSwitch can add for all ranks, and multicast to them.
  Protocol protocol = Protocol::simple;  // That of the algorithm which is asked.
  // On the host, the ranks that share one way to a network, or 0. It joins the nodes or, if there is only
  // one, the ranks.
  int network_users = 0;
};

// A kernel that takes kernels::Arguments. Each rank gets the same number of blocks, all resident together.
struct NativeKernel {
  const void* image = nullptr;  // A fatbin, a cubin or PTX text. Null: the library's own.
  std::string name;
  std::size_t useful_threads = 1;  // For each rank; the launch has no more than it needs for these.
  std::size_t shared_bytes = 0;    // Dynamic shared memory for each block.
  std::size_t packet_bytes = 0;    // The least that it needs of each rank's packet area.
  bool ranks_wait = true;          // False if ranks that share a launch never wait for each other.
};

struct Algorithm {
  std::string name;
  std::string summary;
  std::vector<Collective> collectives;

  // Makes one rank's plan. It may depend on anything in the request but the counts and the placement.
  std::function<void(const Request&, PlanBuilder&)> plan;

  // The rest is optional.
  // Why it does not apply to a request, or "" if it does.
  std::function<std::string(const Request&)> obstacle;
  // Whether it gives the reference's bits when the order matters. Reproducible mode takes no others.
  std::function<bool(const Request&)> reference_order;
  // The expected time, for the default selector. Without it, the time is estimated from the plan.
  std::function<double(const Request&)> estimate_us;
  // Whether every rank's plan has the same steps as rank 0's, but for the ranks and chunks that they name. A
  // process then makes only its own ranks' plans and their peers', and not each once to find the largest.
  std::function<bool(const Request&)> ranks_are_alike;
  // What GPUs run in place of the plan. The kernel must follow the plan.
  std::function<NativeKernel(const Request&)> native;

  // Any name with the suffix "/packets" or "/simple" stands for that algorithm's plan in that protocol.
  Protocol protocol = Protocol::simple;

  // Set if its plans are known to be right. A communicator proves any other plan before it first runs it.
  bool proved = false;
  // Set if its plans are right only when the count is a multiple of their pieces, which must then be equal.
  bool even_pieces = false;
  // Set if its plans and its kernel keep partial results and premul_sum's products wide in each call that
  // needs_wide_partials(). A communicator widens any other plan, and refuses any other kernel for such a call
  // unless it gives the reference's floats.
  bool keeps_partials_wide = false;

  // Makes the algorithm that "name:parameters" stands for, or throws an Error that says what is allowed. The
  // collection names the result.
  std::function<Algorithm(std::string_view parameters, const AlgorithmCollection&)> with_parameters;
  // Parameters, or "/packets", that selectors are offered beside the plain algorithm.
  std::vector<std::string> variants;
};

// For with_parameters: the whole number in `text`. An Error calls it `what`.
int parse_parameter(std::string_view text, std::string_view what, int least, int most);

using SharedAlgorithm = std::shared_ptr<const Algorithm>;

}  // namespace lockstep
#pragma GCC visibility pop
