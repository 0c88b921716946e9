// Finding out who holds up the job, and telling every rank the same.
//
// A rank that gives up becomes the chair: it calls every other rank, and each that is in one of the
// library's waits answers with the call it is in. After a grace time the chair sends all of them
// its verdict, and their waits fail with it. Nothing is sent while all is well.
//
// A null roll call stands for a world that has none, or none yet. Any thread may use one.
#pragma once

#include "collective/world.h"

typedef struct roll_call roll_call;

// Sets world->roll. Collective.
instep_status roll_call_open(instep_world *world);

// Frees what MPI can no longer touch.
void roll_call_close(instep_world *world);

// What a message calls `operation`: its name, and the step.
void roll_call_name(const roll_call *self, const char *operation, char *name, size_t capacity);

// For a wait that has begun to last. It fails if another rank has given up.
instep_status roll_call_listen(roll_call *self, const char *operation);

// Gives up on `operation`, with `status` and this thread's message. Returns that failure with the
// verdict added, which may take a few seconds.
instep_status roll_call_give_up(roll_call *self, const char *operation, instep_status status);

// Spares the others their deadline, for a rank that leaves after a failure of its own.
void roll_call_take_leave(roll_call *self, const failure *cause);
