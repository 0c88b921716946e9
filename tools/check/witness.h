// MPI ends a process that it cannot start in, and a driver may crash one. So the check runs in a
// child, and its parent stays to tell of that.
#pragma once

#include <stdbool.h>

typedef struct witness {
    bool is_parent;  // If so, the child has ended.
    int exit_status; // The child's, as a shell gives it.
    bool has_spoken; // Whether the child said all that it had to.
    char ending[96]; // As in "exited with status 1".
    int pipe;
} witness;

// Returns at once in the child, and in the parent when the child has ended. Where there can be no
// child, the process goes on as one.
witness witness_fork(void);

// Tells the parent that there is nothing left to say.
void witness_dismiss(const witness *child);
