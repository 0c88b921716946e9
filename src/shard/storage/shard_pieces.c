#include "shard/storage/shard_pieces.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/system.h"
#include "base/text.h"
#include "shard/storage/checksums.h"

#include <stdlib.h>
#include <string.h>

uint64_t chunk_checksum(const void *data, int64_t bytes)
{
    return XXH3_64bits(data, bytes);
}

static int element_bytes(const manifest *contents, const shard_piece *piece)
{
    return format_size(contents->parameters[piece->parameter].arrays[piece->array].format);
}

typedef struct piece_list {
    shard_piece *pieces;
    int64_t count;
    int64_t capacity;
} piece_list;

static instep_status add_piece(piece_list *list, shard_piece added)
{
    TRY(RESERVE(list->pieces, list->capacity, list->count + 1));
    list->pieces[list->count++] = added;
    return INSTEP_OK;
}

static instep_status add_array(const saved_array *whole, int32_t shard, shard_piece piece,
                               piece_list *list)
{
    int64_t begin = 0;
    for (const piece_run *run = whole->runs; run < whole->runs + whole->run_count; run++) {
        const int32_t place = shard - run->first_shard;
        if (place >= 0 && place < run->shards && run->elements > 0) {
            piece.begin = begin + place * run->elements;
            piece.elements = run->elements;
            piece.bytes = saved_bytes(whole->format, run->elements);
            TRY(add_piece(list, piece));
        }
        begin += run->shards * run->elements;
    }
    return INSTEP_OK;
}

// Wide elements come first, so all are aligned. Then like arrays stay together: who wants only the
// weights reads few chunks.
static int compare_pieces(const void *left, const void *right, void *contents)
{
    const shard_piece *a = left;
    const shard_piece *b = right;
    const int64_t orders[] = {
        element_bytes(contents, b) - element_bytes(contents, a),
        a->array - b->array,
        a->parameter - b->parameter,
        a->begin - b->begin,
    };
    for (int i = 0; i < COUNT_OF(orders); i++) {
        if (orders[i] != 0) {
            return orders[i] < 0 ? -1 : 1;
        }
    }
    return 0;
}

static instep_status add_pieces(const manifest *contents, int32_t shard, piece_list *list)
{
    for (int32_t parameter = 0; parameter < contents->parameter_count; parameter++) {
        const saved_parameter *owner = &contents->parameters[parameter];
        for (int32_t array = 0; array < owner->array_count; array++) {
            const shard_piece piece = {.parameter = parameter, .array = array};
            TRY(add_array(&owner->arrays[array], shard, piece, list));
        }
    }
    if (list->count > 0) {
        sort_with_context(list->pieces, list->count, sizeof *list->pieces, compare_pieces,
                          (void *)contents);
    }
    const int64_t blob = shard == 0 ? contents->blob_bytes : 0;
    const shard_piece last = {.parameter = -1, .elements = blob, .bytes = blob};
    return blob > 0 ? add_piece(list, last) : INSTEP_OK;
}

instep_status shard_list_pieces(const manifest *contents, int32_t shard, shard_piece **pieces,
                                int64_t *count)
{
    piece_list list = {0};
    const instep_status status = add_pieces(contents, shard, &list);
    *pieces = list.pieces;
    *count = list.count;
    return status;
}

// No two keys are equal, as an array's name has no slash, and every key but the blob's has one.
instep_status piece_describe(const manifest *contents, const shard_piece *piece, piece_key *key,
                             file_tensor *described)
{
    *described = (file_tensor){
        .name = "blob", .type = "U8", .dims = 1, .shape = {piece->bytes}, .bytes = piece->bytes};
    if (piece->parameter < 0) {
        return INSTEP_OK;
    }
    const saved_parameter *owner = &contents->parameters[piece->parameter];
    const saved_array *whole = &owner->arrays[piece->array];
    const size_t most = strlen(owner->names[0]) + strlen(whole->name) + 64;
    TRY(RESERVE(key->text, key->capacity, (int64_t)most));
    format_text(key->text, most, "%s/%s[%" PRId64 ":%" PRId64 "]", owner->names[0], whole->name,
                piece->begin, piece->begin + piece->elements);
    described->name = key->text;
    described->type = file_type_of(whole->format);
    described->shape[0] = piece->bytes / format_size(whole->format);
    return INSTEP_OK;
}
