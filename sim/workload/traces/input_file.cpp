#include "workload/traces/input_file.h"

#include <sys/stat.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "files/output_file.h"
#include "files/text_file.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {

InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) refuse("cannot read {}: {}", quote(path_), std::strerror(errno));
  if (struct stat status{}; stat(path_.c_str(), &status) == 0) OutputFile::refuse_if_reserved(path_, status);
  fill();
  constexpr std::size_t tar_magic_offset = 257;
  if (block_.size() > tar_magic_offset && block_.compare(tar_magic_offset, 5, "ustar") == 0 &&
      block_[tar_magic_offset - 1] == '\0')
    refuse("{} is a tar archive; unpack it, and name its folder", quote(path_));
}

void InputFile::fill() {
  block_.resize(std::size_t{4} << 20);
  const int got = gzread(file_.get(), block_.data(), block_.size());
  int cause = Z_OK;
  gzerror(file_.get(), &cause);
  if (cause != Z_OK) {
    refuse("cannot read {}: {}", quote(path_),
           cause == Z_ERRNO ? std::strerror(errno) : "its gzip data is damaged or cut short");
  }
  block_.resize(got);
}

std::string_view InputFile::next_block() {
  if (!std::exchange(is_fresh_, false)) fill();
  return block_;
}

std::string InputFile::read_all() {
  std::string bytes;
  for (std::string_view block = next_block(); !block.empty(); block = next_block()) {
    if (bytes.size() + block.size() > max_file_bytes)
      refuse("{} is over the limit of 256 MiB for a file", quote(path_));
    bytes += block;
  }
  return bytes;
}

}  // namespace lockstep::workload
