// The input is a manifest. What is accepted must keep the promises of manifest.h, and must come
// back the same when it is written and read.
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

static void check_runs(const manifest *contents, const saved_array *array)
{
    int64_t covered = 0;
    for (const piece_run *run = array->runs; run < array->runs + array->run_count; run++) {
        REQUIRE(run->first_shard >= 0 && run->shards > 0 && run->elements > 0);
        REQUIRE(run->first_shard + run->shards <= contents->shard_count);
        for (int32_t i = 0; i < run->shards; i++, covered += run->elements) {
            REQUIRE(covered % BLOCK_ELEMENTS == 0);
            REQUIRE(saved_bytes(array->format, run->elements) <
                    contents->shards[run->first_shard + i].bytes);
        }
    }
    REQUIRE(covered == array->elements);
}

static void check_parameter(const manifest *contents, const saved_parameter *owner)
{
    REQUIRE(owner->name_count > 0 && owner->group >= -1 && owner->group < contents->group_count);
    int64_t elements = 1;
    for (int32_t i = 0; i < owner->dims; i++) {
        elements *= owner->shape[i];
    }
    REQUIRE(saved_array_find(owner, WEIGHTS_ARRAY) == owner->arrays);
    REQUIRE(owner->arrays[0].elements == elements);
    for (int32_t i = 0; i < owner->array_count; i++) {
        REQUIRE(saved_array_find(owner, owner->arrays[i].name) == &owner->arrays[i]);
        check_runs(contents, &owner->arrays[i]);
    }
}

static void check_round_trip(const manifest *contents)
{
    char *first = NULL;
    char *second = NULL;
    int64_t bytes = 0;
    manifest again;
    REQUIRE(manifest_to_text(contents, &first, &bytes) == INSTEP_OK);
    REQUIRE(manifest_from_text(first, bytes, &again) == INSTEP_OK);
    REQUIRE(manifest_to_text(&again, &second, &bytes) == INSTEP_OK);
    REQUIRE(strcmp(first, second) == 0);
    REQUIRE(again.parameter_count == contents->parameter_count);
    for (int32_t i = 0; i < again.parameter_count; i++) {
        REQUIRE(strcmp(again.parameters[i].names[0], contents->parameters[i].names[0]) == 0);
    }
    manifest_free(&again);
    free(first);
    free(second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    is_accepted(manifest_check_seal((const char *)data, (int64_t)size));
    manifest contents;
    if (manifest_from_mutant(data, size, &contents)) {
        for (int32_t i = 0; i < contents.parameter_count; i++) {
            check_parameter(&contents, &contents.parameters[i]);
        }
        check_round_trip(&contents);
    }
    manifest_free(&contents);
    return 0;
}
