// Did the launcher start the job that was meant?
#include "check/advice.h"
#include "check/job.h"
#include "quantities.h"
#include "report.h"

#include <stdint.h>

typedef struct launcher {
    const char *name;
    const char *tasks_variable;
    const char *remedy; // For tasks that MPI does not join.
} launcher;

enum { MPIRUN, MPIEXEC, SRUN };

// The innermost comes first: mpirun may run inside a Slurm step.
static const launcher launchers[] = {
    [MPIRUN] = {"mpirun", "OMPI_COMM_WORLD_SIZE",
                "Use the mpirun of the MPI that instep was built with; `instep info` names it."},
    [MPIEXEC] = {"the launcher", "PMI_SIZE",
                 "Use `srun --mpi=pmix`, or the mpiexec of the MPI that instep was built with; "
                 "`instep info` names it."},
    [SRUN] = {"srun", "SLURM_STEP_NUM_TASKS",
              "Use `srun --mpi=pmix --kill-on-bad-exit=1`. If `srun --mpi=list` has no pmix, use "
              "mpirun inside the allocation."},
};

// 0 if the variable holds none.
static int count_in(const json_t *rank, const char *variable)
{
    const long double count = parse_number(variable_of(rank, variable));
    return count >= 1 && count <= INT32_MAX ? (int)count : 0;
}

// Null if the process was started directly.
static const launcher *launcher_of(const json_t *rank)
{
    for (int i = 0; i < COUNT_OF(launchers); i++) {
        if (count_in(rank, launchers[i].tasks_variable) > 0) {
            return &launchers[i];
        }
    }
    return NULL;
}

static void review_tasks(review *job, const json_t *rank, const launcher *used)
{
    const int tasks = count_in(rank, used->tasks_variable);
    const int mpi_ranks = integer_at(rank, "mpi_ranks");
    const tip join = {.topic = "worlds_of_one", .remedy = used->remedy};
    if (is_switched_on(rank, "INSTEP_SINGLE_GPU")) {
        static const tip unset = {
            .topic = "single_gpu",
            .remedy = "Unset INSTEP_SINGLE_GPU, unless separate runs are what you want."};
        if (tasks > 1) {
            note(job, rank, unset,
                 "INSTEP_SINGLE_GPU is on, so each of the %d tasks of %s trains alone.", tasks,
                 used->name);
        }
    } else if (mpi_ranks == 1 && tasks > 1) {
        note(job, rank, join, "MPI has not joined the %d tasks of %s: each is a world of one.",
             tasks, used->name);
    } else if (mpi_ranks == 0 && used != &launchers[MPIRUN] && !variable_of(rank, "PMIX_RANK")[0]) {
        note(job, rank, join, "MPI did not start, and %s offers it no PMIx.", used->name);
    }
}

static void review_rank(review *job, const json_t *rank)
{
    static const tip launch = {
        .topic = "no_launcher",
        .remedy = "Put `srun --mpi=pmix --kill-on-bad-exit=1` or `mpirun` before the program."};
    static const tip hide_opencl = {
        .topic = "signals_lost",
        .remedy = "Export HWLOC_COMPONENTS=-opencl before mpirun, or use `srun --mpi=pmix`."};
    const launcher *used = launcher_of(rank);
    const int allocated = count_in(rank, "SLURM_NTASKS");
    if (used) {
        review_tasks(job, rank, used);
    } else if (allocated > 1 && integer_at(rank, "mpi_ranks") == 1) {
        note(job, rank, launch, "Slurm has allocated %d tasks, but only this process was started.",
             allocated);
    }
    if (used == &launchers[MPIRUN] && variable_of(rank, "SLURM_JOB_ID")[0] &&
        json_is_true(json_object_get(rank, "launcher_has_pocl"))) {
        note(job, rank, hide_opencl,
             "mpirun has loaded PoCL, which takes its signals, so Slurm's warning of the time "
             "limit will not reach the ranks.");
    }
}

// The commonest count is that of most hosts, so only the first rank of each has a say.
static void review_spread(review *job)
{
    static const tip even_out = {
        .topic = "unequal_hosts",
        .remedy =
            "Give `srun --ntasks-per-node=N` or `mpirun --map-by ppr:N:node`. The fullest host "
            "sets the pace, and sharding by node needs equal hosts."};
    json_t *firsts = json_array();
    json_t *counts = json_array();
    FOR_EACH(host, job->hosts) {
        json_array_append(firsts, json_array_get(host, 0));
        json_array_append_new(counts, formatted("%zu", json_array_size(host)));
    }
    review by_host = {.ranks = firsts, .advice = job->advice};
    note_odd_ones(&by_host, counts, even_out, "The number of ranks on its host");
    json_decref(firsts);
}

void review_launcher(review *job)
{
    FOR_EACH(rank, job->ranks) {
        review_rank(job, rank);
    }
    review_spread(job);
}
