// What cuModuleLoadData takes: a fatbin, a cubin or PTX text. NVIDIA does not document the fatbin's layout.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::ptx {

// One architecture's PTX or machine code. Reading throws an emulator::Failure if it is damaged.
struct ImageEntry {
  enum class Kind { ptx, cubin };
  enum class Compression { none, lz4, zstd };

  std::string contents() const;

  Kind kind;
  int architecture;  // 10 * major + minor; 0 for what is not in a fatbin.
  std::string_view stored;
  Compression compression = Compression::none;
  std::uint64_t size = 0;  // Of the contents, if they are compressed.
};

// The driver is given no size, so it is taken from the image.
std::string_view image_at(const void* address);

// What nvcc registers for relocatable device code has only machine code. This adds the images that it linked.
std::vector<std::string_view> images_at(const void* address);

std::vector<std::string_view> fatbins_in(std::string_view section);  // Of a program or a library.
std::vector<ImageEntry> read_image(std::string_view image);

// The newest PTX that a GPU of that architecture can run. The error names the flag that would add some.
const ImageEntry& choose_ptx(const std::vector<ImageEntry>& entries, int architecture);

// The machine code for the nearest architecture, or null.
const ImageEntry* nearest_cubin(const std::vector<ImageEntry>& entries, int architecture);

}  // namespace lockstep::ptx
