#include "collective/launcher.h"

#include "base/arithmetic.h"
#include "base/environment.h"

#include <stddef.h>

// The innermost launcher comes first: mpirun may run inside a Slurm step.
static const struct {
    const char *tasks;
    const char *task;
    const char *local_task;
    const char *advice;
} known[] = {
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
     "use the mpirun of the MPI that instep was built with"},
    {"PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID",
     "use the mpiexec of the MPI that instep was built with, or srun --mpi=pmix"},
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID", "use srun --mpi=pmix"},
};

// These variables are not ours, so one that cannot be read counts as unset.
static int read_number(const char *name)
{
    int64_t value = 0;
    return environment_integer(name, 0, INT32_MAX, &value) == INSTEP_OK ? (int)value : 0;
}

launcher launcher_detect(void)
{
    for (int i = 0; i < COUNT_OF(known); i++) {
        const int tasks = read_number(known[i].tasks);
        if (tasks > 0) {
            return (launcher){known[i].tasks, known[i].advice, tasks, read_number(known[i].task),
                              read_number(known[i].local_task)};
        }
    }
    return (launcher){.tasks = 1};
}
