#include "ptx/images/fatbin.h"

#include <lz4.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>

#include "emulator/checks/failure.h"
#include "lockstep/driver.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

using emulator::reject;

constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba", wrapper_magic = "\xb1\x43\x62\x46",
                           elf_magic = "\177ELF";
constexpr std::uint64_t most_entry_bytes = 256 << 20;

// What nvcc's host code registers.
struct FatbinWrapper {
  static constexpr std::uint32_t linked = 2;

  std::uint32_t magic, version;
  const char* fatbin;
  const void* const* parts;  // If it is linked. Null ends them.
};

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version, header_bytes;
  std::uint64_t bytes;
};

struct EntryHeader {
  static constexpr std::uint16_t ptx = 1, cubin = 2;
  static constexpr std::uint64_t lz4 = 0x2000, zstd = 0x8000;

  std::uint16_t kind, version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t compressed_bytes, unused_at_20[2], architecture, unused_at_32[2];
  std::uint64_t flags, unused_at_48, uncompressed_bytes;
};
static_assert(sizeof(EntryHeader) == 64);

[[noreturn]] void damaged_fatbin(const std::string& why) {
  reject(driver::invalid_image, "the fatbin is damaged: {}", why);
}

template <class Header>
Header header_of(std::string_view bytes) {
  Header header{};
  if (bytes.size() < sizeof header) damaged_fatbin("it ends inside a header");
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

bool is_mapped(const char* begin, std::uint64_t bytes) {
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(begin) % sysconf(_SC_PAGESIZE);
  return bytes < std::uint64_t{1} << 40 &&
         msync(const_cast<char*>(begin - skew), bytes + skew, MS_ASYNC) == 0;
}

}  // namespace

std::string ImageEntry::contents() const {
  if (compression == Compression::none) return std::string(stored);
  if (size > most_entry_bytes)
    reject(driver::invalid_image, "the fatbin holds {} for one GPU; the limit is {}", format_size(size),
           format_size(most_entry_bytes));
  std::string text(size, '\0');
  const bool is_whole = compression == Compression::zstd
                            ? ZSTD_decompress(text.data(), size, stored.data(), stored.size()) == size
                            : LZ4_decompress_safe(stored.data(), text.data(), static_cast<int>(stored.size()),
                                                  static_cast<int>(size)) == static_cast<int>(size);
  if (!is_whole) damaged_fatbin(fmt::format("its code for sm_{} can't be decompressed", architecture));
  return text;
}

std::string_view image_at(const void* address) {
  const auto* bytes = static_cast<const char*>(address);
  const auto begins_with = [&](std::string_view magic) {
    return std::strncmp(bytes, magic.data(), magic.size()) == 0;
  };
  if (bytes != nullptr && begins_with(wrapper_magic))
    bytes = header_of<FatbinWrapper>({bytes, sizeof(FatbinWrapper)}).fatbin;
  if (bytes == nullptr || !is_mapped(bytes, 1))
    reject(driver::invalid_value, "the module's image is not there");
  if (*bytes == '\0') reject(driver::invalid_image, "the module's image is empty");
  if (!begins_with(fatbin_magic)) return bytes;
  const auto header = header_of<FatbinHeader>({bytes, sizeof(FatbinHeader)});
  if (!is_mapped(bytes, header.bytes) || !is_mapped(bytes, header.header_bytes + header.bytes))
    damaged_fatbin("it claims more bytes than there are");
  return {bytes, header.header_bytes + header.bytes};
}

std::vector<std::string_view> images_at(const void* address) {
  std::vector<std::string_view> images{image_at(address)};
  const auto* bytes = static_cast<const char*>(address);
  if (std::strncmp(bytes, wrapper_magic.data(), wrapper_magic.size()) != 0) return images;
  const auto wrapper = header_of<FatbinWrapper>({bytes, sizeof(FatbinWrapper)});
  for (const auto* part = wrapper.parts; wrapper.version == FatbinWrapper::linked && *part != nullptr; ++part)
    images.push_back(image_at(*part));
  return images;
}

