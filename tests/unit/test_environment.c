// Values as people type them.
#include "base/environment.h"
#include "single/backend/device_names.h"
#include "support/harness.h"

#include <stdlib.h>

static const char *const name = "INSTEP_UNDER_TEST";

static void sizes(void **state)
{
    (void)state;
    const struct {
        const char *typed;
        int64_t bytes;
    } good[] = {
        {"28", 28},     {" 512m ", 512 << 20}, {"2GiB", 1L << 31}, {"2 GB", 2000000000},
        {"1.5k", 1536}, {"64 kib\r", 65536},   {"0.5 MB", 500000}, {"", -1},
        {" \t", -1},
    };
    for (int i = 0; i < COUNT_OF(good); i++) {
        int64_t bytes = -1;
        setenv(name, good[i].typed, true);
        assert_ok(environment_bytes(name, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    const char *const bad[] = {"0", "-1", "M", "1,5G", "1..5", "2 Gb its", "1e3", "99999999999T"};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        int64_t bytes = -1;
        setenv(name, bad[i], true);
        assert_fails(environment_bytes(name, &bytes), INSTEP_ERROR_ARGUMENT, name, bad[i], "2GiB");
    }
}

static void times_flags_and_numbers(void **state)
{
    (void)state;
    double seconds = 0;
    bool flag = false;
    int64_t number = 0;
    setenv(name, "1.5 MIN", true);
    assert_ok(environment_seconds(name, &seconds));
    assert_true(seconds == 90);
    assert_fails(environment_flag(name, &flag), INSTEP_ERROR_ARGUMENT, name, "true, yes, on");
    assert_fails(environment_integer(name, 1, 8, &number), INSTEP_ERROR_ARGUMENT, "from 1 to 8");
    setenv(name, " Yes ", true);
    assert_ok(environment_flag(name, &flag));
    assert_true(flag);
    setenv(name, "OFF", true);
    assert_ok(environment_flag(name, &flag));
    assert_false(flag);
    setenv(name, " 8", true);
    assert_ok(environment_integer(name, 1, 8, &number));
    assert_int_equal(number, 8);
    assert_fails(environment_integer(name, 1, 7, &number), INSTEP_ERROR_ARGUMENT, "from 1 to 7");
}

static void names_of_devices(void **state)
{
    (void)state;
    static const device_list list = {
        .count = 2,
        .devices = {{.index = 0,
                     .uuid = "GPU-1f2e3d4c-0000-0000-0000-000000000000",
                     .pci_address = "0000:34:00.0"},
                    {.index = 1,
                     .uuid = "GPU-1a2b3c4d-0000-0000-0000-000000000000",
                     .pci_address = "0000:cb:00.0"}},
    };
    const char *const second[] = {" 1 ",          "gpu-1A",           "1a2b3c4d", "MIG-1a2b",
                                  "0000:CB:00.0", "00000000:CB:00.0", "cb:00.0"};
    for (int i = 0; i < COUNT_OF(second); i++) {
        int index = -1;
        assert_ok(find_named_device(&list, second[i], &index));
        assert_int_equal(index, 1);
    }
    int index = -1;
    assert_fails(find_named_device(&list, "GPU-1", &index), INSTEP_ERROR_ARGUMENT, "several");
    assert_fails(find_named_device(&list, "2", &index), INSTEP_ERROR_UNAVAILABLE, "0000:34:00.0");
    assert_fails(find_named_device(&list, "0 1", &index), INSTEP_ERROR_UNAVAILABLE, "no device");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes),
        cmocka_unit_test(times_flags_and_numbers),
        cmocka_unit_test(names_of_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
