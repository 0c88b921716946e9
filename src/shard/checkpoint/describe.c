// Each rank writes one file, from what it holds anyway, so a save moves nothing between ranks.
// Files are numbered by group, and within a group by shard. A sliced parameter is written by one
// group, and the groups take equal shares of those. What all ranks hold whole is laid end to end,
// and cut into equal spans.
#include "shard/checkpoint/describe.h"

#include "base/arithmetic.h"
#include "shard/checkpoint/counters.h"
#include "shard/checkpoint/hyperparameters.h"
#include "shard/methods/methods.h"
#include "shard/storage/shard_writer.h"

#include <time.h>

// ---- Who writes what

// Blocks of parameters: those that all ranks hold whole, and the sliced ones.
typedef struct division {
    int64_t total[2];
    int64_t dealt[2];
} division;

// A parameter lies at `offset` in a row of spans, which go to the files from `first_file` on.
typedef struct span_row {
    int64_t offset;
    cut spans;
    int64_t first_file;
} span_row;

static span_row deal(const instep_optimizer *optimizer, const parameter *owner, division *shares)
{
    const plan_options *layout = &optimizer->layout;
    const bool is_sliced = plan_is_sliced(layout, &owner->kind);
    const int64_t before = shares->dealt[is_sliced];
    const int64_t blocks = divide_up(owner->count, BLOCK_ELEMENTS);
    const int64_t takers = is_sliced ? layout->ranks / layout->shards : layout->ranks;
    const int64_t share = larger(divide_up(shares->total[is_sliced], takers), 1);
    shares->dealt[is_sliced] += blocks;
    if (!is_sliced) {
        const cut spans = {.length = takers * share * BLOCK_ELEMENTS, .parts = (int)takers};
        return (span_row){before * BLOCK_ELEMENTS, spans, 0};
    }
    const int64_t group = (before + blocks / 2) / share;
    return (span_row){owner->offset, plan_slices(layout, &optimizer->buckets[owner->bucket].plan),
                      group * layout->shards};
}

// A method's array that all ranks have is small, and any one file will do. One that is dealt goes
// into its holder's, in any one group.
static int64_t file_for_whole(const instep_optimizer *optimizer, const parameter *owner,
                              const live_array *array)
{
    const int ranks = optimizer->layout.ranks;
    const int64_t sharers = plan_sharers(&optimizer->layout);
    return array->holder == NO_INDEX ? owner->number % ranks
                                     : owner->number % (ranks / sharers) * sharers + array->holder;
}

// Returns how many there are. `runs` may be null.
static int32_t list_runs(const span_row *row, int64_t elements, piece_run *runs)
{
    int32_t count = 0;
    for (int64_t done = 0; done < elements; count++) {
        const cut_run run = cut_first_run(&row->spans, row->offset + done, elements - done);
        if (runs) {
            runs[count] = (piece_run){(int32_t)(row->first_file + run.first), run.parts, run.each};
        }
        done += run.parts * run.each;
    }
    return count;
}

static instep_status cut_into_runs(pile *heap, span_row row, saved_array *array)
{
    TRY(PILE_ARRAY(heap, array->runs, list_runs(&row, array->elements, NULL)));
    array->run_count = list_runs(&row, array->elements, array->runs);
    return INSTEP_OK;
}

// ---- Parameters

static instep_status describe_arrays(const instep_optimizer *optimizer, const parameter *owner,
                                     span_row row, description *made)
{
    pile *heap = &made->contents.memory;
    saved_parameter *saved = &made->contents.parameters[owner->number];
    int32_t count = 0;
    for (live_array array = {0}; live_array_next(optimizer, owner, &array);) {
        count += !array.is_idle;
    }
    TRY(PILE_ARRAY(heap, saved->arrays, count));
    TRY(PILE_ARRAY(heap, made->sources[owner->number], count));
    const bool is_sliced = plan_is_sliced(&optimizer->layout, &owner->kind);
    for (live_array array = {0}; live_array_next(optimizer, owner, &array);) {
        if (array.is_idle) {
            continue;
        }
        live_array *source = &made->sources[owner->number][saved->array_count];
        saved_array *added = &saved->arrays[saved->array_count++];
        *source = array;
        *added = (saved_array){source->name, array.format, .elements = array.elements};
        const span_row alone = {
            0, {.length = array.elements, .parts = 1}, file_for_whole(optimizer, owner, &array)};
        const bool is_like_weights = array.elements == owner->count &&
                                     array.is_sliced == is_sliced && array.holder == NO_INDEX;
        TRY(cut_into_runs(heap, is_like_weights ? row : alone, added));
    }
    return INSTEP_OK;
}

