#!/usr/bin/env bash
# Runs test_hosts on two hosts.
# shellcheck source=tests/hosts/two_hosts.sh
source "$(dirname -- "$0")/two_hosts.sh"

# Every message then passes an interface that the kernel counts.
export OMPI_MCA_btl=tcp,self

on_hosts 2 2 --map-by slot "$PROGRAM" together east east west west
grep ' bytes ' "$work/out"
on_hosts 2 2 --map-by node "$PROGRAM" together east west east west
expect_lines 0 INSTEP_SHARED_MEMORY err

on_hosts 2 1 "$PROGRAM" unequal east east west

# One host has no room for a window, so all ranks send messages, and say why.
SHM_SIZE=2M on_hosts 2 2 "$PROGRAM" cramped east east west west
expect_lines 1 'using messages.*INSTEP_SHARED_MEMORY.* on west: /dev/shm has [0-9]+ MiB free' err
