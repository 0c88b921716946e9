#include "calculator/twins.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

// So that no table starts where its binding does.
enum { SKEW = 48 };

bool same_word(u32 a, u32 b)
{
    const u32 size = a & 0x7fffffffU;
    return a == b || ((a ^ b) == 0x80000000U && (size == 0x7ff80000U || size == 0x7fc00000U));
}

static void assert_same_table(const char *what, const twin_table *table, instep_memory memory)
{
    u32 *got = host_array(table->bytes, 1);
    assert_ok(device_read(test_device, memory, got));
    for (int64_t i = 0; i < table->bytes / (int64_t)sizeof(u32); i++) {
        u32 expected = 0;
        memcpy(&expected, (const u32 *)table->data + i, sizeof expected);
        if (!same_word(got[i], expected)) {
            fail_msg("%s: word %lld of %s is %#x, and the CPU's is %#x", what, (long long)i,
                     table->name, got[i], expected);
        }
    }
    free(got);
}

void assert_twins_agree(const twin_launch *launch)
{
    const twin_table *tables = launch->tables;
    instep_memory held[MAX_KERNEL_MEMORIES];
    instep_memory memories[MAX_KERNEL_MEMORIES];
    host_launch on_host = {.parameters = launch->parameters};
    int count = 0;
    for (; tables[count].name; count++) {
        assert_ok(device_allocate(test_device, SKEW + tables[count].bytes, &held[count]));
        memories[count] = memory_part(held[count], SKEW, tables[count].bytes);
        assert_ok(device_write(test_device, tables[count].data, memories[count]));
        on_host.memory[count] = tables[count].data;
    }
    const kernel *built = NULL;
    const kernel_arguments arguments = {.memories = memories,
                                        .memory_count = count,
                                        .parameters = launch->parameters,
                                        .parameter_bytes = launch->parameter_bytes};
    assert_ok(kernel_get(test_device, &launch->request, &built));
    assert_ok(kernel_launch(test_device, built, launch->groups, &arguments));
    launch->request.host[ISA_BASELINE](&on_host, 0, launch->groups);
    for (int i = 0; i < count; i++) {
        assert_same_table(launch->what, &tables[i], memories[i]);
        device_release(test_device, held[i]);
    }
}

int random_below(uint64_t *state, int count)
{
    return (int)(random_bits(state) % (uint64_t)count);
}

double random_size(uint64_t *state, int least, int most)
{
    const double significand = bits_double(double_bits(1) | random_bits(state) >> 12);
    return ldexp(significand, least + random_below(state, most - least));
}

double random_double(uint64_t *state)
{
    const u64 run = ~(u64)0 << random_below(state, 53);
    const u64 noise = random_bits(state);
    const u64 fractions[] = {noise, noise, noise & run, noise | ~run, run, ~run, 0 - run};
    const u64 fraction = fractions[random_below(state, COUNT_OF(fractions))] << 12 >> 12;
    // About the ends of fp64, about 1, where a product meets those ends, and about the ends of
    // fp32.
    const int middle = (int)PICK(state, 0, 2047, 1023, 1023, 1023, 500, 1535, 885, 1150);
    const int reach = (int)PICK(state, 2, 30, 60, 1024);
    const u64 exponent = (u64)(middle + random_below(state, 2 * reach) - reach) & 0x7ff;
    return bits_double(noise >> 63 << 63 | exponent << 52 | fraction);
}

char *read_test_file(const char *name)
{
    enum { LONGEST = 8192 };
    char path[4096];
    FORMAT_TEXT(path, "%s/%s", TEST_FOLDER, name);
    char *text = host_array(LONGEST + 1, 1);
    FILE *in = fopen(path, "rb");
    assert_non_null(in);
    assert_in_range(fread(text, 1, LONGEST, in), 1, LONGEST - 1);
    fclose(in);
    return text;
}
