#!/bin/sh
# agent.sh HOST COMMAND...: what mpirun calls in place of ssh.
host=$1
shift
exec nsenter --net="/run/$host.net" --uts="/run/$host.uts" unshare --mount \
    sh -c "mount -t tmpfs -o size=$SHM_SIZE tmpfs /dev/shm && $*"
