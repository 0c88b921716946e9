// The MPI transport. A connection has a shared window where it can, and sends messages otherwise.
#include "base/array.h"
#include "base/log.h"
#include "collective/control.h"
#include "collective/mpi_messages.h"
#include "collective/mpi_window.h"

#include <stdlib.h>

// One of the two is null.
typedef struct mpi_link {
    window *shared;
    staging *pinned;
} mpi_link;

static instep_status mpi_open(const team *among)
{
    mpi_link *link = NULL;
    const instep_status status = NEW_ARRAY(link, 1);
    among->joined->link = link;
    TRY(control_agree(among->world, status));
    TRY(window_open(among, &link->shared));
    if (among->world->info.rank == 0) {
        log_line(LOG_INFO, "teams of %d rank(s) exchange %s", among->ranks,
                 link->shared ? "through shared memory" : "messages");
    }
    return link->shared ? INSTEP_OK : messages_open(among, &link->pinned);
}

static void mpi_close(instep_world *world, void *opened)
{
    mpi_link *link = opened;
    window_close(world, link->shared);
    messages_close(world, link->pinned);
    free(link);
}

static instep_status mpi_run(const team *among, const exchange *job)
{
    const mpi_link *link = among->joined->link;
    return link->shared ? window_run(link->shared, among, job)
                        : messages_run(link->pinned, among, job);
}

const transport mpi_transport = {INSTEP_TRANSPORT_MPI, true, mpi_open, mpi_close, mpi_run};
