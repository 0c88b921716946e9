// Who has answered a roll call, and how to say that in a few words, however large the job.
#pragma once

#include <instep/world.h>

#include <stddef.h>

enum { MOST_CALLS = 8, CALL_CAPACITY = 128 };

typedef char host_name[sizeof((instep_world_info){0}.host)];

typedef struct attendance {
    int ranks;
    host_name *hosts;
    uint8_t *answers; // For each rank, which of `calls` it is in, from 1; or 0 if it is missing.
    char calls[1 + MOST_CALLS][CALL_CAPACITY];
    int counts[1 + MOST_CALLS]; // Of the ranks in each call.
    int present;
} attendance;

// The caller fills in `hosts`. Call attendance_close even if this fails.
instep_status attendance_open(attendance *self, int ranks);
void attendance_close(attendance *self);

// Only a rank's first answer counts.
void attendance_note(attendance *self, int rank, const char *call);

// Names the missing ranks. If there are none, it says which ranks are in which call.
void attendance_describe(const attendance *self, char *text, size_t capacity);

// How many turns a rank lets pass before it calls the roll itself: none for rank 0, one for the
// rank half way, two for those at the quarters, and so on. So whichever ranks are missing, and
// however many reach their deadline at once, only a few go first.
int attendance_turn(int rank, int ranks);
