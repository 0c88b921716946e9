#include "cache/processes.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

call_watch watch; // A scratch folder resets it. No call is watched here.

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

void in_children(int count, void (*work)(int index))
{
    // A child whose assertion fails must not go on to the next test.
    setenv("CMOCKA_TEST_ABORT", "1", true);
    int gate[2];
    assert_int_equal(pipe(gate), 0);
    fflush(NULL);
    for (int i = 0; i < count; i++) {
        const pid_t child = fork();
        assert_true(child >= 0);
        if (child == 0) {
            close(gate[1]);
            assert_int_equal(read(gate[0], &(char){0}, 1), 0);
            work(i);
            _exit(0);
        }
    }
    close(gate[0]);
    close(gate[1]);
    int failures = 0;
    for (int status = 0; wait(&status) > 0;) {
        failures += status != 0;
    }
    assert_int_equal(failures, 0);
}
