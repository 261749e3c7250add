#include "fuzz/line_coverage.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>

#include "files/text_file.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::fuzz {
namespace {

namespace fs = std::filesystem;

struct Share {
  void add(const std::map<int, bool>& file) {
    lines += file.size();
    reached += std::ranges::count(file, true, &std::pair<const int, bool>::second);
  }

  std::size_t lines = 0, reached = 0;
};

std::map<std::string, Share> by_folder(const LineCoverage::Files& files) {
  std::map<std::string, Share> folders;
  for (const auto& [path, lines] : files) folders[fs::path(path).parent_path()].add(lines);
  return folders;
}

std::string run_gcov(const std::string& counters) {
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "/dev/null");
  const Descriptor output(memfd_create("gcov's output", MFD_CLOEXEC), "a file in memory");
  const std::string end =
      Process({"gcov", "--json-format", "--stdout", counters}, {}, {nothing, output}).wait();
  std::string text = read_text_file(fmt::format("/proc/self/fd/{}", int{output}));
  if (!end.empty()) fail(ErrorCode::unavailable, "gcov ended with {}: {}", end, text);
  return text;
}

}  // namespace

LineCoverage::LineCoverage()
    : library_("coverage", "lockstep_coverage"),
      lock_(open(library_.folder().c_str(), O_RDONLY | O_CLOEXEC), "the coverage build") {
  flock(lock_, LOCK_EX);
  for (const std::string& path : counter_files()) fs::remove(path);
}

WorkerCommand LineCoverage::counted(WorkerCommand worker) const {
  worker.writes_at_exit = true;
  return library_.loaded_by(std::move(worker));
}

std::vector<std::string> LineCoverage::counter_files() const {
  std::vector<std::string> paths;
  for (const fs::path& path :
       fs::recursive_directory_iterator(fs::path(library_.folder()).parent_path() / "fuzz/coverage")) {
    if (path.extension() == ".gcda") paths.push_back(path);
  }
  return paths;
}

// A line of a template or a header has run if any of its copies has.
LineCoverage::Files LineCoverage::read() const {
  Files files;
  for (const std::string& counters : counter_files()) {
    const JsonField report = JsonField::parse(run_gcov(counters), "gcov's output");
    for (const JsonField& file : report["files"].list()) {
      const std::string path = fs::weakly_canonical(fs::path(report["current_working_directory"].string()) /
                                                    file["file"].string());
      const std::size_t start = path.rfind("/gpu/", std::min(path.rfind("/engine/gpu/"), path.size()));
      if (start == std::string::npos) continue;
      for (const JsonField& line : file["lines"].list())
        files[path.substr(start + 1)][static_cast<int>(line["line_number"].number())] |=
            line["count"].number() > 0;
    }
  }
  return files;
}

std::string LineCoverage::to_text(const Files& files) {
  std::string text = fmt::format("{:<32}{:>7}{:>9}\n", "folder", "lines", "reached");
  const auto add_row = [&](const std::string& name, const Share& share) {
    text += fmt::format(
        "{:<32}{:>7}{:>8.1f}%\n", name, share.lines,
        100.0 * static_cast<double>(share.reached) / std::max<double>(static_cast<double>(share.lines), 1));
  };
  for (const auto& [folder, share] : by_folder(files)) add_row(folder, share);
  Share all;
  for (const auto& [path, lines] : files) all.add(lines);
  add_row("all", all);
  return text;
}

Json LineCoverage::to_json(const Files& files) {
  Json folders = Json::list();
  for (const auto& [folder, share] : by_folder(files)) {
    Json missed = Json::object();
    for (const auto& [path, lines] : files) {
      std::vector<int> numbers;
      for (const auto& [number, has_run] : lines) {
        if (!has_run && fs::path(path).parent_path() == folder) numbers.push_back(number);
      }
      if (!numbers.empty()) missed.set(fs::path(path).filename().string(), numbers);
    }
    folders.push(Json::object()
                     .set("folder", folder)
                     .set("lines", share.lines)
                     .set("reached", share.reached)
                     .set("missed", missed));
  }
  return folders;
}

}  // namespace lockstep::fuzz
