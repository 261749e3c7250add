// Shared memory. All processes that map a file see it at one address, so the race detector knows it for one.
#pragma once

#include <map>
#include <memory>

#include "net/platform.h"

namespace lockstep::network {

class Cluster;
class Process;

class SharedFiles {
 public:
  explicit SharedFiles(Cluster& cluster) : cluster_(cluster) {}
  ~SharedFiles();

  std::unique_ptr<net::SharedFile> make(Process& maker, std::size_t bytes);
  std::unique_ptr<net::SharedFile> open(Process& opener, const std::string& name);
  bool has(Process& asker, const std::string& name);
  void close_all(const Process& process);
  std::size_t count_of(const Process& process) const;

 private:
  struct File {
    std::byte* memory;
    std::size_t bytes;
    const Process* maker;  // Null once the name is no good.
    int holds = 0;         // By handles and their mappings. Those of processes that have ended stay.
    int openers = 0;       // Those of the holds that live, but for the maker's.
  };
  class Hold;
  class Handle;

  Cluster& cluster_;
  std::map<std::string, File> files_;
  std::map<const Process*, std::multimap<File*, bool>> held_;  // With whether each was opened.
  std::uint64_t made_ = 0;
};

}  // namespace lockstep::network
