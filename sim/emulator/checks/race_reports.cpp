// The detector's other half: judging accesses that PTX's model leaves unordered, and putting them into words.
#include "emulator/checks/conflict.h"
#include "lockstep/driver.h"

namespace lockstep::emulator {
namespace {

std::vector<std::uint32_t> coordinates_of(std::uint32_t index, const Dimensions& sizes) {
  std::vector<std::uint32_t> along{index % sizes.x, index / sizes.x % sizes.y, index / sizes.x / sizes.y};
  along.resize(sizes.z > 1 ? 3 : sizes.y > 1 ? 2 : 1);
  return along;
}

std::optional<Basis> basis_of(const Record& earlier, const Conflict& conflict, const Accessor& who,
                              Basis first = Basis::fenced_flag) {
  std::optional<Basis> strongest;
  if (first <= Basis::warp_exchange && !earlier.writes && earlier.is_by(who.agent) &&
      who.idioms.have_exchanged(conflict.earlier_thread, conflict.later_thread, earlier.tick))
    strongest = Basis::warp_exchange;
  for (const Clock* clock : {&who.clock, who.threads[conflict.later_thread].acquired.get()}) {
    if (clock == nullptr || !clock->by_idiom) continue;
    const auto basis = clock->by_idiom->knows(earlier.agent(), conflict.earlier_thread, earlier.tick, first);
    if (basis && (!strongest || *basis < *strongest)) strongest = basis;
  }
  return strongest;
}

std::optional<Idiom> idiom_of(std::optional<Basis> basis, const Record& earlier) {
  if (basis == Basis::fenced_flag) return Idiom::fenced_flag;
  if (basis == Basis::earlier_work) return Idiom::earlier_work;
  if (basis == Basis::warp_exchange) return Idiom::warp_exchange;
  if (basis == Basis::finished_reads && !earlier.writes) return Idiom::finished_reads;
  return std::nullopt;
}

// Only an unlock or a look may meet an atomic's store, or another unlock.
bool passes_for_strong(const Record& plain, const Record& other) {
  const bool is_unlock = other.may_be_flag && other.updates && other.writes;
  return plain.may_be_flag && (other.strong || is_unlock) && (plain.updates || !other.updates);
}

// What the flags that passed between the two fell short of.
std::string advice_on(std::optional<Basis> basis, const Record& earlier, bool on_one_gpu) {
  const char* const fence = on_one_gpu ? "__threadfence()" : "__threadfence_system()";
  if (!basis) return "";
  if (basis == Basis::fenced_flag)
    return fmt::format(
        "\n  the flag between them is released but not acquired: load it with acquire, or put {} after it",
        fence);
  if (basis == Basis::warp_exchange)
    return "\n  a shuffle or a vote comes between them, but that orders no memory: add __syncwarp()";
  if (basis == Basis::narrow_scope)
    return fmt::format(
        "\n  the flag between them is released or acquired at too narrow a scope: they need {} scope, as {} "
        "has",
        on_one_gpu ? "device" : "system", fence);
  return fmt::format(
      "\n  a flag passed between them, but the earlier {} was not released: store the flag with release, or "
      "put {} "
      "before it{}",
      earlier.writes ? "write" : "read", fence,
      basis == Basis::bare_flag ? ", after a barrier if another thread stores it" : "");
}

}  // namespace

Party RaceDetector::party(std::uint32_t number, std::uint32_t block, std::uint32_t thread,
                          const void* site) const {
  const Actor& it = actor(number);
  if (!it.code) return {.gpu = it.device, .kernel = std::string(it.operation)};
  return {.gpu = it.device,
          .rank = it.rank,
          .kernel = it.code->name,
          .block = coordinates_of(block, it.grid),
          .thread = coordinates_of(thread, it.block),
          .source = it.code->describe(site)};
}

Party RaceDetector::party(const Record& record, std::uint32_t thread) const {
  constexpr const char* scopes[] = {"block-scope ", "device-scope ", "system-scope "};
  Party who = party(record.actor, record.block, thread, record.site);
  who.action = fmt::format("{}{}", record.strong ? scopes[static_cast<int>(record.scope)] : "",
                           record.writes ? "write" : "read");
  return who;
}

// A copy of a struct may take its padding along, so one written byte of a thread's is enough.
void RaceDetector::require_written(const Record& access, std::size_t size, const Place& place,
                                   const Line& line) {
  for (ByteMask rest = access.bytes; rest != 0;) {
    const int byte = first_byte(rest);
    const ByteMask element = access.is_spread() ? byte_range(byte, size) : rest;
    rest &= ~element;
    if ((element & line.written) != 0 || !findings_.is_new(FindingKind::unwritten, access.site)) continue;
    const ThreadSet threads = access.threads_at(byte);
    const Party reader = party(access, threads.first + std::countr_zero(threads.lanes));
    findings_.report(
        {driver::launch_failed,
         fmt::format("read of memory that was never written, at {}:\n  {}",
                     place.allocation.describe(place.allocation.begin + place.line * line_bytes + byte),
                     reader.describe()),
         FindingKind::unwritten,
         {reader}});
  }
}

void RaceDetector::require_order(const Record& earlier, const Record& access, const Accessor& who,
                                 const Place& place) {
  const auto parties_to = [&](const Conflict& conflict) {
    return std::vector{party(earlier, conflict.earlier_thread), party(access, conflict.later_thread)};
  };
  const auto is_idiom = [&](const Conflict& conflict) {
    if (!findings_.accepts_idioms) return false;
    std::optional<Idiom> idiom = idiom_of(basis_of(earlier, conflict, who), earlier);
    for (const auto& [plain, other] : {std::pair(&earlier, &access), std::pair(&access, &earlier)}) {
      const auto& code = actor(other->actor).code;
      if (!idiom && passes_for_strong(*plain, *other) && (!code || code->is_foreign))
        idiom = plain->writes ? Idiom::plain_flag : Idiom::plain_look;
    }
    if (!idiom && earlier.writes && place.values != nullptr) {
      const int first_byte_stored = conflict.byte >> access.shift << access.shift;
      if ((ByteMask{place.values->changed_bytes(conflict.later_thread)} << first_byte_stored &
           earlier.bytes) == 0)
        idiom = Idiom::same_value;
    }
    if (idiom && !findings_.has_noted(*idiom)) findings_.note(*idiom, parties_to(conflict));
    return idiom.has_value();
  };
  const std::optional<Conflict> conflict = find_unordered(earlier, access, who, is_idiom);
  if (!conflict || !findings_.is_new(FindingKind::race, earlier.site, access.site)) return;
  const char* cause = "no release and acquire of a wide enough scope, and no event, orders them";
  if (earlier.is_by(who.agent)) cause = "no barrier comes between them";
  if (earlier.strong && access.strong) cause = "the scope of one does not include the other's thread";
  std::optional<Basis> basis = basis_of(earlier, *conflict, who);
  if (basis == Basis::finished_reads &&
      basis_of(earlier, *conflict, who, Basis::narrow_scope) == Basis::narrow_scope)
    basis = Basis::narrow_scope;
  if (basis == Basis::bare_flag && earlier.is_by(who.agent))
    basis.reset();  // Any atomic of its own gives that.
  const std::vector<Party> parties = parties_to(*conflict);
  findings_.report({driver::launch_failed,
                    fmt::format("race on {}:\n  earlier: {}\n  later:   {}\n  {}{}",
                                place.allocation.describe(place.allocation.begin + place.line * line_bytes +
                                                          conflict->byte),
                                parties[0].describe(), parties[1].describe(), cause,
                                advice_on(basis, earlier, parties[0].gpu == parties[1].gpu)),
                    FindingKind::race, parties});
}

}  // namespace lockstep::emulator
