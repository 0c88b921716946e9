#!/usr/bin/env bash
# with_nvidia.sh COMMAND...
# Skips at once where there is no NVIDIA driver. The test would find that out too, but only after
# MPI had started its ranks.
if [[ ! -e /dev/nvidiactl && ! -e /dev/dxg && ! -e /proc/driver/nvidia ]]; then
    echo "skipped: this machine has no NVIDIA driver"
    exit 77
fi
exec "$@"
