#!/bin/bash
# A rank for each GPU of several nodes, started by srun with PMIx.
#
#   sbatch [options] many-nodes-srun.sh PROGRAM [ARGUMENTS...]
#
# Options on that line override these.
#SBATCH --job-name=instep
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --mincpus=8
#SBATCH --time=01:00:00
set -eu
: "${1:?usage: sbatch [options] many-nodes-srun.sh PROGRAM [ARGUMENTS...]}"

# srun would take an argument ":" as its own, so the command travels as one word.
printf -v command ' %q' "$@"

# A rank for each GPU, unless the job asked for a number of tasks.
[[ -n ${SLURM_NTASKS:-} ]] || export SLURM_NTASKS_PER_NODE=${SLURM_GPUS_ON_NODE:-1}
unset SLURM_GPUS_PER_NODE # srun would ask for so many, even where --gres has overridden it.

# instep gives each rank a GPU, and the cores near it. --gpus-per-task would hide the other ranks'
# GPUs, which can break peer-to-peer copies.
exec srun --mpi=pmix --kill-on-bad-exit=1 --cpu-bind=none bash -c "exec --$command"
