#include "shard/storage/safetensors.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "shard/storage/folder.h"
#include "shard/storage/safetensors_parse.h"

#include "update/tables.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// ---- Types

typedef struct file_type {
    const char *name;
    int bits;
    instep_dtype dtype;
    int format; // Of the arrays that are saved as this. The rest are bytes.
} file_type;

static const file_type file_types[] = {
    {"F32", 32, INSTEP_FP32, FP32},
    {"BF16", 16, INSTEP_BF16, BF16},
    {"F16", 16, INSTEP_FP16, FP16},
    {"F64", 64, INSTEP_FP64, FP64},
    {"I16", 16, .format = REMAINDER_16},
    {"I8", 8, .format = REMAINDER_8},
    {"U8", .bits = 8},
    {"U16", .bits = 16},
    {"I32", .bits = 32},
    {"U32", .bits = 32},
    {"I64", .bits = 64},
    {"U64", .bits = 64},
    {"BOOL", .bits = 8},
    {"C64", .bits = 64},
    {"F8_E4M3", .bits = 8},
    {"F8_E5M2", .bits = 8},
    {"F8_E8M0", .bits = 8},
    {"F6_E2M3", .bits = 6},
    {"F6_E3M2", .bits = 6},
    {"F4", .bits = 4},
};

// Null for one that the format has gained since.
static const file_type *find_type(const char *name)
{
    for (int i = 0; i < COUNT_OF(file_types); i++) {
        if (strcmp(name, file_types[i].name) == 0) {
            return &file_types[i];
        }
    }
    return NULL;
}

const char *file_type_of(int format)
{
    for (int i = 0; i < COUNT_OF(file_types); i++) {
        if (format != ABSENT && format == file_types[i].format) {
            return file_types[i].name;
        }
    }
    return "U8";
}

// ---- Tensors

// What is wrong, or null.
static const char *find_fault(const header_entry *entry, const file_type *type)
{
    if (!entry->type[0]) {
        return "has no dtype";
    }
    if (entry->dims < 0 || entry->dims > INSTEP_MAX_DIMS) {
        return entry->dims < 0 ? "has no shape" : "has too many dimensions";
    }
    int64_t bits = type ? type->bits : 1;
    for (int i = 0; i < entry->dims; i++) {
        if (entry->shape[i] < 0) {
            return "has a size that is negative, or no whole number";
        }
        if (!checked_multiply(bits, entry->shape[i], &bits)) {
            return "is too large";
        }
    }
    if (entry->offsets[0] < 0 || entry->offsets[1] < entry->offsets[0] ||
        entry->offsets[1] > INT64_MAX / 2) {
        return "has no range of bytes as its data_offsets";
    }
    const bool fits = !type || entry->offsets[1] - entry->offsets[0] == divide_up(bits, CHAR_BIT);
    return fits ? NULL : "has data_offsets that do not fit its shape and type";
}

static instep_status add_tensor(const char *path, const header_entry *entry, file_header *header)
{
    const file_type *type = find_type(entry->type);
    const char *fault = find_fault(entry, type);
    if (fault) {
        return FAIL(INSTEP_ERROR_FILE, "in %s, \"%s\" %s", path, shown(entry->name).text, fault);
    }
    file_tensor *added = &header->tensors[header->count++];
    *added = (file_tensor){
        .name = entry->name,
        .type = type ? type->name : NULL,
        .dtype = type ? type->dtype : INSTEP_DTYPE_DEFAULT,
        .dims = (int32_t)entry->dims,
        .offset = header->bytes + entry->offsets[0],
        .bytes = entry->offsets[1] - entry->offsets[0],
    };
    memcpy(added->shape, entry->shape, sizeof added->shape);
    return type ? INSTEP_OK
                : pile_copy_text(&header->memory, shown(entry->type).text, &added->type);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const file_tensor *)left)->name, ((const file_tensor *)right)->name);
}

static instep_status add_tensors(header_parser *parser, file_header *header)
{
    int64_t capacity = 0;
    header_entry entry;
    do {
        TRY(RESERVE(header->tensors, capacity, header->count + 1));
        TRY(parse_next_entry(parser, &entry));
        TRY(entry.name ? add_tensor(parser->path, &entry, header) : INSTEP_OK);
    } while (entry.name);

    qsort(header->tensors, header->count, sizeof *header->tensors, compare_names);
    for (int64_t i = 1; i < header->count; i++) {
        if (compare_names(&header->tensors[i - 1], &header->tensors[i]) == 0) {
            return FAIL(INSTEP_ERROR_FILE, "%s has \"%s\" twice", parser->path,
                        shown(header->tensors[i].name).text);
        }
    }
    return INSTEP_OK;
}

const file_tensor *file_header_find(const file_header *header, const char *name)
{
    const file_tensor wanted = {.name = name};
    return header->count == 0
               ? NULL
               : bsearch(&wanted, header->tensors, header->count, sizeof wanted, compare_names);
}

