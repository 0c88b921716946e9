// The headers of safetensors files: 8 bytes of length, and then so much JSON. The data is not read,
// and need not be there. The files may come from anyone.
#include "plan/model.h"
#include "plan/plain_header.h"
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The first is the format's own limit. jansson takes about 100 bytes for each value, of which a
// tensor has 7 or so.
enum { LONGEST_HEADER = 100000000, MOST_VALUES = 12000000, LENGTH_BYTES = 8, LONGEST_NAME = 1024 };

typedef struct stored_type {
    const char *name;
    int64_t bytes;
    instep_dtype dtype; // The default for integers, which are not trained.
} stored_type;

static const stored_type stored_types[] = {
    {"F64", 8, INSTEP_FP64},
    {"F32", 4, INSTEP_FP32},
    {"BF16", 2, INSTEP_BF16},
    {"F16", 2, INSTEP_FP16},
    {"I64", 8, 0},
    {"U64", 8, 0},
    {"I32", 4, 0},
    {"U32", 4, 0},
    {"I16", 2, 0},
    {"U16", 2, 0},
    {"I8", 1, 0},
    {"U8", 1, 0},
    {"BOOL", 1, 0},
};

// ---- Files

// Opening a pipe would wait for its writer, so that is not done before the kind is known.
static FILE *open_plain_file(const char *path, int64_t *bytes)
{
    struct stat facts;
    const bool exists = stat(path, &facts) == 0;
    if (exists && !S_ISREG(facts.st_mode)) {
        refuse_input("%s is not a plain file", path);
        return NULL;
    }
    FILE *file = exists ? fopen(path, "re") : NULL;
    if (!file) {
        refuse_input("cannot open %s: %s", path, strerror(errno));
        return NULL;
    }
    *bytes = facts.st_size;
    return file;
}

static int64_t count_values(const char *text, int64_t bytes)
{
    int64_t count = 0;
    for (int64_t i = 0; i < bytes; i++) {
        count += text[i] == ',' || text[i] == '[' || text[i] == '{';
    }
    return count;
}

// The next `bytes` of the file, with a null after them.
static char *read_text(FILE *file, const char *path, int64_t bytes)
{
    char *text = allocate_or_exit(bytes + 1);
    text[bytes] = '\0';
    if (fread(text, 1, bytes, file) != (size_t)bytes) {
        refuse_input("cannot read %s: %s", path,
                     ferror(file) ? strerror(errno) : "it is cut short");
        free(text);
        return NULL;
    }
    return text;
}

static json_t *parse_object(const char *path, const char *text, int64_t bytes)
{
    static const char mark[] = u8"\ufeff";
    if (count_values(text, bytes) > MOST_VALUES) {
        refuse_input("%s has more than %d values in its JSON", path, MOST_VALUES);
        return NULL;
    }
    json_error_t error;
    const size_t skipped = strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    json_t *object = json_loadb(text + skipped, bytes - skipped, JSON_REJECT_DUPLICATES, &error);
    if (!json_is_object(object)) {
        refuse_input("%s has bad JSON: %s", path, object ? "it is not an object" : error.text);
        json_decref(object);
        return NULL;
    }
    return object;
}

static char *read_header(FILE *file, const char *path, int64_t file_bytes, int64_t *bytes)
{
    unsigned char start[LENGTH_BYTES];
    if (fread(start, 1, sizeof start, file) != sizeof start) {
        refuse_input("%s has only %" PRId64 " bytes, so it is no safetensors file", path,
                     file_bytes);
        return NULL;
    }
    uint64_t length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--) {
        length = length << CHAR_BIT | start[i];
    }
    if (memcmp(start, "version ", sizeof start) == 0) {
        refuse_input("%s is a Git LFS pointer; fetch the file itself with `git lfs pull`", path);
    } else if (length > LONGEST_HEADER) {
        refuse_input("%s is no safetensors file: its header would have %" PRIu64
                     " bytes, and the format allows %d",
                     path, length, LONGEST_HEADER);
    } else if ((int64_t)length > file_bytes - LENGTH_BYTES) {
        refuse_input("%s is cut short: its header has %" PRIu64 " bytes, and the file %" PRId64,
                     path, length, file_bytes);
    } else {
        *bytes = (int64_t)length;
        return read_text(file, path, *bytes);
    }
    return NULL;
}

