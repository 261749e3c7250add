# Turns a header's plain comments into Doxygen's.

# These are for tools.
s,// *(namespace|NOLINT|clang-format|IWYU).*,,

# The comment above `#pragma once` describes the file.
1s,^// ,/// @file\n/// ,

# A comment on a line of its own describes what follows. One after a declaration describes that.
s,^( *)//( |$),\1///\2,
/^ *\/\/\//! {
  s,^( *(struct|class|enum) [^{]*\{) +// (.*),/** \3 */ \1,
  s,  // ,  ///< ,
}

# Outside backquotes, Doxygen would take `<name>` for HTML.
:escape
s,(///[^`]*[^`\\])<([A-Za-z]),\1\\<\2,
t escape
