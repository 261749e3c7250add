// What `lockstep emulate` and all the processes of its program have found, each thing once. It is a file in
// memory, which the processes know by an environment variable.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "files/json_writer.h"
#include "files/memory_file.h"

namespace lockstep {

class FindingsLog {
 public:
  enum class Section : std::uint8_t { findings = 1, notes, suppressed };

  static constexpr const char* variable = "LOCKSTEP_EMU_LOG";

  // Adds to the log that the variable names. False if that has the key already. A process that can't reach
  // it, as on another machine, is on its own.
  static bool add(Section section, std::string_view key, const Json& entry);

  FindingsLog();  // It stays open in a program that takes this process's place.
  ~FindingsLog();
  FindingsLog(const FindingsLog&) = delete;
  FindingsLog& operator=(const FindingsLog&) = delete;

  std::string name() const;  // The variable's value.
  std::vector<Json> entries(Section section) const;

 private:
  struct Contents;

  MemoryFile file_;
  Contents* contents_;
};

}  // namespace lockstep
