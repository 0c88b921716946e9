// Are the environment variables spelt right, the same everywhere, and fit for a real job?
#include "check/advice.h"
#include "check/job.h"
#include "report.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

// What the library reads. These should be the same on every rank.
static const char *const job_wide[] = {
    "INSTEP_BACKEND",       "INSTEP_BIND",        "INSTEP_CPU_ISA",
    "INSTEP_MESSAGE_SIZE",  "INSTEP_POISON",      "INSTEP_SHARED_MEMORY",
    "INSTEP_SHARE_GPU",     "INSTEP_SINGLE_GPU",  "INSTEP_THREADS",
    "INSTEP_TIMEOUT",       "INSTEP_TRANSPORT",   "INSTEP_POOL",
    "INSTEP_MEMORY_POLICY", "INSTEP_MEMORY_WAIT", NULL,
};

// What the library reads for one rank, and what the examples and the scripts read.
static const char *const others[] = {
    "INSTEP_MEMORY_BUDGET",  "INSTEP_MEMORY_PRESSURE",
    "INSTEP_DEVICE",         "INSTEP_LOG",
    "INSTEP_BUILD_DIR",      "INSTEP_CMAKE_OPTIONS",
    "INSTEP_DATA",           "INSTEP_FINAL_SECONDS",
    "INSTEP_FINAL_STATUSES", "INSTEP_INSTALL",
    "INSTEP_INSTALL_SLURM",  "INSTEP_LIBRARY",
    "INSTEP_MAX_RESTARTS",   "INSTEP_REQUIRE",
    "INSTEP_REQUIRE_EXCEPT", "INSTEP_SPEEDS",
    "INSTEP_TEXT",           "INSTEP_CACHE",
    "INSTEP_CACHE_DIR",      "INSTEP_CACHE_KERNELS",
    "INSTEP_CACHE_SIZE",     "INSTEP_PROFILE",
    "INSTEP_TUNE",           "INSTEP_TUNE_TIME",
    "INSTEP_CUSTOM_GPU",     NULL,
};

// NCCL's settings that name a host's own hardware or files, or only make it talk.
static const char *const host_wide[] = {"NCCL_DEBUG*",        "NCCL_HOSTID", "NCCL_IB_HCA",
                                        "NCCL_SOCKET_IFNAME", "NCCL_*_FILE", NULL};

static bool is_among(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0) {
        patterns++;
    }
    return *patterns;
}

// ---- Spelling

enum { LONGEST_NAME = 64, MOST_SLIPS = 3 };

static int least(int first, int second)
{
    return first < second ? first : second;
}

// Levenshtein's distance, blind to letter case. `known` is shorter than LONGEST_NAME.
static int count_slips(const char *typed, const char *known)
{
    const int length = (int)strlen(known);
    int row[LONGEST_NAME];
    for (int k = 0; k < LONGEST_NAME; k++) {
        row[k] = k;
    }
    for (; *typed; typed++) {
        int diagonal = row[0]++;
        for (int k = 1; k <= length; k++) {
            const int replaced = diagonal + (toupper((unsigned char)*typed) != known[k - 1]);
            diagonal = row[k];
            row[k] = least(replaced, least(row[k], row[k - 1]) + 1);
        }
    }
    return row[length];
}

// Null if none is close.
static const char *nearest_name(const char *typed)
{
    const char *const *const lists[] = {job_wide, others};
    const char *nearest = NULL;
    int fewest = MOST_SLIPS + 1;
    for (int i = 0; i < COUNT_OF(lists); i++) {
        for (const char *const *known = lists[i]; *known; known++) {
            const int slips = count_slips(typed, *known);
            nearest = slips < fewest ? *known : nearest;
            fewest = least(slips, fewest);
        }
    }
    return nearest;
}

static void review_spelling(review *job, const json_t *rank, const char *name)
{
    if (strncasecmp(name, "INSTEP_", strlen("INSTEP_")) != 0 || is_among(name, job_wide) ||
        is_among(name, others)) {
        return;
    }
    char remedy[128] = "Unset it. docs/running.md lists the variables.";
    const char *meant = nearest_name(name);
    if (meant) {
        snprintf(remedy, sizeof remedy, "Rename it, if you meant %s.", meant);
    }
    note(job, rank, (tip){"unknown_variable", remedy, name}, "instep reads no variable %s.", name);
}

