#include "files/memory_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

#include "files/descriptor_limit.h"
#include "lockstep/device.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

std::string path_of(const MemoryFile::Name& name) {
  return fmt::format("/proc/{}/fd/{}", name.process, name.descriptor);
}

bool names(const MemoryFile::Name& name, const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_nlink == 0 && status.st_ino == name.inode &&
         static_cast<std::uint64_t>(status.st_size) == name.bytes;
}

// The first number that follows `label` at the start of a line.
std::optional<std::size_t> number_in_file(const char* path, std::string_view label) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path, "r"), std::fclose);
  char line[256];
  while (file && std::fgets(line, sizeof line, file.get()) != nullptr) {
    if (!std::string_view(line).starts_with(label)) continue;
    char* end = nullptr;
    const std::size_t number = std::strtoull(line + label.size(), &end, 10);
    if (end != line + label.size()) return number;
  }
  return std::nullopt;
}

}  // namespace

std::size_t available_host_bytes() {
  struct sysinfo system {};
  sysinfo(&system);
  const std::size_t free_kib = system.freeram * system.mem_unit >> 10;
  const std::size_t available = number_in_file("/proc/meminfo", "MemAvailable:").value_or(free_kib) << 10;
  return std::min(available, number_in_file("/sys/fs/cgroup/memory.max", "").value_or(SIZE_MAX));
}

bool MemoryFile::is_gone(const Name& name) {
  struct stat status {};
  return stat(path_of(name).c_str(), &status) == 0 ? !names(name, status) : errno == ENOENT || errno == ESRCH;
}

MemoryFile::MemoryFile(std::size_t bytes, Use use) {
  // Pages are taken as they are touched, when running out of them would kill the process.
  if (use == Use::whole && bytes > available_host_bytes())
    fail(ErrorCode::out_of_memory, "the host has no room for {} of shared memory", format_size(bytes));
  descriptor_ = open_with_headroom([] { return memfd_create("lockstep", MFD_CLOEXEC); });
  struct stat status {};
  if (descriptor_ < 0 || ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0 ||
      fstat(descriptor_, &status) != 0) {
    const int cause = errno;
    if (descriptor_ >= 0) close(descriptor_);
    fail(ErrorCode::out_of_memory, "can't make {} of shared memory: {}", format_size(bytes),
         std::strerror(cause));
  }
  name_ = {getpid(), descriptor_, status.st_ino, bytes};
}

MemoryFile::MemoryFile(const Name& name) : name_(name) {
  const std::string path = path_of(name);
  const auto give_up = [&](int cause) {
    fail(ErrorCode::unavailable, "can't map the memory of process {} ({}): {}", name.process, path,
         cause == ENOENT ? "it has freed it or ended, or is in another PID namespace" : std::strerror(cause));
  };
  // Look first: by now the descriptor may stand for a pipe or a device, which opening would disturb.
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) give_up(errno);
  if (!names(name, status)) give_up(ENOENT);
  descriptor_ = open_with_headroom([&] { return open(path.c_str(), O_RDWR | O_CLOEXEC); });
  if (descriptor_ < 0) give_up(errno);
  // The lock lasts until the descriptor and all mappings of it are gone.
  if (fstat(descriptor_, &status) == 0 && names(name, status) &&
      TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_SH)) == 0)
    return;
  close(descriptor_);
  give_up(ENOENT);
}

MemoryFile::~MemoryFile() { close(descriptor_); }

MemoryFile::Name MemoryFile::own_name() const { return {getpid(), descriptor_, name_.inode, name_.bytes}; }

bool MemoryFile::is_open_elsewhere() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) return true;
  flock(descriptor_, LOCK_UN);
  return false;
}

std::byte* MemoryFile::map(void* address) const { return map_part(0, name_.bytes, address); }

std::byte* MemoryFile::map_part(std::size_t offset, std::size_t bytes, void* address) const {
  const int flags = MAP_SHARED | (address != nullptr ? MAP_FIXED : 0);
  void* memory = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, descriptor_, static_cast<off_t>(offset));
  if (memory == MAP_FAILED) {
    fail(ErrorCode::out_of_memory, "can't map {} of shared memory: {}", format_size(bytes),
         std::strerror(errno));
  }
  return static_cast<std::byte*>(memory);
}

}  // namespace lockstep
