// How the operations' kernels divide their work.
#ifndef OPS_LAYOUT_H
#define OPS_LAYOUT_H

#include "types.h"

// A group is TEAMS teams of LANES threads. A team's lanes read neighbouring elements.
enum { LANES = 32, TEAMS = 8, OPS_THREADS = LANES * TEAMS, GROUP_ELEMENTS = 1024 };

#define LANE (THREAD_INDEX % LANES)
#define TEAM (THREAD_INDEX / LANES)

typedef struct matrix_layout {
    i64 rows;
    i64 columns;
    i64 group_rows; // Where a group takes whole rows: one a team, or any number on the CPU.
} matrix_layout;

#endif
