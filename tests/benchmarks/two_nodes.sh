#!/usr/bin/env bash
# two_nodes.sh COMMAND...
#
# Runs a command under Open MPI on two nodes of two processes each. Lockstep and Open MPI both use shared memory
# within a node, and TCP between them.
set -euo pipefail
source "$(dirname "$0")/../support/two_nodes.bash"

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
printf '#!/bin/sh\nshift\nexec %s sh -c "$*"\n' "${on_second_node[*]}" >"$folder/agent"
chmod +x "$folder/agent"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=$folder
export LOCKSTEP_INTERFACE=cable UCX_TLS=tcp
# Open MPI can't see that the nodes share their cores, so it is told to yield if there are too few.
mpirun.openmpi -H 10.77.0.1:2,10.77.0.2:2 --bind-to none --mca plm_rsh_agent "$folder/agent" \
  --mca pml ob1 --mca btl self,vader,tcp --mca btl_tcp_if_include cable --mca oob_tcp_if_include cable \
  --mca mpi_yield_when_idle $(($(nproc) < 4)) "$@"
