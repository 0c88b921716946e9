// Scheduled values.
#include "calculator/twins.h"

#include "base/text.h"
#include "shard/schedule/device_tables.h"

static const char *const texts[] = {
    "warmup(50)",
    "constant(0.3, 40)",
    "step(7, 0.97)",
    "multi_step([9, 20, 20, 500], gamma=0.3)",
    "exponential(0.9993)",
    "linear(0.1, 0.9, 90)",
    "polynomial(1100, 2.5)",
    "cosine(120, 0.01)",
    "cosine_restarts(13)",
    "cosine_restarts(3, 2, 0.01)",
    "cyclic(0.01, 0.1, 11, 6, 'triangular2')",
    "cyclic(0.01, 0.1, 11, 6, 'exp_range', 0.999)",
    "one_cycle(1000, max_lr=0.7)",
    "wsd(10, 80, 100, warmup_type='cosine', decay_type='1-sqrt')",
    "warmup(20) * cosine(3000) * layer_decay(0.8, 12, 3)",
};

// The first slot has no schedule, and the last has as much as WebGPU allows.
enum { SLOTS = COUNT_OF(texts) + 2, MOST_CURVES = 16, MOST_STRETCHES = 1024 };

// The curves are of the kind that takes most turns of a loop.
static schedule *long_schedule(int curves, int stretches)
{
    char text[2048] = "constant(1)";
    for (int i = 0; i < curves; i++) {
        APPEND_TEXT(text, " * cosine_restarts(%d, 2)", i + 1);
    }
    schedule *made = NULL;
    assert_ok(schedule_read(text, 0, NULL, &made));
    while (made->count < stretches) {
        const stretch factor = {.begin = 1e15, .end = INFINITY, .to = 0.9999};
        assert_ok(schedule_add(made, factor, NULL));
    }
    return made;
}

static void read_schedules(schedule **slots)
{
    for (int i = 0; i < COUNT_OF(texts); i++) {
        assert_ok(schedule_read(texts[i], 0, NULL, &slots[i + 1]));
    }
    slots[SLOTS - 1] = long_schedule(MOST_CURVES, MOST_STRETCHES);
}

static void assert_step_scheduled(schedule *const *slots, const schedule_tables *tables,
                                  const step_tables *step, const double *set, int64_t steps)
{
    instep_memory scheduled;
    double got[SLOTS];
    assert_ok(device_write(test_device, &(verdict){.steps = steps}, step->decided));
    assert_ok(schedule_tables_apply(test_device, tables, step, &scheduled));
    assert_ok(device_read(test_device, scheduled, got));
    for (int i = 0; i < SLOTS; i++) {
        const double expected = slots[i] ? schedule_value(slots[i], steps, set[i]) : set[i];
        if (double_bits(got[i]) != double_bits(expected)) {
            fail_msg("after %lld steps, slot %d has %a, and not %a", (long long)steps, i, got[i],
                     expected);
        }
    }
}

static void every_curve_has_the_cpus_bits(void **state)
{
    (void)state;
    uint64_t seed = 9;
    schedule *slots[SLOTS] = {0};
    read_schedules(slots);
    unsigned curves = 0;
    double set[SLOTS] = {bits_double(0x7ff0000000000001)}; // The table also holds integers.
    for (int i = 1; i < SLOTS; i++) {
        set[i] = random_size(&seed, -4, 0);
        for (int64_t part = 0; part < slots[i]->count; part++) {
            curves |= 1U << slots[i]->parts[part].curve;
        }
    }
    assert_int_equal(curves, (2U << CURVE_GEOMETRIC) - 1);

    step_tables step = {.settings = memory_with(set, sizeof set),
                        .decided = memory_with(&(verdict){0}, sizeof(verdict))};
    schedule_tables tables;
    assert_ok(schedule_tables_make(test_device, slots, SLOTS, &tables));
    for (int64_t steps = 0; steps < (int64_t)1 << 58; steps += steps < 24     ? 1
                                                               : steps < 2000 ? steps / 5
                                                                              : 30 * steps) {
        assert_step_scheduled(slots, &tables, &step, set, steps);
    }
    schedule_tables_free(test_device, &tables);
    device_release(test_device, step.settings);
    device_release(test_device, step.decided);
    for (int i = 0; i < SLOTS; i++) {
        schedule_free(slots[i]);
    }
}

static void more_curves_at_once_are_refused(void **state)
{
    (void)state;
    schedule *slot = long_schedule(MOST_CURVES + 1, 0);
    schedule_tables tables;
    assert_fails(schedule_tables_make(test_device, &slot, 1, &tables), INSTEP_ERROR_UNSUPPORTED,
                 "16 curves");
    schedule_free(slot);
}

int run_schedule_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_curve_has_the_cpus_bits),
        cmocka_unit_test(more_curves_at_once_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