// ---- Tensors

static const stored_type *find_type(const char *name)
{
    for (int i = 0; i < COUNT_OF(stored_types); i++) {
        if (strcmp(name, stored_types[i].name) == 0) {
            return &stored_types[i];
        }
    }
    return NULL;
}

// Negative if it is no size.
static int64_t size_at(const json_t *array, size_t index)
{
    const json_t *value = json_array_get(array, index);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static stored_tensor from_json(const char *name, const json_t *entry)
{
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    stored_tensor stored = {
        .name = name,
        .name_length = strlen(name),
        .dims = json_is_array(shape) ? (int64_t)json_array_size(shape) : -1,
        .offsets = {json_array_size(offsets) == 2 ? size_at(offsets, 0) : -1, size_at(offsets, 1)},
    };
    snprintf(stored.type, sizeof stored.type, "%s", text_at(entry, "dtype"));
    for (int i = 0; i < stored.dims && i < INSTEP_MAX_DIMS; i++) {
        stored.shape[i] = size_at(shape, i);
    }
    return stored;
}

// What is wrong, or null. `type` may be null.
static const char *find_fault(const stored_tensor *stored, const stored_type *type)
{
    if (stored->name_length > LONGEST_NAME) {
        return "has too long a name";
    }
    if (!stored->type[0]) {
        return "has no dtype";
    }
    if (stored->dims < 0 || stored->dims > INSTEP_MAX_DIMS) {
        return stored->dims < 0 ? "has no shape" : "has too many dimensions";
    }
    int64_t bytes = type ? type->bytes : 1;
    for (int i = 0; i < stored->dims; i++) {
        if (stored->shape[i] < 0) {
            return "has a size that is negative, or no whole number";
        }
        if (__builtin_mul_overflow(bytes, stored->shape[i], &bytes)) {
            return "is too large";
        }
    }
    if (stored->offsets[0] < 0 || stored->offsets[1] < stored->offsets[0]) {
        return "has no range of bytes as its data_offsets";
    }
    const bool fits = !type || stored->offsets[1] - stored->offsets[0] == bytes;
    return fits ? NULL : "has data_offsets that do not fit its shape and type";
}

// `places` is an index's weight_map, or null. This takes the tensor out of it.
static bool add_tensor(const char *path, const stored_tensor *stored, json_t *places,
                       model *tensors)
{
    char name[LONGEST_NAME + 1];
    const size_t length = stored->name_length < LONGEST_NAME ? stored->name_length : LONGEST_NAME;
    *(char *)mempcpy(name, stored->name, length) = '\0';
    const stored_type *type = find_type(stored->type);
    const char *fault = find_fault(stored, type);
    if (fault) {
        return refuse_input("in %s, \"%.200s\" %s", path, name, fault);
    }
    json_object_del(places, name);
    if (!type) {
        snprintf(tensors->odd_type, sizeof tensors->odd_type, "%s", stored->type);
    } else if (type->dtype == INSTEP_DTYPE_DEFAULT) {
        tensors->left_out++;
        return true;
    }
    model_tensor tensor = {.dtype = type ? type->dtype : INSTEP_DTYPE_DEFAULT,
                           .dims = (int32_t)stored->dims};
    memcpy(tensor.shape, stored->shape, sizeof tensor.shape);
    return model_add(tensors, name, tensor);
}

static bool add_header(const char *path, const char *text, int64_t bytes, json_t *places,
                       model *tensors)
{
    stored_tensor stored;
    bool added = true;
    if (header_is_plain(text, (size_t)bytes)) {
        while (added && plain_header_next(&text, &stored)) {
            added = add_tensor(path, &stored, places, tensors);
        }
        return added;
    }
    json_t *header = parse_object(path, text, bytes);
    json_object_del(header, "__metadata__");
    added = header != NULL;
    for (void *at = json_object_iter(header); added && at; at = json_object_iter_next(header, at)) {
        stored = from_json(json_object_iter_key(at), json_object_iter_value(at));
        added = add_tensor(path, &stored, places, tensors);
    }
    json_decref(header);
    return added;
}

static bool add_shard(const char *path, json_t *places, model *tensors)
{
    int64_t file_bytes = 0;
    int64_t bytes = 0;
    FILE *file = open_plain_file(path, &file_bytes);
    if (!file) {
        return false;
    }
    char *text = read_header(file, path, file_bytes, &bytes);
    fclose(file);
    const bool added = text && add_header(path, text, bytes, places, tensors);
    free(text);
    return added;
}

bool safetensors_add_file(const char *path, model *tensors)
{
    const int64_t first = tensors->count;
    const bool added = add_shard(path, NULL, tensors);
    model_sort(tensors, first);
    return added;
}

// ---- Indexes

// Gives `shards` a key for each file.
static bool list_shards(const char *path, json_t *places, json_t *shards)
{
    if (!json_is_object(places)) {
        return refuse_input("%s has no \"weight_map\", so it is no index of safetensors files",
                            path);
    }
    for (void *at = json_object_iter(places); at; at = json_object_iter_next(places, at)) {
        const char *shard = text_at(places, json_object_iter_key(at));
        if (!shard[0] || strchr(shard, '/')) {
            return refuse_input("%s puts \"%.200s\" in \"%.200s\", which is not the name of a file "
                                "in its own folder",
                                path, json_object_iter_key(at), shard);
        }
        json_object_set_new(shards, shard, json_null());
    }
    return true;
}

static bool add_shards(const char *path, json_t *places, model *tensors)
{
    const char *slash = strrchr(path, '/');
    const int folder_length = slash ? (int)(slash + 1 - path) : 0;
    json_t *shards = json_object();
    bool added = list_shards(path, places, shards);
    for (void *at = json_object_iter(shards); added && at; at = json_object_iter_next(shards, at)) {
        char shard[2 * PATH_MAX];
        snprintf(shard, sizeof shard, "%.*s%s", folder_length, path, json_object_iter_key(at));
        added = add_shard(shard, places, tensors);
    }
    json_decref(shards);
    if (added && json_object_size(places) > 0) {
        return refuse_input("%s lists \"%.200s\", which is in none of its files", path,
                            json_object_iter_key(json_object_iter(places)));
    }
    return added;
}

bool safetensors_add_index(const char *path, model *tensors)
{
    int64_t bytes = 0;
    FILE *file = open_plain_file(path, &bytes);
    if (!file) {
        return false;
    }
    char *text = NULL;
    if (bytes > LONGEST_HEADER) {
        refuse_input("%s has more than %d bytes, which no index has", path, LONGEST_HEADER);
    } else {
        text = read_text(file, path, bytes);
    }
    fclose(file);
    json_t *index = text ? parse_object(path, text, bytes) : NULL;
    free(text);
    const int64_t first = tensors->count;
    const bool added = index && add_shards(path, json_object_get(index, "weight_map"), tensors);
    json_decref(index);
    model_sort(tensors, first);
    return added;
}

bool safetensors_add_folder(const char *path, model *tensors)
{
    char inside[2 * PATH_MAX];
    snprintf(inside, sizeof inside, "%s/model.safetensors.index.json", path);
    if (access(inside, F_OK) == 0) {
        return safetensors_add_index(inside, tensors);
    }
    snprintf(inside, sizeof inside, "%s/model.safetensors", path);
    if (access(inside, F_OK) == 0) {
        return safetensors_add_file(inside, tensors);
    }
    return refuse_input("the folder %s has no model.safetensors or model.safetensors.index.json",
                        path);
}
