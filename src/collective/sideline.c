#include "collective/sideline.h"

#include "base/array.h"
#include "collective/control.h"
#include "collective/mpi_calls.h"

#include <stdlib.h>

enum { DEADLINES_FOR_FILES = 4 };

static const char subject[] = "a save or a load";

static instep_status make(const instep_world *world, instep_world **line)
{
    TRY(NEW_ARRAY(*line, 1));
    (*line)->options = world->options;
    (*line)->options.timeout_seconds *= DEADLINES_FOR_FILES;
    (*line)->info = world->info;
    (*line)->subject = subject;
    (*line)->roll = world->roll;
    (*line)->control = (*line)->node = MPI_COMM_NULL;
    return world_has_company(world) ? NEW_ARRAY((*line)->scratch, CONTROL_SCRATCH_BYTES)
                                    : INSTEP_OK;
}

instep_status sideline_open(instep_world *world, instep_world **line)
{
    *line = NULL;
    instep_status status = control_agree_in(world, subject, make(world, line));
    if (status == INSTEP_OK && world_has_company(world)) {
        status = mpi_duplicate(world, subject, world->control, &(*line)->control);
    }
    if (status != INSTEP_OK) {
        sideline_close(*line);
        *line = NULL;
    }
    return status;
}

instep_status sideline_report(instep_world *world, const instep_world *line, instep_status status)
{
    return line->lost ? world_lose(world, status) : status;
}

void sideline_close(instep_world *line)
{
    // What a collective that timed out may still write to must stay.
    if (!line || line->lost) {
        return;
    }
    if (line->control != MPI_COMM_NULL && mpi_is_running()) {
        MPI_Comm_free(&line->control);
    }
    free(line->scratch);
    free(line);
}
