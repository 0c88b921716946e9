#!/bin/bash
# One process on one GPU, without MPI or NCCL.
#
#   sbatch [options] single-gpu.sh PROGRAM [ARGUMENTS...]
#
# Options on that line override these.
#SBATCH --job-name=instep
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --mincpus=2
#SBATCH --time=01:00:00
set -eu
: "${1:?usage: sbatch [options] single-gpu.sh PROGRAM [ARGUMENTS...]}"

export INSTEP_SINGLE_GPU=1
exec -- "$@"