std::vector<std::string_view> fatbins_in(std::string_view section) {
  std::vector<std::string_view> fatbins;
  for (std::size_t begin = 0; (begin = section.find(fatbin_magic)) != std::string_view::npos;) {
    const auto header = header_of<FatbinHeader>(section.substr(begin));
    fatbins.push_back(
        section.substr(begin, std::max<std::uint64_t>(header.header_bytes + header.bytes, sizeof header)));
    section.remove_prefix(begin + fatbins.back().size());
  }
  return fatbins;
}

std::vector<ImageEntry> read_image(std::string_view image) {
  if (image.empty()) return {};
  if (!image.starts_with(fatbin_magic))
    return {{image.starts_with(elf_magic) ? ImageEntry::Kind::cubin : ImageEntry::Kind::ptx, 0, image}};
  const auto fatbin = header_of<FatbinHeader>(image);
  if (fatbin.header_bytes < sizeof fatbin || fatbin.header_bytes > image.size() ||
      fatbin.bytes > image.size() - fatbin.header_bytes)
    damaged_fatbin("it claims more bytes than there are");
  std::vector<ImageEntry> entries;
  for (std::string_view rest = image.substr(fatbin.header_bytes, fatbin.bytes); !rest.empty();) {
    const auto header = header_of<EntryHeader>(rest);
    if (header.header_bytes < sizeof header || header.header_bytes > rest.size() ||
        header.padded_bytes > rest.size() - header.header_bytes ||
        header.compressed_bytes > header.padded_bytes)
      damaged_fatbin("an entry does not fit in it");
    ImageEntry entry{header.kind == EntryHeader::ptx ? ImageEntry::Kind::ptx : ImageEntry::Kind::cubin,
                     static_cast<int>(header.architecture & 0xffff),
                     rest.substr(header.header_bytes, header.padded_bytes)};
    if ((header.flags & (EntryHeader::lz4 | EntryHeader::zstd)) != 0) {
      entry.compression = (header.flags & EntryHeader::zstd) != 0 ? ImageEntry::Compression::zstd
                                                                  : ImageEntry::Compression::lz4;
      entry.stored = entry.stored.substr(0, header.compressed_bytes);
      entry.size = header.uncompressed_bytes;
    }
    if (header.kind == EntryHeader::ptx || header.kind == EntryHeader::cubin) entries.push_back(entry);
    rest.remove_prefix(header.header_bytes + header.padded_bytes);
  }
  return entries;
}

const ImageEntry& choose_ptx(const std::vector<ImageEntry>& entries, int architecture) {
  const ImageEntry* best = nullptr;
  std::vector<std::string> others;
  for (const ImageEntry& entry : entries) {
    const bool is_ptx = entry.kind == ImageEntry::Kind::ptx;
    if (is_ptx && entry.architecture <= architecture &&
        (best == nullptr || entry.architecture > best->architecture))
      best = &entry;
    others.push_back(
        entry.architecture == 0
            ? "machine code"
            : fmt::format("{}_{}", is_ptx ? "compute" : "machine code for sm", entry.architecture));
  }
  if (best != nullptr) return *best;
  const bool runs_on_hardware = std::ranges::any_of(entries, [&](const ImageEntry& entry) {
    return entry.architecture == 0 ||
           (entry.architecture / 10 == architecture / 10 && entry.architecture <= architecture);
  });
  reject(runs_on_hardware ? driver::not_supported : driver::no_binary_for_gpu,
         "emulated GPUs run PTX, and this code has none for sm_{0} (it has {1}); give nvcc "
         "-gencode arch=compute_{0},code=compute_{0}, for which NVCC_APPEND_FLAGS will do",
         architecture, others.empty() ? "nothing" : join(others));
}

const ImageEntry* nearest_cubin(const std::vector<ImageEntry>& entries, int architecture) {
  const ImageEntry* best = nullptr;
  const auto distance = [&](const ImageEntry& entry) { return std::abs(entry.architecture - architecture); };
  for (const ImageEntry& entry : entries) {
    if (entry.kind == ImageEntry::Kind::cubin && (best == nullptr || distance(entry) < distance(*best)))
      best = &entry;
  }
  return best;
}

}  // namespace lockstep::ptx