// ---- Where the data lies

typedef struct occupant {
    int64_t offset;
    const file_tensor *tensor;
} occupant;

static int compare_offsets(const void *left, const void *right)
{
    const int64_t a = ((const occupant *)left)->offset;
    const int64_t b = ((const occupant *)right)->offset;
    return (a > b) - (a < b);
}

static instep_status check_in_order(const occupant *sorted, int64_t count, const char *path,
                                    int64_t file_bytes)
{
    const file_tensor *last = NULL;
    for (int64_t i = 0; i < count; i++) {
        const file_tensor *next = sorted[i].tensor;
        if (next->offset + next->bytes > file_bytes) {
            return FAIL(INSTEP_ERROR_FILE,
                        "%s is truncated: it has %" PRId64 " bytes, and \"%s\" ends at %" PRId64,
                        path, file_bytes, shown(next->name).text, next->offset + next->bytes);
        }
        if (last && next->bytes > 0 && next->offset < last->offset + last->bytes) {
            return FAIL(INSTEP_ERROR_FILE, "in %s, the data of \"%s\" and \"%s\" overlap", path,
                        shown(last->name).text, shown(next->name).text);
        }
        last = next->bytes > 0 ? next : last;
    }
    return INSTEP_OK;
}

instep_status file_header_check_data(const file_header *header, const char *path,
                                     int64_t file_bytes)
{
    occupant *sorted = NULL;
    TRY(NEW_ARRAY(sorted, header->count));
    for (int64_t i = 0; i < header->count; i++) {
        sorted[i] = (occupant){header->tensors[i].offset, &header->tensors[i]};
    }
    qsort(sorted, header->count, sizeof *sorted, compare_offsets);
    const instep_status status = check_in_order(sorted, header->count, path, file_bytes);
    free(sorted);
    return status;
}

// ---- Headers

static instep_status fetch_length(fetch_function *fetch, void *source, const char *path,
                                  int64_t file_bytes, int64_t *bytes)
{
    unsigned char start[HEADER_LENGTH_BYTES];
    if (file_bytes < HEADER_LENGTH_BYTES) {
        return FAIL(INSTEP_ERROR_FILE,
                    "%s has only %" PRId64 " bytes, so it is no safetensors file", path,
                    file_bytes);
    }
    TRY(fetch(source, 0, sizeof start, start));
    if (memcmp(start, "version ", sizeof start) == 0) {
        return FAIL(INSTEP_ERROR_FILE,
                    "%s is a Git LFS pointer; fetch the file itself with `git lfs pull`", path);
    }
    uint64_t length = 0;
    for (int i = HEADER_LENGTH_BYTES - 1; i >= 0; i--) {
        length = length << CHAR_BIT | start[i];
    }
    if (length > LONGEST_HEADER) {
        return FAIL(INSTEP_ERROR_FILE,
                    "%s is no safetensors file: its header would have %" PRIu64
                    " bytes, and the format allows %d",
                    path, length, LONGEST_HEADER);
    }
    *bytes = (int64_t)length;
    if (*bytes > file_bytes - HEADER_LENGTH_BYTES) {
        return FAIL(INSTEP_ERROR_FILE,
                    "%s is truncated: its header has %" PRId64 " bytes, and the file %" PRId64,
                    path, *bytes, file_bytes);
    }
    return INSTEP_OK;
}

instep_status file_header_fetch(fetch_function *fetch, void *source, const char *path,
                                int64_t file_bytes, file_header *header)
{
    *header = (file_header){0};
    int64_t bytes = 0;
    char *text = NULL;
    TRY(fetch_length(fetch, source, path, file_bytes, &bytes));
    TRY(NEW_ARRAY(text, bytes + 1));
    header->bytes = HEADER_LENGTH_BYTES + bytes;
    instep_status status = fetch(source, HEADER_LENGTH_BYTES, bytes, text);
    if (status == INSTEP_OK) {
        header_parser parser = {path, text, text + bytes, text, header};
        status = add_tensors(&parser, header);
    }
    free(text);
    return status;
}

typedef struct plain_source {
    int file;
    const char *path;
} plain_source;

static instep_status fetch_plain(void *source, int64_t offset, int64_t bytes, void *data)
{
    const plain_source *plain = source;
    return file_read_at(plain->file, plain->path, offset, bytes, data);
}

instep_status file_header_read_alone(int file, const char *path, int64_t file_bytes,
                                     file_header *header)
{
    return file_header_fetch(fetch_plain, &(plain_source){file, path}, path, file_bytes, header);
}

instep_status file_header_read(int file, const char *path, int64_t file_bytes, file_header *header)
{
    TRY(file_header_read_alone(file, path, file_bytes, header));
    return file_header_check_data(header, path, file_bytes);
}

void file_header_free(file_header *header)
{
    pile_free(&header->memory);
    free(header->tensors);
    json_decref(header->metadata);
    *header = (file_header){0};
}
