// What mpirun, srun and their kin say about the job, in the environment.
#pragma once

typedef struct launcher {
    const char *variable; // The one that gave `tasks`. Null if there is no launcher.
    const char *advice;   // For when MPI does not see those tasks.
    int tasks;
    int task;
    int local_task;
} launcher;

// Only a hint: ranks come from MPI.
launcher launcher_detect(void);
