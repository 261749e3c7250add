// A file or pipe that is read once, block by block, and may be gzipped.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace lockstep::workload {

// Each failure is an Error that names the path and the cause.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  std::string_view first_block() const { return block_; }  // Until another is read.

  std::string_view next_block();  // Empty at the end.
  std::string read_all();         // Up to the limit for a file.

 private:
  void fill();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string block_;
  bool is_fresh_ = true;
};

}  // namespace lockstep::workload
