// The headers of safetensors files: 8 bytes of length, and then so much JSON. The data is not read,
// and need not be there. The files may come from anyone.
#include "plan/model.h"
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
enum { LONGEST_HEADER = 100000000, MOST_VALUES = 12000000, LENGTH_BYTES = 8 };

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

// The next `bytes` of the file, which must be an object.
static json_t *read_object(FILE *file, const char *path, int64_t bytes)
{
    static const char mark[] = u8"\ufeff";
    char *text = allocate_or_exit(bytes + 1);
    text[bytes] = '\0';
    json_t *object = NULL;
    json_error_t error;
    if (fread(text, 1, bytes, file) != (size_t)bytes) {
        refuse_input("cannot read %s: %s", path,
                     ferror(file) ? strerror(errno) : "it is cut short");
    } else if (count_values(text, bytes) > MOST_VALUES) {
        refuse_input("%s has more than %d values in its JSON", path, MOST_VALUES);
    } else {
        const size_t skipped = strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
        object = json_loadb(text + skipped, bytes - skipped, JSON_REJECT_DUPLICATES, &error);
        if (!json_is_object(object)) {
            refuse_input("%s has bad JSON: %s", path, object ? "it is not an object" : error.text);
            json_decref(object);
            object = NULL;
        }
    }
    free(text);
    return object;
}

static json_t *read_header(FILE *file, const char *path, int64_t file_bytes)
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
        return read_object(file, path, (int64_t)length);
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

// Returns what is wrong, or null. `type` may be null.
static const char *read_shape(const json_t *entry, const stored_type *type, model_tensor *tensor)
{
    const json_t *shape = json_object_get(entry, "shape");
    if (!json_is_array(shape)) {
        return "has no shape";
    }
    if (json_array_size(shape) > INSTEP_MAX_DIMS) {
        return "has too many dimensions";
    }
    int64_t bytes = type ? type->bytes : 1;
    for (; tensor->dims < (int32_t)json_array_size(shape); tensor->dims++) {
        const int64_t size = size_at(shape, tensor->dims);
        if (size < 0) {
            return "has a size that is negative, or no whole number";
        }
        if (__builtin_mul_overflow(bytes, size, &bytes)) {
            return "is too large";
        }
        tensor->shape[tensor->dims] = size;
    }
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const int64_t begin = size_at(offsets, 0);
    const int64_t end = size_at(offsets, 1);
    if (json_array_size(offsets) != 2 || begin < 0 || end < begin) {
        return "has no range of bytes as its data_offsets";
    }
    return type && end - begin != bytes ? "has data_offsets that do not fit its shape and type"
                                        : NULL;
}

static bool add_entry(const char *path, const char *name, const json_t *entry, model *tensors)
{
    const char *type_name = text_at(entry, "dtype");
    const stored_type *type = find_type(type_name);
    model_tensor tensor = {.dtype = type ? type->dtype : INSTEP_DTYPE_DEFAULT};
    const char *fault = type_name[0] ? read_shape(entry, type, &tensor) : "has no dtype";
    if (fault) {
        return refuse_input("in %s, \"%.200s\" %s", path, name, fault);
    }
    if (!type) {
        snprintf(tensors->odd_type, sizeof tensors->odd_type, "%s", type_name);
    } else if (type->dtype == INSTEP_DTYPE_DEFAULT) {
        tensors->left_out++;
        return true;
    }
    return model_add(tensors, name, tensor);
}

// `places` is an index's weight_map, or null. This takes out of it what it finds.
static bool add_shard(const char *path, json_t *places, model *tensors)
{
    int64_t bytes = 0;
    FILE *file = open_plain_file(path, &bytes);
    if (!file) {
        return false;
    }
    json_t *header = read_header(file, path, bytes);
    fclose(file);
    json_object_del(header, "__metadata__");
    bool added = header != NULL;
    for (void *at = json_object_iter(header); added && at; at = json_object_iter_next(header, at)) {
        added = add_entry(path, json_object_iter_key(at), json_object_iter_value(at), tensors);
        json_object_del(places, json_object_iter_key(at));
    }
    json_decref(header);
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
    json_t *index = NULL;
    if (bytes > LONGEST_HEADER) {
        refuse_input("%s has more than %d bytes, which no index has", path, LONGEST_HEADER);
    } else {
        index = read_object(file, path, bytes);
    }
    fclose(file);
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
