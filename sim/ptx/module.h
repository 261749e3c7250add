#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "emulator/scheduler.h"

namespace lockstep::ptx {

// Loads a fatbin or PTX text for one GPU; or, as images_at gives them, the parts of a linked one. A process
// reads the same code only once.
std::shared_ptr<emulator::Module> load_module(emulator::Scheduler& scheduler, int device, int architecture,
                                              std::span<const std::string_view> images);

// Both read all, as if every function were called, and return what in it is not emulated. Damage is
// an Error.
std::vector<std::string> inspect_image(std::string_view image);
std::vector<std::string> inspect_text(std::string ptx);

}  // namespace lockstep::ptx