// ---- Differences

static void review_agreement(review *job, const char *name)
{
    const bool is_nccl = strncmp(name, "NCCL_", strlen("NCCL_")) == 0 && !is_among(name, host_wide);
    if (!is_nccl && !is_among(name, job_wide) && strcmp(name, "OMP_NUM_THREADS") != 0) {
        return;
    }
    char remedy[256];
    snprintf(remedy, sizeof remedy,
             "Set it once for the job. For other hosts, mpirun needs `-x %s`, and srun "
             "`--export=ALL`.",
             name);
    json_t *values = json_array();
    FOR_EACH(rank, job->ranks) {
        const char *value = variable_of(rank, name);
        json_array_append_new(values, value[0] ? formatted("\"%s\"", value) : json_string("unset"));
    }
    note_odd_ones(job, values, (tip){"different_settings", remedy, name}, name);
}

// ---- What tests and debugging leave behind

typedef enum scope { ANY_JOB, ON_CUDA, OVER_NCCL, OVER_NCCL_BETWEEN_HOSTS } scope;

static const struct leftover {
    const char *variable;
    const char *values; // A pattern. Null for a switch that is on.
    scope matters;
    const char *harm;
} leftovers[] = {
    {"INSTEP_POISON", NULL, ANY_JOB, "fills all new memory first"},
    {"CUDA_LAUNCH_BLOCKING", "1", ON_CUDA, "makes the host wait for every kernel"},
    {"NCCL_P2P_DISABLE", "1", OVER_NCCL, "keeps NCCL from copying directly between GPUs"},
    {"NCCL_SHM_DISABLE", "1", OVER_NCCL, "keeps NCCL from using shared memory"},
    {"NCCL_IB_DISABLE", "1", OVER_NCCL_BETWEEN_HOSTS, "keeps NCCL off InfiniBand and RoCE"},
    {"NCCL_SOCKET_IFNAME", "?(=)lo", OVER_NCCL_BETWEEN_HOSTS, "leaves NCCL no way to other hosts"},
    {"NCCL_HOSTID", "?*", OVER_NCCL, "overrides which ranks NCCL takes to share a host"},
};

// A world that could not start may have failed for this very reason.
static bool is_in_scope(const review *job, const json_t *rank, scope matters)
{
    const bool might_be_on_gpu =
        !json_object_get(rank, "backend") && json_array_size(json_object_get(rank, "gpus")) > 0;
    const bool is_over_nccl =
        (might_be_on_gpu || strcmp(text_at(rank, "transport"), "nccl") == 0) &&
        json_array_size(job->ranks) > 1;
    switch (matters) {
    case ON_CUDA:
        return strcmp(text_at(rank, "backend"), "cuda") == 0;
    case OVER_NCCL:
        return is_over_nccl;
    case OVER_NCCL_BETWEEN_HOSTS:
        return is_over_nccl && json_array_size(job->hosts) > 1;
    default:
        return true;
    }
}

static void review_leftovers(review *job, const json_t *rank)
{
    for (const struct leftover *each = leftovers; each < leftovers + COUNT_OF(leftovers); each++) {
        const char *value = variable_of(rank, each->variable);
        const bool is_set = each->values ? fnmatch(each->values, value, FNM_EXTMATCH) == 0
                                         : is_switched_on(rank, each->variable);
        if (is_set && is_in_scope(job, rank, each->matters)) {
            const tip unset = {"debug_setting",
                               "Unset it, unless your cluster is known to need it.",
                               each->variable};
            note(job, rank, unset, "%s=%s %s.", each->variable, value, each->harm);
        }
    }
}

void review_settings(review *job)
{
    json_t *names = json_object();
    const char *name = NULL;
    json_t *value = NULL;
    FOR_EACH(rank, job->ranks) {
        json_t *variables = json_object_get(rank, "variables");
        json_object_update(names, variables);
        json_object_foreach(variables, name, value) {
            review_spelling(job, rank, name);
        }
        review_leftovers(job, rank);
    }
    json_object_foreach(names, name, value) {
        review_agreement(job, name);
    }
    json_decref(names);
}
