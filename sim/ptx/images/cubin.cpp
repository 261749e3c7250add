#include "ptx/images/cubin.h"

#include <gelf.h>

#include <cstring>
#include <memory>
#include <string_view>

#include "emulator/checks/failure.h"
#include "lockstep/driver.h"

namespace lockstep::ptx {
namespace {

// The section .nv.info is a list of these.
struct InfoAttribute {
  static constexpr std::uint8_t sized_format = 4, register_count = 0x2f;

  std::uint8_t format, kind;
  std::uint16_t bytes;  // That follow, in the sized format.
  std::uint32_t symbol, value;
};
constexpr std::size_t attribute_head_bytes = 4;

template <class Result>
Result sound(Result result) {
  if (!result)
    emulator::reject(driver::invalid_image, "the fatbin is damaged: its machine code is no sound ELF file");
  return result;
}

}  // namespace

RegisterCounts register_counts(std::string cubin) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(sound(elf_memory(cubin.data(), cubin.size())), elf_end);
  std::size_t names = 0;
  sound(elf_getshdrstrndx(elf.get(), &names) == 0);
  RegisterCounts counts;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header, symbols_header;
    const std::string_view name =
        sound(elf_strptr(elf.get(), names, sound(gelf_getshdr(section, &header))->sh_name));
    if (name != ".nv.info" || header.sh_size == 0) continue;
    Elf_Scn* symbols = sound(elf_getscn(elf.get(), header.sh_link));
    sound(gelf_getshdr(symbols, &symbols_header));
    const Elf_Data* data = sound(elf_rawdata(section, nullptr));
    for (std::string_view rest(static_cast<const char*>(sound(data->d_buf)), data->d_size); !rest.empty();) {
      InfoAttribute attribute{};
      std::memcpy(&attribute, rest.data(), std::min(sizeof attribute, rest.size()));
      const std::size_t size =
          attribute_head_bytes + (attribute.format == InfoAttribute::sized_format ? attribute.bytes : 0);
      sound(size <= rest.size());
      rest.remove_prefix(size);
      if (attribute.kind != InfoAttribute::register_count || size != sizeof attribute) continue;
      GElf_Sym symbol;
      sound(attribute.value <= 255 && gelf_getsym(sound(elf_getdata(symbols, nullptr)),
                                                  static_cast<int>(attribute.symbol), &symbol) != nullptr);
      counts[sound(elf_strptr(elf.get(), symbols_header.sh_link, symbol.st_name))] =
          static_cast<int>(attribute.value);
    }
  }
  return counts;
}

}  // namespace lockstep::ptx
