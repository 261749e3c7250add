// Tuning profiles: their JSON form, the selector that follows one, and its mark on a collection.
#include "lockstep/profile.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "files/json_reader.h"
#include "files/json_writer.h"
#include "files/text_file.h"
#include "lockstep/crc32.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

constexpr int format_version = 1;
constexpr int most_blocks = 65535;
constexpr int most_threads = 1024;

ProfileEntry read_entry(const JsonField& field) {
  field.allow_only({"collective", "type", "type_bytes", "reproducible", "min_bytes", "max_bytes", "algorithm",
                    "blocks", "threads", "time_us", "measured_bytes"});
  ProfileEntry entry{.algorithm = field["algorithm"].string()};
  if (entry.algorithm.empty()) field["algorithm"].refuse("it must name an algorithm");
  entry.collective = field["collective"].parsed_by(parse_collective);
  if (const auto type = field.find("type")) entry.type = type->parsed_by(parse_type);
  if (const auto size = field.find("type_bytes")) {
    entry.type_bytes = size->integer(1, 8);
    if (!std::has_single_bit(entry.type_bytes)) size->refuse("it must be 1, 2, 4 or 8");
    if (entry.type && size_of(*entry.type) != entry.type_bytes)
      size->refuse("it is not the size of the entry's type");
  }
  if (const auto mode = field.find("reproducible")) entry.reproducible = mode->boolean();
  if (const auto least = field.find("min_bytes")) entry.min_bytes = least->size();
  if (const auto most = field.find("max_bytes")) {
    entry.max_bytes = most->size();
    if (entry.max_bytes < entry.min_bytes) most->refuse("it must not be below min_bytes");
  }
  if (const auto blocks = field.find("blocks"))
    entry.shape.blocks = static_cast<int>(blocks->integer(0, most_blocks));
  if (const auto threads = field.find("threads"))
    entry.shape.threads = static_cast<int>(threads->integer(0, most_threads));
  if (const auto time = field.find("time_us")) {
    entry.time_us = time->number();
    if (!std::isfinite(entry.time_us) || entry.time_us < 0) time->refuse("it must be a time of 0 or more");
  }
  if (const auto size = field.find("measured_bytes")) entry.measured_bytes = size->size();
  return entry;
}

Profile read_profile(const JsonField& root) {
  root.version(format_version);
  root.allow_only({"version", "device", "ranks", "nodes", "fingerprint", "entries"});
  Profile profile{{.device = root["device"].string(),
                   .ranks = static_cast<int>(root["ranks"].integer(1, max_ranks)),
                   .fingerprint = root["fingerprint"].string()}};
  profile.machine.nodes = static_cast<int>(root["nodes"].integer(1, profile.machine.ranks));
  for (const JsonField& entry : root["entries"].list()) profile.entries.push_back(read_entry(entry));
  return profile;
}

Json entry_json(const ProfileEntry& entry) {
  Json json = Json::object().set("collective", name(entry.collective));
  if (entry.type) json.set("type", name(*entry.type));
  if (entry.type_bytes != 0) json.set("type_bytes", entry.type_bytes);
  if (entry.reproducible) json.set("reproducible", true);
  json.set("min_bytes", entry.min_bytes);
  if (entry.max_bytes != UINT64_MAX) json.set("max_bytes", entry.max_bytes);
  if (entry.measured_bytes) json.set("measured_bytes", *entry.measured_bytes);
  return json.set("algorithm", entry.algorithm)
      .set("blocks", entry.shape.blocks)
      .set("threads", entry.shape.threads)
      .set("time_us", entry.time_us);
}

void check_match(const Machine& measured, const Machine& here) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view what, const auto& there, const auto& now) {
    if (there != now)
      differences.push_back(fmt::format("{} {} in the profile and {} here", what, there, now));
  };
  if (measured.device != here.device)
    differences.push_back(fmt::format("the device is {} in the profile and {} here", quote(measured.device),
                                      quote(here.device)));
  compare("the rank count is", measured.ranks, here.ranks);
  compare("the node count is", measured.nodes, here.nodes);
  if (measured.ranks == here.ranks && measured.nodes == here.nodes)
    compare("the fingerprint of the topology and the ranks' GPUs is", quote(measured.fingerprint),
            quote(here.fingerprint));
  if (!differences.empty())
    refuse("the profile is for another machine: {}; tune again", join(differences, "; "));
}

bool has_obstacle(std::span<const Candidate> candidates, std::string_view name) {
  return std::ranges::any_of(candidates, [&](const Candidate& candidate) {
    return !candidate.obstacle.empty() && same_name(candidate.algorithm->name, name);
  });
}

// One that was measured with no topology says nothing of where in a node the ranks are.
bool fits_layout(const Machine& measured, const Layout& layout) {
  return layout.ranks == measured.ranks &&
         (layout.fingerprint() == measured.fingerprint ||
          (layout.nodes() == 1 && Layout::flat(layout.ranks).fingerprint() == measured.fingerprint));
}

// What select_by_profile returns. It has a name so that a collection can recognise it.
struct ProfileSelector {
  std::optional<Choice> operator()(const Request& request, std::span<const Candidate> candidates) const {
    if (!fits_layout(profile.machine, request.layout)) return std::nullopt;
    for (const ProfileEntry& entry : profile.entries) {
      if (entry.covers(request.call) && !has_obstacle(candidates, entry.algorithm))
        return Choice{entry.algorithm,
                      fmt::format("the profile measured it best, at {:.1f} us", entry.time_us), entry.shape};
    }
    return std::nullopt;
  }

  Profile profile;
};

}  // namespace

Profile Profile::read(const std::string& path) { return read_profile(JsonField::read(path)); }

Profile Profile::parse(std::string_view text, const std::string& source) {
  return read_profile(JsonField::parse(text, source));
}

std::string Profile::text() const {
  Json list = Json::list();
  for (const ProfileEntry& entry : entries) list.push(entry_json(entry));
  return Json::object()
      .set("version", format_version)
      .set("device", machine.device)
      .set("ranks", machine.ranks)
      .set("nodes", machine.nodes)
      .set("fingerprint", machine.fingerprint)
      .set("entries", std::move(list))
      .text();
}

void Profile::write(const std::string& path) const { write_text_file(path, text()); }

bool ProfileEntry::covers(const Call& call) const {
  if (call.collective != collective || call.reproducible != reproducible) return false;
  if (collective == Collective::barrier) return true;
  const std::uint64_t bytes = largest_block(call) * size_of(call.type);
  return type.value_or(call.type) == call.type && (type_bytes == 0 || type_bytes == size_of(call.type)) &&
         bytes >= min_bytes && bytes <= max_bytes;
}

Machine Machine::of(const Layout& layout, std::string device) {
  return {std::move(device), layout.ranks, layout.nodes(), layout.fingerprint()};
}

Selector select_by_profile(Profile profile, const Machine& here) {
  check_match(profile.machine, here);
  return ProfileSelector{std::move(profile)};
}

std::string AlgorithmCollection::fingerprint() const {
  std::string text;
  for (const SharedAlgorithm& algorithm : algorithms()) text += algorithm->name + ' ';
  for (const Selector* selector : {&contents_->selector, &contents_->fallback}) {
    if (const auto* tuned = selector->target<ProfileSelector>()) text += tuned->profile.text();
  }
  return fmt::format("{:08x}", crc32(std::as_bytes(std::span(text))));
}

}  // namespace lockstep
