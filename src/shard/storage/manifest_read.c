#include "shard/storage/manifest.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "shard/storage/manifest_json.h"

#include <instep/checkpoint.h>

#include "update/master.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Like TRY, but it says where the failure was.
#define TRY_IN(call, place, ...)                                                                   \
    do {                                                                                           \
        const instep_status tried_in = (call);                                                     \
        if (tried_in != INSTEP_OK) {                                                               \
            return FAIL(tried_in, place ": %s", __VA_ARGS__, instep_error_message());              \
        }                                                                                          \
    } while (0)

// ---- Texts

static instep_status keep_word(manifest *into, const char *word, const char **kept)
{
    bool is_plain = strlen(word) <= MAX_SAVED_WORD_BYTES;
    for (const char *at = word; is_plain && *at; at++) {
        is_plain = *at >= ' ' && *at <= '~';
    }
    if (!is_plain) {
        return REFUSE("\"%s\" must be printable ASCII, of at most %d bytes", shown(word).text,
                      MAX_SAVED_WORD_BYTES);
    }
    return pile_copy_text(&into->memory, word, kept);
}

static instep_status read_word(manifest *into, const json_t *value, const char *key,
                               const char **word)
{
    TRY(expect_text(value, key, 0, MAX_SAVED_WORD_BYTES, word));
    return keep_word(into, *word, word);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// Frees the list.
static instep_status check_unique(const char **names, int64_t count, const char *things)
{
    qsort(names, (size_t)count, sizeof *names, compare_names);
    instep_status status = INSTEP_OK;
    for (int64_t i = 1; i < count && status == INSTEP_OK; i++) {
        if (strcmp(names[i - 1], names[i]) == 0) {
            status = REFUSE("two %s have the name \"%s\"", things, shown(names[i]).text);
        }
    }
    free(names);
    return status;
}

// ---- Settings

static instep_status read_numbers(manifest *into, json_t *object, const char *key,
                                  number_list *list)
{
    TRY(expect_items(object, key, JSON_OBJECT, MAX_SAVED_NUMBERS, &list->count));
    TRY(PILE_ARRAY(&into->memory, list->items, list->count));
    named_number *next = list->items;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at), next++) {
        TRY(keep_word(into, json_object_iter_key(at), &next->name));
        TRY(expect_double(json_object_iter_value(at), next->name, &next->value));
    }
    return INSTEP_OK;
}

static instep_status read_schedule(manifest *into, const json_t *object, saved_schedule *schedule)
{
    const char *text = NULL;
    TRY(expect_text(MEMBER(object, "text"), 0, MAX_MANIFEST_BYTES, &text));
    for (const char *at = text; *at; at++) {
        if ((*at < ' ' || *at > '~') && (*at < '\t' || *at > '\r')) {
            return REFUSE("\"text\" must be printable ASCII, but has \"%s\"", shown(at).text);
        }
    }
    TRY(pile_copy_text(&into->memory, text, &schedule->text));
    const json_t *plateaus = json_object_get(object, "plateaus");
    TRY(expect_items(plateaus, "plateaus", JSON_ARRAY, MAX_JSON_VALUES, &schedule->plateau_count));
    TRY(PILE_ARRAY(&into->memory, schedule->plateaus, schedule->plateau_count));
    for (int32_t i = 0; i < schedule->plateau_count; i++) {
        TRY(read_numbers(into, json_array_get(plateaus, i), "plateau", &schedule->plateaus[i]));
    }
    return INSTEP_OK;
}

static instep_status read_settings(manifest *into, const json_t *owner, saved_settings *settings)
{
    TRY(read_numbers(into, MEMBER(owner, "hyperparameters"), &settings->values));
    json_t *all = json_object_get(owner, "schedules");
    TRY(expect_items(all, "schedules", JSON_OBJECT, MAX_SAVED_NUMBERS, &settings->schedule_count));
    TRY(PILE_ARRAY(&into->memory, settings->schedules, settings->schedule_count));
    saved_schedule *next = settings->schedules;
    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at), next++) {
        TRY(keep_word(into, json_object_iter_key(at), &next->name));
        TRY_IN(read_schedule(into, json_object_iter_value(at), next), "the schedule of %s",
               next->name);
    }
    return INSTEP_OK;
}

