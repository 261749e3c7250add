#include "files/findings_log.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <atomic>
#include <cinttypes>
#include <cstdio>

#include "vocabulary/environment.h"

namespace lockstep {

// No lock is held, since a launcher may kill a process at any moment.
struct FindingsLog::Contents {
  static constexpr std::size_t most_entries = 4096;

  struct Entry {
    std::atomic<Section> section;  // Set last.
    std::uint32_t offset, size;
  };

  bool claim(std::string_view key) {
    const std::uint64_t hash = std::hash<std::string_view>()(key) | 1;
    for (std::size_t tried = 0; tried < std::size(keys); ++tried) {
      std::uint64_t found = 0;
      if (keys[(hash / 2 + tried) % std::size(keys)].compare_exchange_strong(found, hash)) return true;
      if (found == hash) return false;
    }
    return true;
  }

  void append(Section section, std::string_view line) {
    const std::size_t index = count++, offset = used.fetch_add(line.size());
    if (index >= most_entries || offset + line.size() > sizeof text) return;
    entries[index].offset = offset;
    entries[index].size = line.copy(text + offset, line.size());
    entries[index].section = section;
  }

  std::atomic<std::size_t> count, used;
  std::atomic<std::uint64_t> keys[2 * most_entries];
  Entry entries[most_entries];
  char text[most_entries * 8192];
};

bool FindingsLog::add(Section section, std::string_view key, const Json& entry) {
  static Contents* const inherited = []() -> Contents* {
    MemoryFile::Name name{.bytes = sizeof(Contents)};
    const std::string given(Environment().text(variable));
    if (std::sscanf(given.c_str(), "%d:%d:%" SCNu64, &name.process, &name.descriptor, &name.inode) != 3)
      return nullptr;
    try {
      return reinterpret_cast<Contents*>(MemoryFile(name).map());
    } catch (const Error&) {
      return nullptr;
    }
  }();
  if (inherited == nullptr) return true;
  if (!inherited->claim(fmt::format("{} {}", static_cast<int>(section), key))) return false;
  inherited->append(section, entry.line());
  return true;
}

FindingsLog::FindingsLog()
    : file_(sizeof(Contents), MemoryFile::Use::sparse), contents_(reinterpret_cast<Contents*>(file_.map())) {
  fcntl(file_.name().descriptor, F_SETFD, 0);
}

FindingsLog::~FindingsLog() { munmap(contents_, sizeof(Contents)); }

std::string FindingsLog::name() const {
  return fmt::format("{}:{}:{}", file_.name().process, file_.name().descriptor, file_.name().inode);
}

std::vector<Json> FindingsLog::entries(Section section) const {
  std::vector<Json> found;
  for (const Contents::Entry& entry : contents_->entries) {
    if (entry.section == section)
      found.push_back(Json::from_line({contents_->text + entry.offset, entry.size}));
  }
  return found;
}

}  // namespace lockstep
