#!/bin/bash
# A rank for each GPU of several nodes, started by Open MPI's mpirun, for a Slurm without PMIx.
#
#   sbatch [options] many-nodes-mpirun.sh PROGRAM [ARGUMENTS...]
#
# Options on that line override these.
#SBATCH --job-name=instep
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --mincpus=8
#SBATCH --time=01:00:00
set -eu
: "${1:?usage: sbatch [options] many-nodes-mpirun.sh PROGRAM [ARGUMENTS...]}"

# mpirun would take an argument such as "--mca" as its own, so the command travels as one word.
printf -v command ' %q' "$@"

# A rank for each GPU, unless the job asked for a number of tasks.
placement=(--map-by "ppr:${SLURM_GPUS_ON_NODE:-1}:node")
[[ -z ${SLURM_NTASKS:-} ]] || placement=(-n "$SLURM_NTASKS")
unset SLURM_GPUS_PER_NODE # srun would ask for so many, even where --gres has overridden it.

export HWLOC_COMPONENTS=-opencl # That plugin can take mpirun's signal handlers away.

# mpirun reads the nodes from Slurm. instep gives each rank a GPU, and the cores near it.
exec mpirun "${placement[@]}" --bind-to none bash -c "exec --$command"
