#include "observe/result_comparison.h"

#include <algorithm>
#include <set>

#include "lockstep/crc32.h"
#include "lockstep/gpu.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

bool shares_result(const Operation& operation) {
  const Collective collective = regular_form(operation.call.collective);
  return operation.kind == Operation::Kind::collective && !operation.output.empty() &&
         (collective == Collective::all_reduce || collective == Collective::broadcast ||
          collective == Collective::all_gather);
}

// Nothing for a call that was only captured.
std::optional<std::uint32_t> crc_of_result(const Operation& operation, const Device& device) {
  if (device.gpu() == nullptr) return crc32(operation.output);
  const Gpu::Current current(*device.gpu());
  if (device.gpu()->capture_id(operation.stream) != 0) return std::nullopt;
  std::vector<std::byte> window(std::min<std::size_t>(operation.output.size(), 4 << 20));
  std::uint32_t crc = 0;
  for (std::size_t offset = 0; offset < operation.output.size(); offset += window.size()) {
    const std::size_t bytes = std::min(window.size(), operation.output.size() - offset);
    device.copy(window.data(), operation.output.data() + offset, bytes, operation.stream);
    device.synchronize(operation.stream);
    crc = crc32(std::span(window).first(bytes), crc);
  }
  return crc;
}

std::string describe_difference(const std::map<std::uint32_t, std::vector<int>>& ranks_by_crc) {
  constexpr std::size_t most_listed = 8;
  std::size_t voters = 0;
  for (const auto& [crc, ranks] : ranks_by_crc) voters += ranks.size();
  std::vector<std::string> parts;
  std::vector<int> odd;
  for (auto [crc, ranks] : ranks_by_crc) {
    std::ranges::sort(ranks);
    if (2 * ranks.size() <= voters) odd.insert(odd.end(), ranks.begin(), ranks.end());
    if (parts.size() < most_listed)
      parts.push_back(fmt::format("{} on {}", format_crc32(crc), describe_ranks(ranks)));
  }
  std::ranges::sort(odd);
  const char* are_odd = odd.size() == 1 ? " is the odd one out" : " are the odd ones out";
  return fmt::format("{} (CRC-32 {}{})",
                     odd.size() == voters ? "no result has a majority" : describe_ranks(odd) + are_odd,
                     join(parts, "; "), ranks_by_crc.size() > most_listed ? "; and more" : "");
}

}  // namespace

ResultComparison::ResultComparison(const CommContext& comm) : comm_(comm), launched_(comm.ranks()) {
  comm.group->proxy.serve(Service::results, {[this](int, const MessageHeader& header, const Payload& call) {
                            const auto& words = header.words;
                            hear(words[0], static_cast<int>(words[1]), static_cast<Word>(header.kind),
                                 words[2], net::text_of(call.bytes));
                          }});
}

ResultComparison::~ResultComparison() { comm_.group->proxy.end(Service::results); }

void ResultComparison::prepare(std::span<Operation> group) {
  std::set<int> ranks;
  const bool is_one_call = std::ranges::all_of(group, [&](const Operation& it) {
    return it.comm == group[0].comm && it.kind == Operation::Kind::collective && ranks.insert(it.rank).second;
  });
  for (Operation& operation : group) operation.observed.is_late = !is_one_call;
}

void ResultComparison::launched(std::span<Operation* const> operations) {
  if (!shares_result(*operations[0])) return;
  for (Operation* operation : operations) {
    operation->observed.result = ++launched_[operation->rank];
    if (operation->observed.is_late) post(*operation, Word::late);
  }
}

void ResultComparison::report(const Operation& operation, std::span<const Operation> group) {
  const auto overwrites = [&](const Operation& later) { return overlap(operation.output, later.output); };
  const bool is_gone =
      operation.observed.is_late && std::any_of(&operation + 1, group.data() + group.size(), overwrites);
  const std::optional<std::uint32_t> crc =
      is_gone ? std::nullopt : crc_of_result(operation, comm_.devices[operation.rank]);
  comm_.abort().check();  // The output of a call that was cut short means nothing.
  post(operation, crc ? Word::crc : Word::unknown, crc.value_or(0));
}

void ResultComparison::post(const Operation& operation, Word word, std::uint32_t crc) {
  const std::string call = operation.describe();
  const MessageHeader header{
      .kind = static_cast<std::uint32_t>(word),
      .words = {operation.observed.result, static_cast<std::uint64_t>(operation.rank), crc}};
  for (int process = 0; process < comm_.group->processes(); ++process) {
    if (process != comm_.group->self())
      comm_.group->proxy.send(process, Service::results, header, net::bytes_of(call));
  }
  hear(operation.observed.result, operation.rank, word, crc, call);
}

void ResultComparison::hear(std::uint64_t number, int rank, Word word, std::uint32_t crc,
                            std::string_view call) {
  std::unique_lock lock(mutex_);
  Round& round = rounds_[number];
  round.heard.insert(rank);
  if (word == Word::crc) round.ranks_by_crc[crc].push_back(rank);
  if (std::ssize(round.heard) == comm_.ranks()) comm_.abort().bell.ring();
  if (word == Word::late || ++round.final_words < comm_.ranks()) return;
  const bool is_first_failure = round.ranks_by_crc.size() > 1 && !verdict_;
  if (is_first_failure) {
    verdict_.emplace(ErrorCode::corrupt,
                     fmt::format("ranks got different results from {}, compared call {}: {}", call, number,
                                 describe_difference(round.ranks_by_crc)));
  }
  rounds_.erase(number);
  lock.unlock();
  if (is_first_failure) comm_.abort().fail(*verdict_);
}

void ResultComparison::await_verdict(const Operation& operation) {
  AbortState& abort = comm_.abort();
  std::vector<int> missing;
  net::Wait wait = abort.wait(nullptr, &abort.bell);
  wait.longest_sleep = std::chrono::milliseconds(1);
  const net::WaitResult result = wait.until([&] {
    const bool heard = comm_.group->proxy.progress();
    const std::lock_guard lock(mutex_);
    if (verdict_) throw Error(*verdict_);
    const auto round = rounds_.find(operation.observed.result);
    missing.clear();
    for (int rank = 0; round != rounds_.end() && rank < comm_.ranks(); ++rank) {
      if (!round->second.heard.contains(rank)) missing.push_back(rank);
    }
    return missing.empty() ? net::Poll::done : heard ? net::Poll::busy : net::Poll::idle;
  });
  if (result == net::WaitResult::done) return comm_.group->proxy.hand_over();  // The others await its CRC.
  abort.check();
  fail(ErrorCode::timeout, "the time-out of {} ms ran out: rank {} waits for the CRC-32 of {} from {}",
       abort.timeout.load().count(), operation.rank, operation.describe(), describe_ranks(missing));
}

}  // namespace lockstep
