// Declarations of variables and parameters.
#pragma once

#include <string>
#include <vector>

#include "ptx/lexer.h"
#include "ptx/types.h"

namespace lockstep::ptx {

struct Variable {
  // An address in an initialiser.
  struct Reference {
    std::size_t offset;
    std::string_view symbol;
    std::uint64_t addend;
    int byte = -1;  // If it is only that one of the address.
  };

  Space space;
  std::string_view name;
  std::uint64_t bytes = 0;  // 0: an array of unknown size.
  std::uint32_t alignment = 1;
  bool is_managed = false;
  bool is_extern = false, is_weak = false;
  std::string initial;  // The rest is zero.
  std::vector<Reference> references;
};

// Reads what follows the state space, up to the ";" or ")". Only a statement may declare several.
Variable read_parameter(Lexer& lexer);
std::vector<Variable> read_variables(Lexer& lexer, Space space);

inline std::uint64_t aligned_up(std::uint64_t offset, std::uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

}  // namespace lockstep::ptx
