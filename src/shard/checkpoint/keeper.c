#include "shard/checkpoint/keeper.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "collective/control.h"
#include "collective/sideline.h"

#include <stdlib.h>

static instep_status check_ready(const instep_optimizer *optimizer, const failure *of_caller)
{
    TRY(failure_raise(of_caller));
    TRY(optimizer_check_committed(optimizer));
    return optimizer_check_between_steps(optimizer, "save or load");
}

static instep_status make_keeper(instep_optimizer *optimizer)
{
    keeper *made = NULL;
    instep_status status = control_agree(optimizer->world, NEW_ARRAY(made, 1));
    if (status == INSTEP_OK) {
        status = sideline_open(optimizer->world, &made->line);
    }
    if (status != INSTEP_OK) {
        free(made);
        return status;
    }
    optimizer->keeper = made;
    return INSTEP_OK;
}

instep_status keeper_meet(instep_optimizer *optimizer, const char *operation,
                          instep_status readiness, int64_t bytes, void *options)
{
    failure of_caller;
    failure_keep(&of_caller, readiness);
    // Under the usual deadline, so that a rank that is elsewhere is noticed as soon as in a step.
    TRY(TOGETHER(optimizer, control_broadcast(optimizer->world, operation, 0, bytes, options)));
    TRY(control_agree(optimizer->world, check_ready(optimizer, &of_caller)));
    return optimizer->keeper ? INSTEP_OK : make_keeper(optimizer);
}

instep_status keeper_report(instep_optimizer *optimizer, instep_status status)
{
    return sideline_report(optimizer->world, optimizer->keeper->line, status);
}

instep_status keeper_lock(keeper *self, const char *folder)
{
    int place = 0;
    while (place < MOST_LOCKS &&
           !(self->locks[place] && folder_lock_covers(self->locks[place], folder))) {
        place++;
    }
    if (place == MOST_LOCKS) {
        folder_lock *taken = NULL;
        TRY(folder_lock_take(folder, &taken));
        folder_lock_release(self->locks[--place]);
        self->locks[place] = taken;
    }
    folder_lock *used = self->locks[place];
    for (; place > 0; place--) {
        self->locks[place] = self->locks[place - 1];
    }
    self->locks[0] = used;
    return INSTEP_OK;
}

instep_status keeper_reserve_staging(instep_optimizer *optimizer, int64_t bytes)
{
    keeper *self = optimizer->keeper;
    if (bytes <= self->staging_bytes) {
        return INSTEP_OK;
    }
    device_unpin(optimizer->device, self->staging);
    self->staging_bytes = 0;
    // With a little to spare, as the caller's blob may grow.
    bytes = round_up(bytes + 4 * KIB, 64 * KIB);
    TRY(device_pin(optimizer->device, bytes, &self->staging));
    self->staging_bytes = bytes;
    return INSTEP_OK;
}

void keeper_free(instep_optimizer *optimizer)
{
    keeper *self = optimizer->keeper;
    if (!self) {
        return;
    }
    for (int i = 0; i < MOST_LOCKS; i++) {
        folder_lock_release(self->locks[i]);
    }
    for (int i = 0; i < COUNT_OF(self->window_events); i++) {
        device_forget(optimizer->device, self->window_events[i]);
    }
    device_unpin(optimizer->device, self->staging);
    mpi_remove_hook(&self->ending);
    sideline_close(self->line);
    free(self->blob);
    free(self);
    optimizer->keeper = NULL;
}
