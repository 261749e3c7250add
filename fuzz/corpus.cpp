#include "fuzz/corpus.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "files/text_file.h"
#include "harness/reports/report.h"
#include "lockstep/crc32.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::fuzz {
namespace {

constexpr int program_version = 1;

bool is_plain_case(const Program& program) { return program.family == "calls" || program.family == "jobs"; }

Json copy_of(const JsonField& field) {
  if (field.is_null()) return {};
  if (field.is_string()) return field.string();
  if (field.is_number()) {
    const double number = field.number();
    if (number != std::floor(number) || std::abs(number) > 0x1p64) return number;
    return number < 0 ? Json(field.integer(INT64_MIN, 0)) : Json(field.unsigned_integer());
  }
  if (!field.is_list() && !field.is_object()) return field.boolean();
  Json copy = field.is_list() ? Json::list() : Json::object();
  if (field.is_list()) {
    for (const JsonField& item : field.list()) copy.push(copy_of(item));
  } else {
    for (const std::string& key : field.keys()) copy.set(key, copy_of(field[key]));
  }
  return copy;
}

Json program_file(const Program& program, const std::string& note) {
  const JsonField root = JsonField::parse(program.text, "the program");
  if (is_plain_case(program)) {
    harness::Case test_case = harness::case_from_json(root);
    test_case.note = note;
    return case_to_json(test_case);
  }
  Json file = Json::object().set("version", program_version);
  if (!note.empty()) file.set("note", note);
  return file.set("family", program.family).set("program", copy_of(root));
}

bool file_holds(const std::string& path, const Program& program) {
  try {
    return program_file(program_from_file(JsonField::read(path)), "").line() ==
           program_file(program, "").line();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

SavedProgram save_program(const std::string& folder, const Program& program, const std::string& note) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) refuse("the folder {} can't be made: {}", quote(folder), error.message());
  const std::string digest = format_crc32(crc32(std::as_bytes(std::span(program.text))));
  const std::string stem = std::filesystem::path(folder) / fmt::format("{}-{}", program.family, digest);
  std::string path = stem + ".json";
  for (int attempt = 2; std::filesystem::exists(path, error); ++attempt) {
    if (file_holds(path, program)) return {path};
    path = fmt::format("{}-{}.json", stem, attempt);
  }
  write_text_file(path, program_file(program, note).text());
  return {path, true};
}

Program program_from_file(const JsonField& root) {
  if (!root.find("family"))
    return {root.find("job") ? "jobs" : "calls", case_to_json(harness::case_from_json(root)).line()};
  root.version(program_version);
  root.allow_only({"version", "note", "family", "program"});
  const auto name_of = [](const std::string& text) { return find_family(text).name; };
  return {root["family"].parsed_by(name_of), copy_of(root["program"]).line()};
}

std::vector<std::string> corpus_files(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return {path};
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
    if (entry.path().extension() == ".json") files.push_back(entry.path());
  }
  if (files.empty())
    refuse("{} has no .json file to replay{}", quote(path), error ? ": " + error.message() : "");
  std::sort(files.begin(), files.end());
  return files;
}

std::string replay_command(const std::string& lockstep, const Program& program, const std::string& path,
                           const std::vector<Subject>& subjects) {
  std::vector<std::string> names;
  names.reserve(subjects.size());
  for (const Subject subject : subjects) names.emplace_back(name(subject));
  const bool is_case = is_plain_case(program);
  const char* flag = path.empty() ? (is_case ? "--case " : "--program ") : (is_case ? "" : "--replay ");
  return fmt::format("{} {} --backend {} {}{}", harness::shell_word(lockstep), is_case ? "run" : "fuzz",
                     join(names, ","), flag,
                     harness::shell_word(path.empty() ? program_file(program, "").line() : path));
}

}  // namespace lockstep::fuzz
