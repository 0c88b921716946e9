// test_deadline WAY: the last rank is stopped before the second step. The others must name it, and
// be able to end the job. They wait in a step with overlap, in one without, or in a gather.
#include "failure/drill.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    const char *way = argc > 1 ? argv[1] : "";
    instep_optimizer *optimizer = drill_start(
        (drill){.stage = strcmp(way, "gather") == 0 ? INSTEP_STAGE_3 : INSTEP_STAGE_1,
                .overlap = strcmp(way, "in_line") == 0 ? INSTEP_OVERLAP_OFF : INSTEP_OVERLAP_ON});
    const int culprit = test_ranks - 1;
    MPI_Comm survivors = all_but(culprit);
    drill_shorten_deadline();
    // The launcher wakes it before it kills it.
    while (test_rank == culprit) {
        raise(SIGSTOP);
    }
    assert_is_missed(optimizer, culprit);
    // The job must end whether or not a rank clears up first.
    if (strcmp(way, "gather") == 0) {
        drill_clear_up(optimizer);
    } else {
        instep_optimizer_destroy(optimizer);
    }
    drill_pass(survivors);
}