static instep_status read_group(manifest *into, const json_t *object, int32_t index)
{
    saved_group *group = &into->groups[index];
    TRY(read_word(into, MEMBER(object, "rule"), &group->rule));
    TRY(read_settings(into, object, &group->settings));
    const json_t *record = json_object_get(object, "record");
    int32_t count = 0;
    TRY(expect_items(record, "record", JSON_ARRAY, MAX_JSON_VALUES, &count));
    TRY(PILE_ARRAY(&into->memory, group->record, count));
    group->record_count = count;
    for (int32_t i = 0; i < count; i++) {
        TRY(expect_double(json_array_get(record, i), "record[]", &group->record[i]));
    }
    return INSTEP_OK;
}

// ---- Arrays

// `left` is how many of the array's elements no run has covered yet.
static instep_status read_run(const manifest *into, const json_t *list, int64_t *left,
                              piece_run *run)
{
    if (json_array_size(list) != 3) {
        return REFUSE("a run must be a list of three: first_shard, shards and elements");
    }
    int64_t first = 0;
    int64_t shards = 0;
    int64_t elements = 0;
    TRY(expect_integer(json_array_get(list, 0), "first_shard", 0, into->shard_count - 1, &first));
    TRY(expect_integer(json_array_get(list, 1), "shards", 1, into->shard_count - first, &shards));
    TRY(expect_integer(json_array_get(list, 2), "elements", 1, MAX_SAVED_ELEMENTS, &elements));
    if (elements > *left / shards) {
        return REFUSE("the pieces have more elements than the array");
    }
    *left -= shards * elements;
    if (elements % BLOCK_ELEMENTS != 0 && (shards > 1 || *left > 0)) {
        return REFUSE("only the last piece may end within a block of %d elements", BLOCK_ELEMENTS);
    }
    *run = (piece_run){(int32_t)first, (int32_t)shards, elements};
    return INSTEP_OK;
}

static instep_status read_array(manifest *into, const json_t *object, saved_array *array)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    TRY(read_word(into, MEMBER(object, "name"), &array->name));
    if (!array->name[0] || array->name[strspn(array->name, letters)]) {
        return REFUSE("the name \"%s\" must be of letters, digits, _ and .", array->name);
    }
    const char *format = NULL;
    TRY(expect_text(MEMBER(object, "format"), 1, MAX_SAVED_WORD_BYTES, &format));
    array->format = saved_format_named(format);
    if (array->format == ABSENT) {
        return REFUSE("there is no format \"%s\"", shown(format).text);
    }
    TRY(expect_integer(MEMBER(object, "elements"), 0, MAX_SAVED_ELEMENTS, &array->elements));
    const json_t *runs = json_object_get(object, "runs");
    TRY(expect_items(runs, "runs", JSON_ARRAY, MAX_JSON_VALUES, &array->run_count));
    TRY(PILE_ARRAY(&into->memory, array->runs, array->run_count));
    int64_t left = array->elements;
    for (int32_t i = 0; i < array->run_count; i++) {
        TRY_IN(read_run(into, json_array_get(runs, i), &left, &array->runs[i]), "runs[%d]", i);
    }
    return left == 0 ? INSTEP_OK : REFUSE("%" PRId64 " of its elements are in no piece", left);
}

static instep_status read_arrays(manifest *into, const json_t *list, saved_parameter *owner)
{
    TRY(expect_items(list, "arrays", JSON_ARRAY, MAX_SAVED_ARRAYS, &owner->array_count));
    TRY(PILE_ARRAY(&into->memory, owner->arrays, owner->array_count));
    for (int32_t i = 0; i < owner->array_count; i++) {
        TRY_IN(read_array(into, json_array_get(list, i), &owner->arrays[i]), "arrays[%d]", i);
    }
    const char **names = NULL;
    TRY(NEW_ARRAY(names, owner->array_count));
    for (int32_t i = 0; i < owner->array_count; i++) {
        names[i] = owner->arrays[i].name;
    }
    return check_unique(names, owner->array_count, "arrays");
}

