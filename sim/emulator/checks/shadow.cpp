#include "emulator/checks/shadow.h"

#include <algorithm>
#include <span>

#include "emulator/checks/touch.h"

namespace lockstep::emulator {
namespace {

Record moved_by(Record record, int lines) {
  if (record.is_spread())
    record.origin =
        static_cast<std::int16_t>(record.origin + lines * static_cast<int>(line_bytes >> record.shift));
  return record;
}

}  // namespace

Shadow::Shadow(std::size_t bytes, bool written)
    : pages_((bytes + page_bytes - 1) / page_bytes), lines_((bytes + line_bytes - 1) / line_bytes) {
  for (Page& page : pages_) page.written = written;
}

Line& Shadow::open(std::size_t index) {
  Page& page = pages_[index / page_lines];
  if (!page.lines) page.lines = std::make_unique<Line[]>(lines_in(index / page_lines));
  if (page.folded) unfold(index / page_lines);
  Line& line = page.lines[index % page_lines];
  if (line.version != 0) return line;
  line.version = ++last_version;
  line.written = page.written ? ~ByteMask{0} : 0;
  line.records.reserve(2);
  for (const Record* record : {&page.writer, &page.reader}) {
    if (record->bytes != 0) line.records.push_back(*record);
  }
  return line;
}

void Shadow::close(std::size_t page) {
  pages_[page].lines.reset();
  pages_[page].folded.reset();
  pages_[page].written = true;
}

void Shadow::fold(std::size_t page) {
  if (page >= pages_.size() || !pages_[page].lines) return;
  FoldedLines folded;
  for (int i = 0; i < lines_in(page); ++i) {
    const Line& line = pages_[page].lines[i];
    if (line.version == 0) continue;
    if (line.written != 0 && ~line.written != 0) return;
    folded.open |= 1U << i;
    folded.written |= line.written != 0 ? 1U << i : 0;
    for (const Record& record : line.records) {
      const Record first = moved_by(record, -i);
      auto run = std::ranges::find(folded.runs, first, &FoldedLines::Run::record);
      if (run == folded.runs.end()) run = folded.runs.insert(run, {first, 0});
      run->lines |= 1U << i;
    }
    if (folded.runs.size() > page_lines) return;
  }
  folded.runs.shrink_to_fit();
  pages_[page].folded = std::make_unique<FoldedLines>(std::move(folded));
  pages_[page].lines.reset();
}

void Shadow::unfold(std::size_t page) {
  const std::unique_ptr<FoldedLines> folded = std::move(pages_[page].folded);
  Line* const lines = pages_[page].lines.get();
  for_each_lane(folded->open, [&](int i) {
    lines[i].version = ++last_version;
    lines[i].written = (folded->written >> i & 1) != 0 ? ~ByteMask{0} : 0;
  });
  for (const FoldedLines::Run& run : folded->runs)
    for_each_lane(run.lines, [&](int i) { lines[i].records.push_back(moved_by(run.record, i)); });
}

void Shadow::make_unwritten() {
  for (Page& page : pages_) page = {.writer = page.writer};
}

std::size_t Shadow::forget(const Clock& known_to_all) {
  std::size_t kept = 0;
  const auto is_dead = [&](const Record& record) { return known_to_all.knows(record.agent()); };
  for (std::size_t index = 0; index < pages_.size(); ++index) {
    Page& page = pages_[index];
    if (!page.lines && !page.folded) continue;
    bool is_plain = is_dead(page.writer) && is_dead(page.reader);
    if (FoldedLines* folded = page.folded.get()) {
      std::erase_if(folded->runs, [&](const FoldedLines::Run& run) { return is_dead(run.record); });
      const bool is_written =
          folded->written == folded->open && (page.written || std::popcount(folded->open) == lines_in(index));
      if (is_plain && is_written && folded->runs.empty()) close(index);
      continue;
    }
    for (Line& line : std::span(page.lines.get(), lines_in(index))) {
      std::erase_if(line.records, is_dead);
      if (line.records.size() <= line.records.capacity() / 2) line.records.shrink_to_fit();
      is_plain = is_plain && line.records.empty() && (line.version == 0 ? page.written : ~line.written == 0);
    }
    if (is_plain) close(index);
    kept += is_plain ? 0 : lines_in(index);
  }
  return kept;
}

std::size_t Shadow::bytes() const {
  std::size_t total = pages_.size() * sizeof(Page);
  for (std::size_t index = 0; index < pages_.size(); ++index) {
    if (const auto& folded = pages_[index].folded)
      total += sizeof *folded + folded->runs.capacity() * sizeof(FoldedLines::Run);
    if (!pages_[index].lines) continue;
    for (const Line& line : std::span(pages_[index].lines.get(), lines_in(index)))
      total += sizeof line + line.records.capacity() * sizeof(Record);
  }
  return total;
}

}  // namespace lockstep::emulator
