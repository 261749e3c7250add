// Where text goes when a user names a path. Each failure is an Error that names the path and the cause.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// A file is replaced in one step, so that a failure leaves what was there. It keeps its owner, its mode and
// the symbolic links to it. A stream is added to: a pipe, a device, a name for an open descriptor such as
// /dev/stdout, or the file that standard output or error goes to.
class OutputFile {
 public:
  // Refuses what can't be written, so make it before any long work. A read-only file is refused to root too.
  explicit OutputFile(std::string path);

  const std::string& path() const { return path_; }
  bool replaces_text() const { return kind_ == Kind::file && old_ && old_->st_size > 0; }

  // From now on, this process refuses to read the file, or to reserve it again. `flag` names it in errors.
  void reserve(const std::string& flag) const;
  static void refuse_if_reserved(const std::string& input_path, const struct stat& input);

  void write(std::string_view text) const;

  // Writes what `merge` makes of the file as it is now. Other processes' updates in its folder wait for it.
  void update(const std::function<std::string(const OutputFile& current)>& merge) const;

 private:
  enum class Kind { file, stream, descriptor };

  void follow_links();
  void require_access() const;
  void replace(std::string_view text) const;
  [[noreturn]] void fail_with(int cause) const;

  std::string path_;
  std::string target_;  // Behind all links.
  Kind kind_ = Kind::file;
  int descriptor_ = -1;
  std::optional<struct stat> old_;
};

// A file that this process will write, and so refuses to read.
struct Reservation {
  std::string flag;
  std::string target;
  std::optional<struct stat> status;
};

struct Reservations {
  std::mutex mutex;
  std::vector<Reservation> all;
};

// Tools have their own copy of this folder's code, and the library must know of their reservations. So this
// function is defined in the library alone, which exports it.
[[gnu::visibility("default")]] Reservations& output_reservations();

// Writes all of `text`. Returns 0, or the errno of the failure.
int write_to_descriptor(int descriptor, std::string_view text);

}  // namespace lockstep