static instep_status check_weights(const saved_parameter *owner, int64_t elements)
{
    const saved_array *weights = owner->arrays;
    if (owner->array_count == 0 || strcmp(weights->name, WEIGHTS_ARRAY) != 0) {
        return REFUSE("its first array must be \"" WEIGHTS_ARRAY "\"");
    }
    const int type = weights->format;
    if (type != FP64 && type != FP32 && !is_half(type)) {
        return REFUSE("weights cannot be %s", saved_format_name(type));
    }
    const saved_array *remainder = saved_array_find(owner, REMAINDER_ARRAY);
    if (weights->elements != elements || (remainder && remainder->elements != elements)) {
        return REFUSE("its weights and their remainder must have the shape's %" PRId64 " elements",
                      elements);
    }
    if (remainder && (!is_half(type) || (remainder->format != exact_remainder(type) &&
                                         remainder->format != REMAINDER_8))) {
        return REFUSE("%s weights cannot have a remainder in %s", saved_format_name(type),
                      saved_format_name(remainder->format));
    }
    return INSTEP_OK;
}

// ---- Parameters

static instep_status read_names(manifest *into, const json_t *list, saved_parameter *owner)
{
    TRY(expect_items(list, "names", JSON_ARRAY, MAX_JSON_VALUES, &owner->name_count));
    TRY(PILE_ARRAY(&into->memory, owner->names, owner->name_count));
    for (int32_t i = 0; i < owner->name_count; i++) {
        const char *name = NULL;
        TRY(expect_text(json_array_get(list, i), "names[]", 1, MAX_SAVED_NAME_BYTES, &name));
        TRY(pile_copy_text(&into->memory, name, &owner->names[i]));
    }
    return owner->name_count > 0 ? INSTEP_OK : REFUSE("it has no name");
}

static instep_status read_shape(const json_t *list, saved_parameter *owner, int64_t *elements)
{
    TRY(expect_items(list, "shape", JSON_ARRAY, INSTEP_MAX_DIMS, &owner->dims));
    int64_t bound = 1; // Of the product of any of the sizes, also in an empty tensor.
    *elements = 1;
    for (int32_t i = 0; i < owner->dims; i++) {
        TRY(expect_integer(json_array_get(list, i), "shape[]", 0, INT64_MAX, &owner->shape[i]));
        if (!checked_multiply(bound, larger(owner->shape[i], 1), &bound) ||
            bound > MAX_SAVED_ELEMENTS) {
            return REFUSE("its shape has more than 2^50 elements");
        }
        *elements *= owner->shape[i];
    }
    return INSTEP_OK;
}

static instep_status read_tensor(manifest *into, const json_t *object, saved_parameter *owner)
{
    int64_t group = -1;
    if (!json_is_null(json_object_get(object, "group"))) {
        TRY(expect_integer(MEMBER(object, "group"), 0, into->group_count - 1, &group));
    }
    owner->group = (int32_t)group;
    int64_t elements = 0;
    TRY(read_shape(json_object_get(object, "shape"), owner, &elements));
    TRY(read_numbers(into, MEMBER(object, "counters"), &owner->counters));
    TRY(read_arrays(into, json_object_get(object, "arrays"), owner));
    return check_weights(owner, elements);
}

static instep_status read_parameter(manifest *into, const json_t *object, int32_t index)
{
    saved_parameter *owner = &into->parameters[index];
    TRY(read_names(into, json_object_get(object, "names"), owner));
    TRY_IN(read_tensor(into, object, owner), "\"%s\"", shown(owner->names[0]).text);
    return INSTEP_OK;
}

