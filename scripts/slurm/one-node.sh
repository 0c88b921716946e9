#!/bin/bash
# A rank for each GPU of one node. It uses Open MPI's mpirun, so Slurm needs no PMIx.
#
#   sbatch [options] one-node.sh PROGRAM [ARGUMENTS...]
#
# Options on that line override these.
#SBATCH --job-name=instep
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --mincpus=8
#SBATCH --time=01:00:00
set -eu
: "${1:?usage: sbatch [options] one-node.sh PROGRAM [ARGUMENTS...]}"

# mpirun would take an argument such as "--mca" as its own, so the command travels as one word.
printf -v command ' %q' "$@"

# A rank for each GPU, unless the job asked for a number of tasks.
ranks=${SLURM_NTASKS:-${SLURM_GPUS_ON_NODE:-1}}

export HWLOC_COMPONENTS=-opencl # That plugin can take mpirun's signal handlers away.

# instep gives each rank a GPU, and the cores near it.
exec mpirun -n "$ranks" --bind-to none bash -c "exec --$command"
