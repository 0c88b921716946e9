#include "collective/affinity/division.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>
#include <string.h>

// "The `position`th of `count`".
typedef struct place {
    int position;
    int count;
} place;

// Among the cores that have the same claimants. `claims` has a row for each core.
static place place_of_core(const bool *claims, int core_count, size_t ranks, int core)
{
    place found = {0, 0};
    for (int other = 0; other < core_count; other++) {
        if (memcmp(claims + other * ranks, claims + core * ranks, ranks * sizeof *claims) == 0) {
            found.position += other < core;
            found.count++;
        }
    }
    return found;
}

static bool is_in_run(place core, place rank)
{
    const int first = rank.position * core.count / rank.count;
    const int end = (rank.position + 1) * core.count / rank.count;
    return core.position >= first && core.position < larger(end, first + 1);
}

static void deal_core(const cpu_mask *cpus, place core, int ranks, const bool *claims,
                      core_share *dealt)
{
    place claimant = {0, 0};
    for (int rank = 0; rank < ranks; rank++) {
        claimant.count += claims[rank];
    }
    for (int rank = 0; claimant.position < claimant.count; rank++) {
        if (claims[rank] && is_in_run(core, claimant)) {
            dealt[rank].cpus = cpu_mask_or(&dealt[rank].cpus, cpus);
            dealt[rank].cores++;
        }
        claimant.position += claims[rank];
    }
}

static void divide(int core_count, const cpu_mask *cores, int ranks, bool *claims,
                   core_share *dealt, core_share *shares)
{
    bool *claim = claims;
    for (int core = 0; core < core_count; core++) {
        for (int rank = 0; rank < ranks; rank++) {
            *claim++ = cpu_mask_overlap(&cores[core], &shares[rank].cpus) > 0;
        }
    }
    for (int core = 0; core < core_count; core++) {
        deal_core(&cores[core], place_of_core(claims, core_count, ranks, core), ranks,
                  claims + (size_t)core * ranks, dealt);
    }
    for (int rank = 0; rank < ranks; rank++) {
        // A rank gets none only if its CPUs are missing from the description of the machine.
        if (dealt[rank].cores > 0) {
            shares[rank].cpus = cpu_mask_and(&shares[rank].cpus, &dealt[rank].cpus);
        }
        shares[rank].cores = (int)larger(dealt[rank].cores, 1);
    }
}

instep_status divide_cores(int core_count, const cpu_mask *cores, int ranks, core_share *shares)
{
    bool *claims = NULL;
    core_share *dealt = NULL;
    TRY(NEW_ARRAY(claims, (int64_t)core_count * ranks));
    const instep_status status = NEW_ARRAY(dealt, ranks);
    if (status == INSTEP_OK) {
        divide(core_count, cores, ranks, claims, dealt, shares);
    }
    free(claims);
    free(dealt);
    return status;
}
