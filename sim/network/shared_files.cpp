#include "network/shared_files.h"

#include <sys/mman.h>

#include "network/cluster.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::network {

class SharedFiles::Hold {
 public:
  Hold(SharedFiles& files, Process& holder, std::string its_name, bool is_opened)
      : name(std::move(its_name)),
        file(files.files_.at(name)),
        process(holder),
        files_(files),
        entry_(files.held_[&holder].emplace(&file, is_opened)) {
    ++file.holds;
    file.openers += is_opened ? 1 : 0;
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory, and then no later step is sound.
  ~Hold() {
    process.work();
    file.openers -= entry_->second ? 1 : 0;
    files_.held_[&process].erase(entry_);
    if (--file.holds > 0) return;
    munmap(file.memory, file.bytes);
    files_.files_.erase(name);
  }

  const std::string name;
  File& file;
  Process& process;

 private:
  SharedFiles& files_;
  std::multimap<File*, bool>::iterator entry_;
};

class SharedFiles::Handle final : public net::SharedFile {
 public:
  Handle(std::shared_ptr<Hold> hold, bool is_makers) : hold_(std::move(hold)), is_makers_(is_makers) {}
  ~Handle() override {
    if (is_makers_) hold_->file.maker = nullptr;
  }

  std::string name() const override { return hold_->name; }
  std::shared_ptr<std::byte> map(std::size_t offset, std::size_t bytes) const override {
    hold_->process.step();
    if (offset + bytes > hold_->file.bytes || hold_->process.fails_allocation())
      fail(ErrorCode::out_of_memory, "can't map {} of shared memory: {}", format_size(bytes),
           net::error_text(ENOMEM));
    return {hold_, hold_->file.memory + offset};
  }
  bool is_open_elsewhere() const override { return hold_->file.openers > 0; }

 private:
  std::shared_ptr<Hold> hold_;
  bool is_makers_;
};

SharedFiles::~SharedFiles() {
  for (const auto& [name, file] : files_) munmap(file.memory, file.bytes);
}

std::unique_ptr<net::SharedFile> SharedFiles::make(Process& maker, std::size_t bytes) {
  maker.work();
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* memory =
      maker.fails_allocation() ? MAP_FAILED : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED)
    fail(ErrorCode::out_of_memory, "can't make {} of shared memory: {}", format_size(bytes),
         net::error_text(ENOMEM));
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  const std::string name = fmt::format("{:0{}}", ++made_, net::SharedFile::name_bytes);
  files_.emplace(name, File{static_cast<std::byte*>(memory), bytes, &maker});
  cluster_.loop.note(maker.number, "makes shared file {} of {} bytes", made_, bytes);
  return std::make_unique<Handle>(std::make_shared<Hold>(*this, maker, name, false), true);
}

bool SharedFiles::has(Process& asker, const std::string& name) {
  asker.step();
  const auto found = files_.find(name);
  const Process* maker = found != files_.end() ? found->second.maker : nullptr;
  return maker != nullptr && maker->is_running() && maker->machine == asker.machine;
}

std::unique_ptr<net::SharedFile> SharedFiles::open(Process& opener, const std::string& name) {
  if (!has(opener, name)) return nullptr;
  return std::make_unique<Handle>(std::make_shared<Hold>(*this, opener, name, true), false);
}

// The memory stays to the end, since the process's GPUs may have it registered.
void SharedFiles::close_all(const Process& process) {
  for (const auto& [file, is_opened] : held_[&process]) file->openers -= is_opened ? 1 : 0;
}

std::size_t SharedFiles::count_of(const Process& process) const {
  const auto found = held_.find(&process);
  return found != held_.end() ? found->second.size() : 0;
}

}  // namespace lockstep::network
