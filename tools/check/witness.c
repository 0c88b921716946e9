#include "check/witness.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static witness wait_for(pid_t child, int pipe)
{
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    char word = 0;
    witness seen = {.is_parent = true, .has_spoken = read(pipe, &word, 1) == 1};
    if (WIFSIGNALED(status)) {
        seen.exit_status = 128 + WTERMSIG(status);
        snprintf(seen.ending, sizeof seen.ending, "was ended by signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    } else {
        seen.exit_status = WEXITSTATUS(status);
        snprintf(seen.ending, sizeof seen.ending, "exited with status %d", seen.exit_status);
    }
    return seen;
}

witness witness_fork(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        return (witness){.pipe = -1};
    }
    signal(SIGCHLD, SIG_DFL); // If it is ignored, the child's status is lost.
    const pid_t child = fork();
    if (child > 0) {
        return wait_for(child, ends[0]);
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); // A launcher knows only the parent.
    }
    return (witness){.pipe = ends[1]};
}

void witness_dismiss(const witness *child)
{
    fflush(stdout);
    while (write(child->pipe, "", 1) < 0 && errno == EINTR) {
    }
}
