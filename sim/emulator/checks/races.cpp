#include "emulator/checks/races.h"

#include <algorithm>
#include <optional>
#include <span>

#include "emulator/checks/conflict.h"

namespace lockstep::emulator {
namespace {

constexpr int most_fellows = 4;                   // Unordered readers of a byte, or atomic writers.
constexpr std::size_t most_open_pages = 1 << 16;  // 256 MiB of memory, whose lines take about 350.

// But for its bytes, and for its origin if it is spread.
Record record_of(const Accessor& who, const Touch& touch) {
  return {.site = touch.site,
          .sequence = who.agent.sequence,
          .block = who.agent.block,
          .chain = who.agent.chain,
          .tick = who.ticks,
          .lanes = touch.count > 1      ? 0
                   : touch.readers != 0 ? touch.readers
                                        : 1U << touch.thread % 32,
          .actor = who.actor,
          .origin = static_cast<std::int16_t>(touch.thread / 32 * 32),
          .shift = static_cast<std::uint8_t>(std::countr_zero(touch.size | line_bytes)),
          .writes = touch.writes,
          .strong = touch.order != emulated::Order::weak,
          .may_be_flag = touch.may_be_flag,
          .updates = touch.updates,
          .scope = touch.scope};
}

// The same accesses as a spread record, if they are one thread's of one element.
std::optional<int> spread_origin(const Record& record) {
  if (record.is_spread()) return record.origin;
  const int element = first_byte(record.bytes) >> record.shift;
  if (!is_one_lane(record.lanes) ||
      (record.bytes & ~byte_range(element << record.shift, 1 << record.shift)) != 0)
    return std::nullopt;
  return record.origin + std::countr_zero(record.lanes) - element;
}

// Threads that come one at a time end up in one record too. Both are from one site.
bool merge(Record& record, const Record& access) {
  if (record.tick != access.tick || !record.is_by(access.agent()) || record.writes != access.writes ||
      record.strong != access.strong || record.shift != access.shift || record.scope != access.scope ||
      record.actor != access.actor || record.is_overwritten || record.may_be_flag != access.may_be_flag ||
      record.updates != access.updates)
    return false;
  if (record.origin == access.origin && record.lanes == access.lanes) {
    record.bytes |= access.bytes;
  } else if (record.origin == access.origin && record.bytes == access.bytes && !record.is_spread() &&
             !access.is_spread()) {
    record.lanes |= access.lanes;
  } else if (const auto origin = spread_origin(access); origin && origin == spread_origin(record)) {
    record.bytes |= access.bytes;
    record.origin = *origin;
    record.lanes = 0;
  } else {
    return false;
  }
  return true;
}

// PTX orders a strong write before whatever follows a strong read that has seen it, with no fence.
ByteMask observed_before(const Record& access, const Accessor& who, const Line& line) {
  ByteMask seen = 0;
  for (const Record& read : line.records) {
    if (read.strong && !read.writes && !read.is_overwritten && (read.bytes & access.bytes) != 0 &&
        is_ordered(read, access, who))
      seen |= read.bytes;
  }
  return seen;
}

}  // namespace

std::uint32_t RaceDetector::number_of(const Actor& actor) {
  const auto [entry, is_new] = numbers_.try_emplace(actor, actors_.size());
  if (!is_new) return entry->second;
  actors_.push_back(&entry->first);
  return entry->second;
}

// Others write exposed memory unseen.
void RaceDetector::allocated(const Allocation& allocation, bool is_written) {
  if (!enabled) return;
  if (shadows_.size() <= allocation.index) shadows_.resize(allocation.index + 1);
  if (!allocation.exported) pages_ += allocation.size / page_bytes;
  shadows_[allocation.index] = {allocation.size, is_written || allocation.is_exposed() || allows_fresh_reads};
}

void RaceDetector::freed(const Allocation& allocation) {
  if (!enabled || allocation.index == 0) return;
  pages_ -= allocation.size / page_bytes;
  shadows_[allocation.index] = {};
}

void RaceDetector::forget(const Clock& known_to_all) {
  checks_ = kept_ = 0;
  for (Shadow& shadow : shadows_) kept_ += shadow.forget(known_to_all);
  std::erase_if(earlier_work_, [&](const auto& it) {
    return known_to_all.knows({it.first.first, it.first.second});
  });
}

std::size_t RaceDetector::bytes() const {
  std::size_t total = 0;
  for (const Shadow& shadow : shadows_) total += shadow.bytes();
  return total;
}

bool RaceDetector::is_atomic_with(const Record& earlier, const Record& access, const Accessor& who) const {
  return earlier.strong && access.strong &&
         in_scope(std::min(earlier.scope, access.scope), earlier.is_by(who.agent),
                  actor(earlier.actor).device == who.device);
}

void RaceDetector::pass_on_earlier_work(const Record& flag, const Accessor& reader) {
  if (actor(flag.actor).rank >= 0 && actor(reader.actor).rank >= 0 && !is_known_to_block(flag, reader))
    earlier_work(reader.agent).join(earlier_work(flag.agent()));
}

// Where a byte has too many of the access's kind, one of them gives way.
void RaceDetector::add(Line& line, const Record& access, int fellows) {
  int skipped = fellows < most_fellows ? -1 : static_cast<int>(++victim_ % fellows);
  for (auto record = line.records.begin(); skipped >= 0 && record != line.records.end(); ++record) {
    if (record->writes != access.writes || (record->bytes & access.bytes) == 0 || skipped-- > 0) continue;
    record->bytes &= ~access.bytes;
    if (record->bytes != 0) break;
    *record = access;
    return;
  }
  line.records.push_back(access);
}

void RaceDetector::check_line(Accessor& who, const Record& access, const Place& place, Line& line) {
  ++checks_;
  const ByteMask bytes = access.bytes;
  const void* const site = access.site;
  bool merged = false;
  bool settles = !access.writes && !access.strong;
  int fellows = 0;
  std::optional<unsigned __int128> observed;  // Found before any strong record gives way.
  bool has_other_warp = false;                // Two warps of a block stand for all its readers.
  bool has_other_thread = !access.is_spread() && !is_one_lane(access.lanes);
  for (Record *record = line.records.data(), *end = record + line.records.size(); record != end; ++record) {
    if ((record->bytes & bytes) != 0) {
      // Whatever would race with a record that the access follows would race with the access too.
      bool is_replaced = false;
      if (!record->writes && !access.writes) {
        const bool is_own = record->is_by(who.agent), is_alike = record->strong == access.strong;
        is_replaced = is_alike && access.scope <= record->scope &&
                      (is_known_to_block(*record, who) || (is_own && have_same_threads(*record, access)));
        if (is_own && is_alike && !is_replaced && (bytes & ~record->bytes) == 0 && !record->is_spread() &&
            !access.is_spread()) {
          has_other_thread = true;
          has_other_warp = has_other_warp || record->origin != access.origin;
        }
      } else if (is_atomic_with(*record, access, who)) {
        // An atomic observes the writes before it, and so stands for them.
        is_replaced =
            access.writes && ((place.is_updated && record->writes) || is_ordered(*record, access, who));
        record->is_overwritten = !record->writes;
        if (!access.writes) pass_on_earlier_work(*record, who);
      } else {
        const bool is_known = is_known_to_block(*record, who);
        if (record->strong && !observed)
          observed.emplace(static_cast<unsigned __int128>(observed_before(access, who, line)));
        const bool was_seen = record->strong && record->writes && (record->bytes & bytes & ~*observed) == 0;
        if (!is_known && !was_seen) require_order(*record, access, who, place);
        settles = settles && is_known;
        // Another block's atomic would not race with a strong write, so that can't stand for a weak access.
        const bool is_of_this_launch =
            record->chain == who.agent.chain && record->sequence == who.agent.sequence;
        is_replaced = access.writes && (record->strong || !access.strong || !is_of_this_launch);
      }
      fellows += !is_replaced && record->writes == access.writes ? 1 : 0;
      if (is_replaced && (record->bytes &= ~bytes) == 0) {
        *record-- = *--end;
        line.records.pop_back();
        continue;
      }
    }
    if (record->site == site && !merged) merged = merge(*record, access);
  }
  if (!merged) add(line, access, fellows);
  if (access.writes) {
    line.written |= access.bytes;
    line.version = ++Shadow::last_version;
  } else if (settles && (who.threads.size() > 32 ? has_other_warp : has_other_thread) &&
             (access.bytes & ~line.written) == 0) {
    Accessor::Settled& settled = who.settled[line.version % who.settled.size()];
    if (settled.version != line.version || settled.barrier_ticks != who.barrier_ticks)
      settled = {0, line.version, who.barrier_ticks};
    settled.bytes |= access.bytes;
  }
}

Line& RaceDetector::line_of(const Place& place) {
  Shadow& shadow = shadows_[place.allocation.index];
  if (!shadow.page(place.line / page_lines).lines) {
    if (open_pages_.size() == most_open_pages) fold_oldest_page();
    open_pages_.emplace_back(place.allocation.index, place.line / page_lines);
  }
  return shadow.line(place.line);
}

// By now the allocation may be another, which does no harm.
void RaceDetector::fold_oldest_page() {
  const auto [allocation, page] = open_pages_.front();
  open_pages_.pop_front();
  shadows_[allocation].fold(page);
}

void RaceDetector::make_unwritten(const Allocation& allocation) {
  if (enabled && !allows_fresh_reads) shadows_[allocation.index].make_unwritten();
}

void RaceDetector::check(Accessor& who, const Allocation& allocation, const Touch& touch) {
  if (!enabled || allocation.index == 0) return;
  std::size_t offset = touch.begin() - allocation.begin;
  const std::size_t first = offset;
  for (const std::size_t end = offset + touch.span(); offset < end;) {
    const Place place{allocation, offset / line_bytes, touch.values, touch.updates};
    const std::size_t size = std::min(end, (place.line + 1) * line_bytes) - offset;
    const ByteMask bytes = byte_range(offset % line_bytes, size);
    Line& line = line_of(place);
    const Accessor::Settled& settled = who.settled[line.version % who.settled.size()];
    if (touch.writes || settled.version != line.version || settled.barrier_ticks != who.barrier_ticks ||
        (bytes & ~settled.bytes) != 0) {
      Record access = record_of(who, touch);
      access.bytes = bytes;
      if (touch.count > 1)
        access.origin =
            touch.thread + ((offset - first) >> access.shift) - (offset % line_bytes >> access.shift);
      check_line(who, access, place, line);
      if (!touch.writes && (bytes & ~line.written) != 0) require_written(access, touch.size, place, line);
    }
    offset += size;
  }
}

void RaceDetector::check_transfer(Accessor& who, const Allocation& allocation, const Touch& touch) {
  if (!enabled || allocation.index == 0) return;
  Shadow& shadow = shadows_[allocation.index];
  Record access = record_of(who, touch);
  std::size_t offset = touch.begin() - allocation.begin;
  for (const std::size_t end = offset + touch.size; offset < end;) {
    const std::size_t index = offset / page_bytes, page_end = std::min(offset + page_bytes, allocation.size);
    if (offset % page_bytes != 0 || end < page_end) {
      const Place place{allocation, offset / line_bytes};
      const std::size_t size = std::min(end, (place.line + 1) * line_bytes) - offset;
      access.bytes = byte_range(offset % line_bytes, size);
      check_line(who, access, place, line_of(place));
      offset += size;
      continue;
    }
    Page& page = shadow.page(index);
    if (page.folded) line_of({allocation, index * page_lines});
    access.bytes = ~ByteMask{0};
    std::optional<std::size_t> closed_line;
    for (std::size_t i = page.lines ? shadow.lines_in(index) : 1; i-- > 0;) {
      if (page.lines && page.lines[i].version != 0) {
        check_line(who, access, {allocation, index * page_lines + i}, page.lines[i]);
      } else {
        closed_line = index * page_lines + i;
      }
    }
    for (const Record* earlier : {&page.writer, &page.reader}) {
      if (closed_line && earlier->bytes != 0 && (earlier->writes || access.writes))
        require_order(*earlier, access, who, {allocation, *closed_line});
    }
    page.reader = access.writes ? Record{} : access;
    if (access.writes) {
      page.writer = access;
      shadow.close(index);
    }
    offset = page_end;
  }
}

}  // namespace lockstep::emulator
