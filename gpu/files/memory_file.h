// A file that lives in memory and has no name in any folder. Other processes of the host and user open it
// through /proc, and it goes when the last of them lets go of it, however they end.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

class MemoryFile {
 public:
  struct Name {
    std::int32_t process;
    std::int32_t descriptor;
    std::uint64_t inode;  // Tells the file from a later one with the same descriptor.
    std::uint64_t bytes;
  };

  enum class Use { whole, sparse };  // A sparse file may be larger than the host's memory.

  static bool is_gone(const Name& name);

  explicit MemoryFile(std::size_t bytes, Use use = Use::whole);  // Zeroed.
  explicit MemoryFile(const Name& name);                         // Throws ErrorCode::unavailable.
  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  const Name& name() const { return name_; }  // Good for as long as the object that made the file lives.
  Name own_name() const;                      // Good for as long as this one does.

  // For the maker: whether a file made from its name is still open or mapped, in any process.
  bool is_open_elsewhere() const;

  // All of it, at `address` in place of what is there, or anywhere. The mapping may outlive this object.
  std::byte* map(void* address = nullptr) const;
  std::byte* map_part(std::size_t offset, std::size_t bytes, void* address = nullptr) const;

 private:
  int descriptor_ = -1;
  Name name_{};
};

}  // namespace lockstep
