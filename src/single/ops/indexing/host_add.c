#include "single/ops/indexing/host_add.h"

#include "base/arithmetic.h"
#include "single/ops/elementwise/host.h"
#include "single/ops/indexing/indexing.h"

#include "ops/indexing/runs.h"

enum { STRIP = 512 };

FUNCTION void entry_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const sum_parameters *parameters = launch->parameters;
    u64 *entries = launch->memory[1];
    if (first == 0) {
        *(u64 *)launch->memory[2] = 0;
    }
    const i64 stop = smaller(end * INDEX_THREADS, parameters->layout.items.count);
    for (i64 item = first * INDEX_THREADS; item < stop; item++) {
        entries[item] = make_entry(parameters, launch->memory[0], launch->memory[3], item);
    }
}

FUNCTION void plan_groups(const host_launch *launch, int64_t first, int64_t end)
{
    for (i64 number = first * INDEX_THREADS; number < end * INDEX_THREADS; number++) {
        plan_run(launch->parameters, launch->memory[0], launch->memory[1], launch->memory[2],
                 launch->memory[3], launch->memory[4], number);
    }
}

// ---- Strips of sums, in the sum_type()

FUNCTION u64 round_sum(int type, u64 sum)
{
    return is_half(type) ? float_to_half(type, bits_float((u32)sum)) : sum;
}

#define FOR_TYPE(type, X)                                                                          \
    switch (type) {                                                                                \
        X(FP32) X(BF16) X(FP16) X(FP64) X(INT64) X(INT32) X(UINT8) default : break;                \
    }

#define ADD_STRIP(known)                                                                           \
    case known:                                                                                    \
        for (i64 i = 0; i < count; i++) {                                                          \
            const u64 sum = load_bits(sum_type(known), sums, i);                                   \
            store_bits(sum_type(known), sums, i,                                                   \
                       add_term(known, sum, load_bits(known, terms, i)));                          \
        }                                                                                          \
        break;

#define STORE_STRIP(known)                                                                         \
    case known:                                                                                    \
        for (i64 i = 0; i < count; i++) {                                                          \
            store_bits(known, target, i, round_sum(known, load_bits(sum_type(known), sums, i)));   \
        }                                                                                          \
        break;

static void add_strip(int type, const void *restrict terms, i64 count, void *restrict sums)
{
    FOR_TYPE(type, ADD_STRIP)
}

static void store_strip(int type, const void *restrict sums, i64 count, void *restrict target)
{
    FOR_TYPE(type, STORE_STRIP)
}

// The packs of one column of a run: at start + terms[i] or, without those, at start + i * spacing.
typedef struct addends {
    int type;
    const char *start;
    const i64 *terms;
    i64 spacing;
    run added;
} addends;

static void add_up(const addends *from, i64 pack, bool overwrites, int type, char *target)
{
    union {
        u8 bytes[STRIP];
        u32 words[STRIP];
        u64 long_words[STRIP];
    } sums;
    for (i64 done = 0; done < pack; done += STRIP) {
        const i64 count = smaller(pack - done, STRIP);
        const char *start = from->start + done * type_size(from->type);
        char *stored = target + done * type_size(type);
        memset(&sums, 0, (size_t)(count * type_size(sum_type(type))));
        for (i64 i = from->added.first; i < (i64)from->added.first + from->added.length; i++) {
            const i64 offset = from->terms ? from->terms[i] : i * from->spacing;
            add_strip(from->type, start + offset, count, &sums);
        }
        if (!overwrites) {
            add_strip(type, stored, count, &sums);
        }
        store_strip(type, &sums, count, stored);
    }
}

static addends listed_addends(const host_launch *launch, const index_layout *layout, cell own)
{
    const char *list = launch->memory[0];
    return (addends){layout->types[IN_LIST], list + FIND_COLUMN(layout, own.column).in[IN_LIST],
                     launch->memory[1], .added = ((const run *)launch->memory[2])[own.row]};
}

FUNCTION void chunk_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const index_layout *layout = &((const sum_parameters *)launch->parameters)->layout;
    const int type = sum_type(layout->types[IN_LIST]);
    const i64 chunks = *(const i64 *)launch->memory[3];
    const i64 each = index_host_cells(layout);
    const i64 stop = smaller(end * each, chunks * layout->columns.count);
    for (i64 number = first * each; number < stop; number++) {
        const cell own = find_cell(layout, chunks, number);
        const addends from = listed_addends(launch, layout, own);
        const i64 place = (own.row * layout->columns.count + own.column) * layout->pack;
        add_up(&from, layout->pack, true, type,
               (char *)launch->memory[4] + place * type_size(type));
    }
}

FUNCTION void run_groups(const host_launch *launch, int64_t first, int64_t end)
{
    const sum_parameters *parameters = launch->parameters;
    const index_layout *layout = &parameters->layout;
    const i64 each = index_host_cells(layout);
    const i64 stop = smaller(end * each, parameters->runs * layout->columns.count);
    for (i64 number = first * each; number < stop; number++) {
        const cell own = find_cell(layout, parameters->runs, number);
        addends from = listed_addends(launch, layout, own);
        if (from.added.length > SHORT_RUN) {
            const i64 bytes = layout->pack * type_size(sum_type(from.type));
            from = (addends){sum_type(from.type), (char *)launch->memory[3] + own.column * bytes,
                             NULL, layout->columns.count * bytes, from.added};
            from.added.length = chunks_in(from.added.length);
        }
        if (from.added.length > 0 || parameters->overwrites) {
            const i64 offset =
                from.added.key * layout->key_bytes + FIND_COLUMN(layout, own.column).in[IN_TABLE];
            add_up(&from, layout->pack, parameters->overwrites, layout->types[IN_TABLE],
                   (char *)launch->memory[4] + offset);
        }
    }
}

HOST_KERNEL_ONCE(entry_versions, entry_groups);
HOST_KERNEL_ONCE(plan_versions, plan_groups);
HOST_KERNEL_ONCE(chunk_versions, chunk_groups);
HOST_KERNEL_ONCE(run_versions, run_groups);
host_function *const *const make_entries_on_host = entry_versions;
host_function *const *const plan_runs_on_host = plan_versions;
host_function *const *const add_chunks_on_host = chunk_versions;
host_function *const *const add_runs_on_host = run_versions;
