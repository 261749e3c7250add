// The names inside one function: registers, variables in its frame, and labels.
#pragma once

#include <unordered_map>

#include "ptx/draft.h"
#include "ptx/program.h"

namespace lockstep::ptx {

struct Name {
  enum class Kind { in_register, in_vector, in_frame, kernel_parameter, variable, function, not_emulated };

  Kind kind;
  std::uint32_t index = 0;  // Or an offset, in the frame or the parameters.
  std::uint32_t bytes = 0;
  std::uint32_t elements = 0;  // Of a vector, which are the registers from `index` on.
};

// What ".reg" declares. A type that is not emulated is given as nothing.
struct RegisterType {
  std::optional<Type> element;
  std::uint32_t elements = 1;
};

class Scopes {
 public:
  Scopes(const Program& program, const Lexer& lexer, Draft& draft)
      : program_(program), lexer_(lexer), draft_(draft) {}

  void open();
  bool close();  // False for the outermost.

  void declare(std::string_view name, const Name& meaning);
  // `count` is for "%r<count>".
  void declare_registers(std::string_view name, const RegisterType& type, std::optional<std::uint64_t> count);
  bool has_vectors() const { return has_vectors_; }
  FrameSlot declare_in_frame(const Variable& variable);
  std::optional<Name> find(std::string_view name);
  std::uint32_t frame_bytes() const { return most_frame_bytes_; }
  std::uint32_t frame_alignment() const { return frame_alignment_; }

  // A label may be used before its place is known, and in scopes inside its own.
  void place_label(std::string_view name);
  int use_label(std::string_view name);
  void resolve_labels();

  std::unordered_map<std::string_view, std::vector<std::string_view>> branch_tables;

 private:
  struct Range {
    RegisterType type;
    std::uint64_t count;
  };
  struct Scope {
    int outer;
    int depth;
    std::uint32_t frame_top;
    std::unordered_map<std::string_view, Name> names;
    std::unordered_map<std::string_view, Range> ranges;
    std::unordered_map<std::string_view, std::uint32_t> labels;
  };
  struct LabelUse {
    int label, scope;
    std::string_view name;
  };

  Name new_register(const RegisterType& type);

  const Program& program_;
  const Lexer& lexer_;
  Draft& draft_;
  std::vector<Scope> scopes_{{-1, 0, 0}};
  int current_ = 0;
  std::vector<LabelUse> label_uses_;
  std::uint32_t most_frame_bytes_ = 0, frame_alignment_ = 1;
  bool has_vectors_ = false;
};

}  // namespace lockstep::ptx
