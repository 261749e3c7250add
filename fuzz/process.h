#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace lockstep::fuzz {

int usable_cores();

// A child process, which is killed if it is still there at the end.
class Process {
 public:
  struct Streams {
    int input;
    int output;  // And errors.
  };

  // `settings` are "NAME=value", on top of this process's environment.
  Process(const std::vector<std::string>& words, const std::vector<std::string>& settings, Streams streams);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  double cpu_seconds() const;
  std::size_t resident_bytes() const;
  std::string wait();  // How it ended, or "" if it did well.

 private:
  pid_t id_ = 0;
};

// Owns a file descriptor. An Error says what could not be opened.
class Descriptor {
 public:
  Descriptor(int number, const char* what);
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  operator int() const { return number_; }

 private:
  int number_;
};

}  // namespace lockstep::fuzz