static instep_status check_parameter_names(const manifest *contents)
{
    int64_t count = 0;
    for (int32_t i = 0; i < contents->parameter_count; i++) {
        count += contents->parameters[i].name_count;
    }
    const char **names = NULL;
    TRY(NEW_ARRAY(names, count));
    for (int64_t i = 0, filled = 0; i < contents->parameter_count; i++) {
        const saved_parameter *owner = &contents->parameters[i];
        memcpy(names + filled, owner->names, (size_t)owner->name_count * sizeof *names);
        filled += owner->name_count;
    }
    return check_unique(names, count, "parameters");
}

// ---- Shards

enum { LEAST_HEADER_BYTES = 8 };

static instep_status read_shard(manifest *into, const json_t *object, int32_t index)
{
    saved_shard *shard = &into->shards[index];
    TRY(expect_integer(MEMBER(object, "bytes"), LEAST_HEADER_BYTES, MAX_SAVED_ELEMENTS,
                       &shard->bytes));
    const int64_t chunks = divide_up(shard->bytes, into->chunk_bytes);
    // Checked before room is made: each chunk that a manifest claims costs it its digits.
    TRY(expect_hex(MEMBER(object, "checksums"), chunks, NULL));
    TRY(PILE_ARRAY(&into->memory, shard->checksums, chunks));
    return expect_hex(MEMBER(object, "checksums"), chunks, shard->checksums);
}

// What the pieces take, found without a loop over them.
typedef struct demand {
    int64_t *rises; // For each shard, how many more bytes than for the one before it.
    int64_t bytes;
    int64_t pieces;
} demand;

static instep_status add_demand(const saved_array *array, demand *sum)
{
    // No file system has as much, and it keeps the sums from overflowing.
    sum->bytes += saved_bytes(array->format, array->elements);
    if (sum->bytes > INT64_MAX / 2) {
        return REFUSE("its arrays have more bytes than its shards");
    }
    for (const piece_run *run = array->runs; run < array->runs + array->run_count; run++) {
        const int64_t bytes = saved_bytes(array->format, run->elements);
        sum->rises[run->first_shard] += bytes;
        sum->rises[run->first_shard + run->shards] -= bytes;
        sum->pieces += run->shards;
    }
    return sum->pieces <= MAX_SAVED_PIECES
               ? INSTEP_OK
               : REFUSE("its arrays have more than %d pieces", MAX_SAVED_PIECES);
}

static instep_status check_demand(const manifest *contents, demand *sum)
{
    for (int32_t i = 0; i < contents->parameter_count; i++) {
        for (int32_t j = 0; j < contents->parameters[i].array_count; j++) {
            TRY(add_demand(&contents->parameters[i].arrays[j], sum));
        }
    }
    sum->rises[0] += contents->blob_bytes;
    sum->rises[1] -= contents->blob_bytes;
    int64_t needed = LEAST_HEADER_BYTES;
    for (int32_t i = 0; i < contents->shard_count; i++) {
        needed += sum->rises[i];
        if (needed > contents->shards[i].bytes) {
            return REFUSE("shard %d has %" PRId64 " bytes, but what it holds needs %" PRId64, i,
                          contents->shards[i].bytes, needed);
        }
    }
    return INSTEP_OK;
}

static instep_status check_pieces_fit(const manifest *contents)
{
    demand sum = {0};
    TRY(NEW_ARRAY(sum.rises, contents->shard_count + 1));
    const instep_status status = check_demand(contents, &sum);
    free(sum.rises);
    return status;
}

// ---- The whole

static instep_status read_origin(manifest *into, const json_t *object)
{
    int64_t stage = 0;
    TRY(read_word(into, MEMBER(object, "library"), &into->library));
    TRY(read_word(into, MEMBER(object, "backend"), &into->backend));
    TRY(expect_integer(MEMBER(object, "stage"), INT32_MIN, INT32_MAX, &stage));
    into->stage = (int32_t)stage;
    return expect_integer(MEMBER(object, "time"), INT64_MIN, INT64_MAX, &into->saved_at);
}

