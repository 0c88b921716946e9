#include "shard/storage/manifest.h"

#include "base/arithmetic.h"

#include "update/bytes.h"

#include <string.h>

void manifest_free(manifest *freed)
{
    pile_free(&freed->memory);
    *freed = (manifest){0};
}

const named_number *number_list_find(const number_list *list, const char *name)
{
    for (int32_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].name, name) == 0) {
            return &list->items[i];
        }
    }
    return NULL;
}

const saved_array *saved_array_find(const saved_parameter *owner, const char *name)
{
    for (int32_t i = 0; i < owner->array_count; i++) {
        if (strcmp(owner->arrays[i].name, name) == 0) {
            return &owner->arrays[i];
        }
    }
    return NULL;
}

static const char *const format_names[] = {
    [FP64] = "fp64",
    [FP32] = "fp32",
    [BF16] = "bf16",
    [FP16] = "fp16",
    [SIGNED_BYTES] = "signed8",
    [UNSIGNED_BYTES] = "unsigned8",
    [REMAINDER_8] = "remainder8",
    [REMAINDER_16] = "remainder16",
};

const char *saved_format_name(int format)
{
    const bool is_known = format >= 0 && format < COUNT_OF(format_names) && format_names[format];
    return is_known ? format_names[format] : "unknown";
}

int saved_format_named(const char *name)
{
    for (int format = 0; format < COUNT_OF(format_names); format++) {
        if (format_names[format] && strcmp(format_names[format], name) == 0) {
            return format;
        }
    }
    return ABSENT;
}

int64_t saved_bytes(int format, int64_t elements)
{
    const int64_t bases = is_bytes(format) ? divide_up(elements, BYTES_RUN) : 0;
    return elements * format_size(format) + bases;
}
