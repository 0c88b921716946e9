#include "shard/storage/shard_extents.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <inttypes.h>

static int64_t bytes_in(const saved_array *whole, int64_t elements)
{
    return whole->name ? saved_bytes(whole->format, elements) : elements;
}

static instep_status add_run(const saved_array *whole, const piece_run *run, int64_t run_begin,
                             array_range range, int64_t place, extent_list *list)
{
    const int64_t end =
        smaller(range.begin + range.elements, run_begin + run->shards * run->elements);
    for (int64_t at = larger(range.begin, run_begin); at < end;) {
        const int64_t index = (at - run_begin) / run->elements;
        const int64_t begin = run_begin + index * run->elements;
        const int64_t elements = smaller(end, begin + run->elements) - at;
        TRY(RESERVE(list->items, list->capacity, list->count + 1));
        list->items[list->count++] = (extent){
            .shard = run->first_shard + (int32_t)index,
            .piece = {range.parameter, range.array, begin, run->elements,
                      .bytes = bytes_in(whole, run->elements)},
            .offset = bytes_in(whole, at - begin),
            .bytes = bytes_in(whole, elements),
            .range = place,
            .offset_in_range = bytes_in(whole, at - range.begin),
        };
        at += elements;
    }
    return INSTEP_OK;
}

instep_status extents_add(const manifest *contents, array_range range, int64_t place,
                          extent_list *list)
{
    piece_run blob_run = {.shards = 1, .elements = contents->blob_bytes};
    const saved_array blob = {.elements = contents->blob_bytes, .runs = &blob_run, .run_count = 1};
    const saved_array *whole =
        range.parameter < 0 ? &blob : &contents->parameters[range.parameter].arrays[range.array];
    if (range.begin < 0 || range.elements < 0 || range.elements > whole->elements - range.begin) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "a saved array of %" PRId64 " elements has no %" PRId64 " from %" PRId64 " on",
                    whole->elements, range.elements, range.begin);
    }
    int64_t begin = 0;
    for (int32_t i = 0; i < whole->run_count && begin < range.begin + range.elements; i++) {
        TRY(add_run(whole, &whole->runs[i], begin, range, place, list));
        begin += whole->runs[i].shards * whole->runs[i].elements;
    }
    return INSTEP_OK;
}