static instep_status read_members(manifest *into, const json_t *root)
{
    TRY_IN(read_origin(into, json_object_get(root, "origin")), "%s", "origin");
    TRY(expect_hex(MEMBER(root, "identity"), 1, &into->identity));
    TRY(expect_integer(MEMBER(root, "step"), 0, MAX_SAVED_STEP, &into->step));
    TRY(expect_hex(MEMBER(root, "seed"), 1, &into->seed));
    TRY(read_numbers(into, MEMBER(root, "counters"), &into->counters));
    TRY(read_settings(into, root, &into->settings));
    TRY(expect_integer(MEMBER(root, "blob_bytes"), 0, INSTEP_MAX_BLOB_BYTES, &into->blob_bytes));
    TRY(expect_integer(MEMBER(root, "chunk_bytes"), LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES,
                       &into->chunk_bytes));
    const bool is_power = (into->chunk_bytes & (into->chunk_bytes - 1)) == 0;
    return is_power ? INSTEP_OK : REFUSE("\"chunk_bytes\" must be a power of two");
}

typedef instep_status item_reader(manifest *into, const json_t *object, int32_t index);

static instep_status read_list(manifest *into, long_list *list, item_reader *read_item)
{
    for (int32_t i = 0; i < list->count; i++) {
        json_t *item = NULL;
        instep_status status = long_list_next(list, &item);
        status = status == INSTEP_OK ? read_item(into, item, i) : status;
        json_decref(item);
        TRY_IN(status, "%s[%d]", list->key, i);
    }
    return INSTEP_OK;
}

static instep_status read_all(span text, bool only_shards, json_t **root, manifest *into)
{
    enum { GROUPS, PARAMETERS, SHARDS };
    long_list lists[] = {
        [GROUPS] = {.key = "groups", .most = MAX_SAVED_GROUPS},
        [PARAMETERS] = {.key = "parameters", .most = MAX_SAVED_PARAMETERS},
        [SHARDS] = {.key = "shards", .most = MAX_SHARDS},
    };
    TRY(outline_object(text, lists, COUNT_OF(lists), root));
    TRY(read_members(into, *root));
    into->shard_count = lists[SHARDS].count;
    if (into->shard_count == 0) {
        return REFUSE("it has no shard");
    }
    TRY(PILE_ARRAY(&into->memory, into->shards, into->shard_count));
    TRY(read_list(into, &lists[SHARDS], read_shard));
    if (only_shards) {
        return INSTEP_OK;
    }
    into->group_count = lists[GROUPS].count;
    into->parameter_count = lists[PARAMETERS].count;
    TRY(PILE_ARRAY(&into->memory, into->groups, into->group_count));
    TRY(read_list(into, &lists[GROUPS], read_group));
    TRY(PILE_ARRAY(&into->memory, into->parameters, into->parameter_count));
    TRY(read_list(into, &lists[PARAMETERS], read_parameter));
    TRY(check_parameter_names(into));
    return check_pieces_fit(into);
}

static instep_status read_text(const char *text, int64_t bytes, bool only_shards, manifest *result)
{
    *result = (manifest){0};
    if (bytes > MAX_MANIFEST_BYTES) {
        return REFUSE("the manifest has %" PRId64 " bytes, and the limit is %d", bytes,
                      MAX_MANIFEST_BYTES);
    }
    TRY(manifest_check_seal(text, bytes));
    locale_t previous = NULL;
    TRY(c_locale_enter(&previous));
    json_t *root = NULL;
    const instep_status status = read_all((span){text, text + bytes}, only_shards, &root, result);
    json_decref(root);
    c_locale_leave(previous);
    TRY_IN(status, "%s", "the manifest is not valid");
    return INSTEP_OK;
}

instep_status manifest_from_text(const char *text, int64_t bytes, manifest *result)
{
    return read_text(text, bytes, false, result);
}

instep_status manifest_shards_from_text(const char *text, int64_t bytes, manifest *result)
{
    return read_text(text, bytes, true, result);
}
