// Steering memory to a NUMA node, as far as one node can show it.
#include "base/numa.h"
#include "support/harness.h"

#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NO_SUCH_NODE = 1023, EXIT_SKIPPED = 77 };

static int policy(void)
{
    int found = -1;
    syscall(SYS_get_mempolicy, &found, NULL, 0UL, NULL, 0UL);
    return found;
}

static void test_a_preference_is_undone_and_overrules_none(void **state)
{
    (void)state;
    assert_false(numa_prefer(-1));
    assert_false(numa_prefer(NO_SUCH_NODE));
    assert_true(numa_prefer(0));
    assert_int_equal(policy(), MPOL_PREFERRED);
    assert_false(numa_prefer(0));
    numa_prefer_none();
    assert_int_equal(policy(), MPOL_DEFAULT);
}

static void test_pages_are_found_where_they_were_steered(void **state)
{
    (void)state;
    enum { BYTES = 1 << 20 };
    assert_true(numa_prefer(0));
    char *data = malloc(BYTES);
    assert_non_null(data);
    memset(data, 1, BYTES);
    numa_prefer_none();
    assert_int_equal(numa_percent_elsewhere(data, BYTES, 0), 0);
    assert_int_equal(numa_percent_elsewhere(data, BYTES, NO_SUCH_NODE), 100);
    assert_int_equal(numa_percent_elsewhere(data, BYTES, -1), 0);
    free(data);
}

int main(void)
{
    const unsigned long first_node = 1;
    if (policy() != MPOL_DEFAULT ||
        syscall(SYS_set_mempolicy, MPOL_PREFERRED, &first_node, 2UL) != 0) {
        puts("skipped: this process cannot choose NUMA node 0");
        return EXIT_SKIPPED;
    }
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_preference_is_undone_and_overrules_none),
        cmocka_unit_test(test_pages_are_found_where_they_were_steered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
