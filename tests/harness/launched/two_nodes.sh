#!/usr/bin/env bash
# two_nodes.sh COMMAND...
#
# Runs ranks 0 and 1 of a job on one node and rank 2 on another.
set -euo pipefail
source "$(dirname "$0")/../../support/two_nodes.bash"

export LOCKSTEP_SIZE=3 LOCKSTEP_TOKEN=two-nodes LOCKSTEP_RENDEZVOUS=10.77.0.1:29400
LOCKSTEP_RANK=2 "${on_second_node[@]}" "$@" &
third=$!
LOCKSTEP_RANK=1 "$@" &
second=$!
status=0
LOCKSTEP_RANK=0 "$@" || status=$?
wait "$second" || status=$?
wait "$third" || status=$?
exit "$status"
