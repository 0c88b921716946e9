// A job that has taken one step, and in which something is about to go wrong.
#pragma once

#include "optimizer/fixture.h"

#include <mpi.h>

// Failures end a world and leave MPI's requests open, so a test passes by aborting with this.
enum { EXIT_AS_EXPECTED = 42 };

typedef struct drill {
    instep_stage stage;
    instep_overlap overlap;
    bool uses_messages; // Rather than shared memory, on the CPU.
    int culprit;
} drill;

// Sets test_world, and returns an optimizer after its first step. Collective.
instep_optimizer *drill_start(drill plan);

// Once every rank is here, as drivers and compilers are slow when they are cold. Collective.
void drill_shorten_deadline(void);

// Steps until a call fails.
instep_status drill_step_on(instep_optimizer *optimizer);

// As in "rank 1 on east", with words around it. The text lasts for the next few calls.
const char *about_rank(const char *before, int rank, const char *after);

// The second step times out, and the culprit alone is blamed.
void assert_is_missed(instep_optimizer *optimizer, int culprit);

// Destroys the optimizer and the world, which must not wait for any deadline.
void drill_clear_up(instep_optimizer *optimizer);

// All ranks but the culprit, who gets MPI_COMM_NULL. Collective.
MPI_Comm all_but(int culprit);

// Ends the job as passed, once all of `ranks` are here.
__attribute__((noreturn)) void drill_pass(MPI_Comm ranks);
