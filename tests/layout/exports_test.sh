#!/usr/bin/env bash
# exports_test.sh NM LIBRARY: the library exports under 1,000 symbols, all of them named by the public headers.
set -euo pipefail
export LC_ALL=C
root=$(dirname "$0")/../..

# See gpu/files/output_file.h and gpu/net/this_process.h.
shared_with_tools=$'lockstep::output_reservations()\nlockstep::thread_context()'
symbols=$("$1" --dynamic --demangle --defined-only "$2" | cut -d ' ' -f 3-)
count=$(wc -l <<<"$symbols")
echo "$2 exports $count symbols"
((count < 1000))
grep -q '^lockstep::Communicator::submit' <<<"$symbols"

# A symbol's name is "lockstep::scope::name". Each scope must be one that a public header defines, since a class that
# it only declares is private, and the last part must be a word of those headers.
find "$root/gpu/include" "$root/reference/include" -name '*.h' -exec cat {} + | sed 's|//.*||' |
  awk 'NR == FNR {
         gsub(/\[\[[^]]*\]\]|alignas\([^)]*\)/, "")
         words = split($0, word, /[^A-Za-z0-9_]+/)
         for (i = 1; i <= words; ++i) {
           named[word[i]]
           if (/^ *namespace / || (word[i - 1] ~ /^(class|struct)$/ && !/(class|struct) +[A-Za-z]+;/)) defined[word[i]]
         }
         next
       }
       {
         name = $0
         sub(/^(vtable|typeinfo|typeinfo name|guard variable) for /, "", name)
         sub(/[(<[].*|::operator.*/, "", name)
         sub(/.* /, "", name)  # The return type of a template.
         parts = split(name, part, /::~?/)
         is_public = part[1] == "lockstep" && part[parts] in named
         for (i = 1; i < parts + ($0 ~ /^(vtable|typeinfo)|::operator/); ++i) is_public = is_public && part[i] in defined
         if (!is_public) { print "not in the API: " $0; failed = 1 }
       }
       END { exit failed }' - <(grep -vxF "$shared_with_tools" <<<"$symbols")
