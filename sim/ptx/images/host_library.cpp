#include "ptx/images/host_library.h"

#include <fcntl.h>
#include <gelf.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "emulator/checks/failure.h"
#include "ptx/images/fatbin.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

bool needs_runtime(Elf* elf, const GElf_Shdr& dynamic, Elf_Data* entries) {
  GElf_Dyn entry;
  for (int i = 0; gelf_getdyn(entries, i, &entry) != nullptr; ++i) {
    const char* name =
        entry.d_tag == DT_NEEDED ? elf_strptr(elf, dynamic.sh_link, entry.d_un.d_val) : nullptr;
    if (name != nullptr && std::string_view(name).starts_with("libcudart.so")) return true;
  }
  return false;
}

bool holds_ptx(std::string_view section, int architecture) {
  return std::ranges::any_of(fatbins_in(section), [&](std::string_view fatbin) {
    return std::ranges::any_of(read_image(fatbin), [&](const ImageEntry& entry) {
      return entry.kind == ImageEntry::Kind::ptx && entry.architecture <= architecture;
    });
  });
}

}  // namespace

HostLibrary HostLibrary::read(const std::string& path, int architecture) try {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  if (!file) refuse("can't read {}: {}", quote(path), std::strerror(errno));
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(fileno(file.get()), ELF_C_READ_MMAP, nullptr),
                                                elf_end);
  GElf_Ehdr head;
  std::size_t names = 0;
  if (gelf_getehdr(elf.get(), &head) == nullptr || head.e_type != ET_DYN ||
      elf_getshdrstrndx(elf.get(), &names) != 0)
    refuse("{} is not a shared library", quote(path));
  HostLibrary library;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header;
    Elf_Data* data = gelf_getshdr(section, &header) != nullptr ? elf_getdata(section, nullptr) : nullptr;
    const char* name =
        data != nullptr && data->d_buf != nullptr ? elf_strptr(elf.get(), names, header.sh_name) : nullptr;
    if (name == nullptr) continue;
    if (header.sh_type == SHT_DYNAMIC) library.links_shared_runtime = needs_runtime(elf.get(), header, data);
    if (std::string_view(name) == ".nv_fatbin" || std::string_view(name) == "__nv_relfatbin")
      library.has_ptx =
          library.has_ptx || holds_ptx({static_cast<const char*>(data->d_buf), data->d_size}, architecture);
  }
  return library;
} catch (const emulator::Failure& why) {
  refuse("{}: {}", quote(path), why.message);
}

}  // namespace lockstep::ptx
