// test_blas_threads instep|user|program
// OpenBLAS takes the device's thread count, unless the user or the program has chosen one. It is
// loaded once in a process, so each case is a run of its own.
#include "ops/blas_probe.h"
#include "support/checks.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_THREADS = 3, USER_THREADS = 1, PROGRAM_THREADS = 5 };

static int expected_threads = DEVICE_THREADS;

static void find_in_openblas(const char *name, void *function_pointer)
{
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    if (!library) {
        harness_skip(dlerror());
    }
    void *function = dlsym(library, name);
    assert_non_null(function);
    memcpy(function_pointer, &function, sizeof function);
}

static int call_openblas(const char *name)
{
    int (*function)(void) = NULL;
    find_in_openblas(name, &function);
    return function();
}

static void the_thread_count_is_its_choosers(void **state)
{
    (void)state;
    assert_int_equal(test_device_info().compute_units, DEVICE_THREADS);
    assert_int_equal(call_openblas("openblas_get_num_threads"), expected_threads);
}

int main(int argc, char **argv)
{
    const char *chooser = argc > 1 ? argv[1] : "instep";
    setenv("INSTEP_THREADS", "3", true);
    unsetenv("OPENBLAS_NUM_THREADS");
    unsetenv("GOTO_NUM_THREADS");
    unsetenv("OMP_NUM_THREADS");
    harness_start();
    if (strcmp(chooser, "user") == 0) {
        setenv("OPENBLAS_NUM_THREADS", "1", true);
        expected_threads = USER_THREADS;
    } else if (strcmp(chooser, "program") == 0) {
        void (*set_threads)(int) = NULL;
        find_in_openblas("openblas_set_num_threads", &set_threads);
        set_threads(PROGRAM_THREADS);
        expected_threads = PROGRAM_THREADS;
    }
    skip_without_blas();
    if (call_openblas("openblas_get_parallel") == 0) {
        harness_skip("this OpenBLAS has no threads");
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_thread_count_is_its_choosers)};
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}
