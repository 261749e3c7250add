// A case: calls to make, and the conditions to make them under. docs/cases.md describes the file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "files/json_reader.h"
#include "files/json_writer.h"
#include "harness/cases/job.h"
#include "harness/cases/pattern.h"
#include "lockstep/call.h"
#include "lockstep/collection.h"
#include "lockstep/emulator.h"
#include "lockstep/reference.h"
#include "lockstep/topology.h"

namespace lockstep::harness {

using reference::Bytes;

// One value for all ranks, or one for each.
template <class T>
struct PerRank {
  T operator[](int rank) const { return values.empty() ? T{} : values[values.size() == 1 ? 0 : rank]; }
  std::vector<T> values;
};

// One rank gives another value for a field than the others. Every rank must get an error that names it, and
// outside a job nothing is written.
struct Disagreement {
  int rank;
  std::string field;
  bool is_zero = false;    // The other value, of a count.
  bool by_others = false;  // It is they who give the other value.
};

struct CaseCall {
  Call call;
  Pattern pattern = Pattern::random;
  std::vector<Bytes> inputs;          // Pattern::listed only.
  std::optional<std::uint64_t> seed;  // Of its inputs. Default: its position in the case.
  std::uint64_t first_index = 0;      // Where in the pattern its inputs begin.
  std::vector<Bytes> scalars;         // Empty: from the seed.
  bool device_scalars = false;
  PerRank<bool> in_place;
  PerRank<std::size_t> offset;
  PerRank<std::size_t> output_offset;  // Empty: as `offset`.
  bool unused_buffers = false;         // Give buffers that a rank does not use, in place of null.
  std::vector<std::optional<std::uint32_t>> expect_crc32;

  int stream = 0;
  int communicator = 0;
  std::optional<int> group;    // Neighbours with one number are made in one group.
  std::optional<int> capture;  // Likewise in one graph.
  int graph_replays = 0;
  bool in_stream = false;       // Its stream writes its inputs just before, and takes its results just after.
  bool point_to_point = false;  // As grouped sends and receives.
  std::optional<Disagreement> disagree;

  // Only in a job.
  std::optional<Regroup> before;
  bool is_tagged = false;      // As a Mailbox's sends and receives.
  bool is_registered = false;  // Its buffers are in RegisteredMemory.
};

struct Delay {
  int rank;
  int call;  // The rank is held up before this one.
  int duration_us;
};

struct CaseSettings {
  std::size_t scratch_bytes = 0;
  bool own_scratch = false;  // The harness supplies it.
  std::uint32_t first_epoch = 0;
  int gpus = 0;     // Without a topology, rank r is on GPU r mod gpus. 0: a GPU each, up to eight.
  int threads = 1;  // Host threads that share the ranks out.
  LaunchShape launch;
  int max_blocks = 0;
  std::optional<bool> multicast;  // Whether emulated GPUs offer it. By default, if the topology would.
  emulator::Shape device;
  bool guards =
      true;  // Without them a buffer ends where its allocation does, so the emulator sees a read past it.
  bool detect_races = true;
  int timeout_ms = 60000;
};

struct Case {
  std::string note;  // For people.
  int ranks = 1;
  std::uint64_t seed = 1;
  std::vector<CaseCall> calls;
  std::optional<Topology> topology;
  CaseSettings settings;
  std::vector<Delay> delays;
  std::vector<int>
      abort_order;  // After the calls, these communicators are left stuck, then aborted in this order.
  std::optional<CaseJob> job;
};

inline constexpr int case_version = 1;
inline constexpr int max_streams = 16;  // And communicators.
inline constexpr int max_graph_replays = 1000;

using lockstep::name;
std::string_view name(Pattern pattern);

Case case_from_json(const JsonField& root);
Json case_to_json(const Case& test_case);

// Whether a case may give the call `point_to_point`, and which fields it may disagree on.
bool can_be_messages(Collective collective);
std::vector<std::string> disagreeable_fields(const Call& call, int ranks);
bool can_be_registered(const CaseCall& step);  // Whether all ranks have buffers of one size and offset.
Call call_by(const CaseCall& step, int rank, int ranks);  // With its part in any disagreement.

// One past the last call of the group, or the lone call, that begins at `first`.
std::size_t group_end(const Case& test_case, std::size_t first);
std::size_t graph_end(const Case& test_case, std::size_t first);  // Likewise, of a capture or else a group.

// The case for some of its ranks, in the order given. It is no job. Listed inputs stay if they still fit.
Case restricted_to(Case test_case, std::span<const int> ranks);

// Each rank's GPU: spread evenly over the topology's nodes, and round their GPUs.
std::vector<int> place_ranks(const Case& test_case);

}  // namespace lockstep::harness
