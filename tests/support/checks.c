#include "support/checks.h"

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_near(double got, double expected, double tolerance, const char *expression,
                const char *file, int line)
{
    if (!(fabs(got - expected) <= tolerance)) {
        fprintf(stderr, "%s:%d: rank %d: %s is %.17g, not within %g of %.17g\n", file, line,
                test_rank, expression, got, tolerance, expected);
        fail();
    }
}

void assert_same_text_on_all_ranks(const char *text)
{
    char first[4096];
    snprintf(first, sizeof first, "%s", text);
    MPI_Bcast(first, sizeof first, MPI_CHAR, 0, MPI_COMM_WORLD);
    assert_string_equal(text, first);
}

instep_status refused_world(instep_world_options options)
{
    options.size = sizeof options;
    instep_world *world = NULL;
    const instep_status status = instep_world_create(&options, &world);
    assert_null(world);
    return status;
}

void *host_array(int64_t count, int64_t element_bytes)
{
    void *array = calloc(count > 0 ? count : 1, element_bytes);
    if (!array) {
        abort();
    }
    return array;
}

instep_device_info test_device_info(void)
{
    instep_device_info info = {.size = sizeof info};
    assert_ok(instep_device_get_info(test_device, &info));
    return info;
}

instep_device_statistics test_device_statistics(void)
{
    instep_device_statistics statistics = {.size = sizeof statistics};
    assert_ok(instep_device_get_statistics(test_device, &statistics));
    return statistics;
}

instep_memory_statistics test_memory_statistics(void)
{
    instep_memory_statistics statistics = {.size = sizeof statistics};
    assert_ok(instep_memory_get_statistics(test_device, &statistics));
    return statistics;
}

instep_world_info test_world_info(void)
{
    instep_world_info info = {.size = sizeof info};
    assert_ok(instep_world_get_info(test_world, &info));
    return info;
}

bool ranks_share_a_gpu(void)
{
    const instep_device_info mine = test_device_info();
    instep_device_info *all = host_array(test_ranks, sizeof mine);
    MPI_Allgather(&mine, sizeof mine, MPI_BYTE, all, sizeof mine, MPI_BYTE, MPI_COMM_WORLD);
    bool shared = false;
    for (int i = 0; i < test_ranks; i++) {
        for (int j = 0; j < i; j++) {
            shared |= all[i].is_gpu && strcmp(all[i].uuid, all[j].uuid) == 0;
        }
    }
    free(all);
    return shared;
}

bool ranks_can_form_groups(void)
{
    return test_ranks > 2 && test_ranks % 2 == 0;
}

bool kernels_come_cheap(void)
{
    return test_world_info().backend == INSTEP_BACKEND_CPU;
}
