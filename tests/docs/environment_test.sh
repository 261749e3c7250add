#!/usr/bin/env bash
# docs/environment.md must list the environment variables that the source names, and no others.
set -euo pipefail
cd "$(dirname "$0")/../.."
export LC_ALL=C

name='[A-Z][A-Z0-9_]*[A-Z0-9]'
code=(--include='*.cpp' --include='*.h' --include='*.cu' --include='*.py')

names_in_source() {
  # sim/calibration is left out, since it looks for NCCL's variables in logs.
  local folders=(reference gpu sim harness fuzz --exclude-dir=calibration)
  grep -rhoP "${code[@]}" "\"\K(LOCKSTEP|NCCL|GLOO)_$name(?=\")" "${folders[@]}"
  grep -rhoP "${code[@]}" "\b(environ\.get|getenv|setenv|set|setting|has|text|number|required_number|parsed)\(\"\K$name(?=\")" "${folders[@]}"
  grep -hoP "\"\K$name(?=\")" gpu/bootstrap/launcher.cpp
  grep -rhoP "${code[@]}" "getenv\(\"\KLOCKSTEP_$name" tests
  grep -rhoP "\\$\{\K(LOCKSTEP_$name|RESULTS)(?=:[-+])" run .ci tests fuzz/parsers/run
}

names_in_table() { grep '^| `' docs/environment.md | cut -d '|' -f 2 | grep -oP "\`\K$name"; }

source_names=$(set -e; names_in_source)
diff --label 'the source' --label docs/environment.md -U0 <(sort -u <<<"$source_names") <(names_in_table | sort)