static instep_status describe_names(const instep_optimizer *optimizer, manifest *contents)
{
    for (int32_t i = 0; i < optimizer->name_count; i++) {
        contents->parameters[optimizer->names[i]->parameter].name_count++;
    }
    for (int32_t i = 0; i < optimizer->name_count; i++) {
        saved_parameter *saved = &contents->parameters[optimizer->names[i]->parameter];
        if (!saved->names) {
            TRY(PILE_ARRAY(&contents->memory, saved->names, saved->name_count));
            saved->name_count = 0;
        }
        saved->names[saved->name_count++] = optimizer->names[i]->text;
    }
    return INSTEP_OK;
}

static instep_status describe_parameters(const instep_optimizer *optimizer, description *made)
{
    manifest *contents = &made->contents;
    contents->parameter_count = optimizer->parameter_count;
    TRY(PILE_ARRAY(&contents->memory, contents->parameters, optimizer->parameter_count));
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers is meant.
    TRY(PILE_ARRAY(&contents->memory, made->sources, optimizer->parameter_count));
    division shares = {0};
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        const parameter *owner = optimizer->parameters[i];
        shares.total[plan_is_sliced(&optimizer->layout, &owner->kind)] +=
            divide_up(owner->count, BLOCK_ELEMENTS);
    }
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        const parameter *owner = optimizer->parameters[i];
        saved_parameter *saved = &contents->parameters[i];
        saved->group = owner->kind.frozen ? -1 : owner->group;
        saved->dims = owner->dims;
        memcpy(saved->shape, owner->shape, sizeof saved->shape);
        TRY(describe_arrays(optimizer, owner, deal(optimizer, owner, &shares), made));
    }
    return describe_names(optimizer, contents);
}

// ---- The whole

static instep_status describe_groups(const instep_optimizer *optimizer, manifest *contents)
{
    pile *heap = &contents->memory;
    contents->group_count = optimizer->group_count;
    TRY(PILE_ARRAY(heap, contents->groups, optimizer->group_count));
    for (int32_t group = 0; group < optimizer->group_count; group++) {
        saved_group *saved = &contents->groups[group];
        saved->rule = optimizer->groups[group].named->name;
        TRY(hyperparameters_save(optimizer, group, heap, &saved->settings));
        const method *does = method_with_record(optimizer, group);
        if (does) {
            saved->record_count = does->save_record(method_self(optimizer, does), NULL);
            TRY(PILE_ARRAY(heap, saved->record, saved->record_count));
            does->save_record(method_self(optimizer, does), saved->record);
        }
    }
    return hyperparameters_save(optimizer, INSTEP_ALL, heap, &contents->settings);
}

static int64_t total_bytes(const manifest *contents)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < contents->parameter_count; i++) {
        const saved_parameter *saved = &contents->parameters[i];
        for (int32_t array = 0; array < saved->array_count; array++) {
            bytes += saved_bytes(saved->arrays[array].format, saved->arrays[array].elements);
        }
    }
    return bytes;
}

instep_status describe(const instep_optimizer *optimizer, description *made)
{
    const plan_options *layout = &optimizer->layout;
    const int group = optimizer->channel->in_line.replicas.rank;
    *made = (description){
        .contents = {.step = optimizer->step_number - 1,
                     .seed = optimizer->seed,
                     .shard_count = layout->ranks,
                     .library = instep_version(),
                     .backend = instep_backend_name(optimizer->world->info.backend),
                     .stage = layout->stage,
                     .saved_at = time(NULL)},
        .shard = group * layout->shards + optimizer->shard,
    };
    TRY(describe_groups(optimizer, &made->contents));
    TRY(describe_parameters(optimizer, made));
    made->contents.chunk_bytes = chunk_bytes_for(total_bytes(&made->contents));
    return counters_save(optimizer, &made->contents);
}
