// What tensors' names say of their order, their units and their roles.
#include "plan/model.h"

#include "phrases.h"
#include "report.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool refuse_input(const char *format, ...)
{
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    char *escaped = escape_controls(line);
    fprintf(stderr, "instep: %s\n", escaped);
    free(escaped);
    return false;
}

// So that "layer_12" counts as a number, but not "ln_1".
static bool names_a_stack(const char *word, size_t length)
{
    return length >= strlen("layer") &&
           (strncasecmp(word, "layers", length) == 0 || strncasecmp(word, "blocks", length) == 0);
}

// The length of the name up to the end of its first part that is a number, as "model.layers.12" in
// "model.layers.12.mlp.weight"; or 0.
static size_t layer_length(const char *name)
{
    for (const char *part = name; *part; part += *part != '\0') {
        const size_t length = strcspn(part, "./");
        const char *bar = memchr(part, '_', length);
        const size_t word =
            bar && names_a_stack(part, (size_t)(bar - part)) ? (size_t)(bar + 1 - part) : 0;
        const bool is_number = length > word && word + strspn(part + word, "0123456789") == length;
        part += length;
        if (is_number) {
            return (size_t)(part - name);
        }
    }
    return 0;
}

static bool mentions(const char *name, const char *const *words)
{
    for (; *name; name++) {
        for (const char *const *word = words; *word; word++) {
            if (tolower((unsigned char)*name) == **word &&
                strncasecmp(name, *word, strlen(*word)) == 0) {
                return true;
            }
        }
    }
    return false;
}

static tensor_role role_of(const char *name)
{
    static const char *const outputs[] = {"head",      "classifier", "output",
                                          "embed_out", "unembed",    NULL};
    static const char *const embeddings[] = {"emb", "wte", "wpe", NULL};
    if (mentions(name, outputs)) {
        return ROLE_OUTPUT;
    }
    return mentions(name, embeddings) ? ROLE_EMBEDDING : ROLE_HIDDEN;
}

bool model_add(model *tensors, const char *name, model_tensor added)
{
    if (tensors->count == MAX_TENSORS) {
        return refuse_input("there are more than %d tensors", MAX_TENSORS);
    }
    if (tensors->count == tensors->capacity) {
        tensors->capacity = 2 * tensors->capacity + 1;
        model_tensor *moved = allocate_or_exit(tensors->capacity * sizeof *moved);
        if (tensors->tensors) {
            memcpy(moved, tensors->tensors, tensors->count * sizeof *moved);
        }
        free(tensors->tensors);
        tensors->tensors = moved;
    }
    added.name = memcpy(allocate_or_exit(strlen(name) + 1), name, strlen(name) + 1);
    added.layer_length = layer_length(name);
    added.role = added.layer_length > 0 ? ROLE_HIDDEN : role_of(name);
    tensors->tensors[tensors->count++] = added;
    return true;
}

void model_free(model *tensors)
{
    for (int64_t i = 0; i < tensors->count; i++) {
        free(tensors->tensors[i].name);
    }
    free(tensors->tensors);
    *tensors = (model){0};
}

// The role, with a place of its own for what is outside the layers, such as the last norm.
static int stretch_of(const model_tensor *tensor)
{
    return 2 * (int)tensor->role + (tensor->role == ROLE_HIDDEN && tensor->layer_length == 0);
}

// Numbers go by their values. Names share long starts, over which strverscmp is slow.
static int compare_names(const char *a, const char *b)
{
    size_t same = 0;
    while (a[same] && a[same] == b[same]) {
        same++;
    }
    while (same > 0 && isdigit((unsigned char)a[same - 1])) {
        same--;
    }
    return strverscmp(a + same, b + same);
}

static int compare_places(const void *left, const void *right)
{
    const model_tensor *a = left;
    const model_tensor *b = right;
    const int order = stretch_of(a) - stretch_of(b);
    return order != 0 ? order : compare_names(a->name, b->name);
}

void model_sort(model *tensors, int64_t first)
{
    if (first < tensors->count) {
        qsort(tensors->tensors + first, tensors->count - first, sizeof *tensors->tensors,
              compare_places);
    }
}

bool model_starts_unit(const model *tensors, int64_t index)
{
    if (index == 0) {
        return true;
    }
    const model_tensor *tensor = &tensors->tensors[index];
    const size_t length = tensor->layer_length;
    if (length != tensor[-1].layer_length) {
        return true;
    }
    return length > 0 ? strncmp(tensor->name, tensor[-1].name, length) != 0 : tensor->dims >= 2;
}
