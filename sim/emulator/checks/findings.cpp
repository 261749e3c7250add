#include "emulator/checks/findings.h"

#include <algorithm>
#include <cstdio>

#include "files/findings_log.h"
#include "lockstep/driver.h"
#include "vocabulary/text.h"

namespace lockstep::emulator {
namespace {

using Section = FindingsLog::Section;

// Findings are one if they are of one kind and at the same lines, whichever threads they caught.
std::string key_of(const Failure& finding) {
  std::set<std::string> places;
  for (const Party& party : finding.parties)
    places.insert(party.source.empty() ? party.kernel : party.source);
  if (places.empty()) return finding.message;
  return fmt::format("{} {}", name(finding.kind), join({places.begin(), places.end()}, " and "));
}

Json json_of(const std::vector<Party>& parties) {
  Json list = Json::list();
  for (const Party& party : parties) {
    Json entry = Json::object().set("action", party.action).set("gpu", party.gpu);
    if (party.block.empty()) {
      entry.set("operation", party.kernel);
    } else {
      entry.set("kernel", party.kernel).set("block", party.block).set("thread", party.thread);
      entry.set("source", party.source);
    }
    list.push(std::move(entry));
  }
  return list;
}

Json json_of(const Failure& finding, std::uint64_t seed) {
  return Json::object()
      .set("kind", finding.code == driver::not_supported ? "not_emulated" : name(finding.kind))
      .set("message", finding.message)
      .set("seed", seed)
      .set("parties", json_of(finding.parties));
}

void show(const std::string& message) {
  std::fflush(stdout);
  std::fprintf(stderr, "lockstep: %s\n", message.c_str());
}

}  // namespace

const char* describe(Idiom idiom) {
  constexpr const char* rules[] = {
      "a volatile or relaxed load that sees a fenced flag acquires",
      "a volatile or relaxed store publishes what had finished before its kernel began",
      "a shuffle or a vote follows its lanes' reads, and passes on what they have acquired",
      "a thread's reads before its flag, or before its barriers, precede the writes of whoever sees it",
      "several threads may store one value to one place",
      "a plain store or a copy may set a flag that others poll",
      "a plain load may look at a word just before a compare-and-swap, a minimum or a maximum",
      "128 bytes that a warp stores at once arrive whole"};
  return rules[static_cast<int>(idiom)];
}

void Findings::report(const Failure& finding) {
  if (finding.kind >= FindingKind::deadlock) throw Failure(finding);
  if (policy_.suppressions.cover(finding)) {
    FindingsLog::add(Section::suppressed, key_of(finding), json_of(finding, seed_));
    return;
  }
  if (!policy_.goes_on) throw Failure(finding);
  ++passed_over;
  if (record(finding)) show(finding.message);
}

bool Findings::record(const Failure& finding) {
  const std::string key = key_of(finding);
  return keys_.insert(key).second && FindingsLog::add(Section::findings, key, json_of(finding, seed_));
}

void Findings::note(Idiom idiom, const std::vector<Party>& example) {
  constexpr const char* names[] = {"fenced_flag", "earlier_work", "warp_exchange", "finished_reads",
                                   "same_value",  "plain_flag",   "plain_look",    "whole_line"};
  const char* const its_name = names[static_cast<int>(idiom)];
  noted_[static_cast<int>(idiom)] = true;
  std::string message = fmt::format("accepted, though only without --strict: {}", describe(idiom));
  for (const Party& party : example) message += "\n  " + party.describe();
  const Json entry =
      Json::object().set("idiom", its_name).set("message", message).set("parties", json_of(example));
  if (FindingsLog::add(Section::notes, its_name, entry)) show("note: " + message);
}

}  // namespace lockstep::emulator
