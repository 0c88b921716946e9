#include "single/runtime/kernels/declaration.h"

#include "base/arithmetic.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_THREADS = 1 << 16 };

static const element_type types[] = {
    {{"float", "fp32", "f32"}, INSTEP_FP32, true, 0, 0, "float", "f32"},
    {{"double", "fp64", "f64"}, INSTEP_FP64, true, 0, 0, "double", NULL},
    {{"bf16", "bfloat16"}, INSTEP_BF16, true, 0, 0, "u16", "f32"},
    {{"fp16", "half", "f16"}, INSTEP_FP16, true, 0, 0, "u16", "f32"},
    {{"i32", "int32", "int"}, INSTEP_INT32, false, INT32_MIN, INT32_MAX, "i32", "i32"},
    {{"u32", "uint32", "uint"}, INSTEP_INT32, false, 0, UINT32_MAX, "u32", "u32"},
    {{"i64", "int64", "long"}, INSTEP_INT64, false, INT64_MIN, INT64_MAX, "i64", "i32"},
    {{"u64", "uint64", "size_t"}, INSTEP_INT64, false, 0, INT64_MAX, "u64", "u32"},
    {{"u8", "uint8", "uchar"}, INSTEP_UINT8, false, 0, UINT8_MAX, "u8", "u32"},
};

const element_type *element_type_named(const char *name)
{
    for (int i = 0; i < COUNT_OF(types); i++) {
        for (int k = 0; k < COUNT_OF(types[i].spellings); k++) {
            if (types[i].spellings[k] && is_word(name, types[i].spellings[k])) {
                return &types[i];
            }
        }
    }
    return NULL;
}

const define *define_named(const declaration *declared, const char *name)
{
    for (int i = 0; i < declared->define_count; i++) {
        if (strcmp(declared->defines[i].name.text, name) == 0) {
            return &declared->defines[i];
        }
    }
    return NULL;
}

int argument_named(const declaration *declared, const char *name)
{
    for (int i = 0; i < declared->argument_count; i++) {
        if (strcmp(declared->arguments[i].name.text, name) == 0) {
            return i;
        }
    }
    return -1;
}

instep_status declaration_check_name(const declaration *declared, const reader *from,
                                     const char *name)
{
    static const char *const ours[] = {"THREADS", "THREAD_INDEX", "GROUP_INDEX", "GROUP_COUNT"};
    bool is_ours = strncmp(name, "instep_", strlen("instep_")) == 0 || element_type_named(name);
    for (int i = 0; i < COUNT_OF(ours); i++) {
        is_ours = is_ours || strcmp(name, ours[i]) == 0;
    }
    if (is_ours) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: the name %s is instep's own", from->field, name);
    }
    if (define_named(declared, name) || argument_named(declared, name) >= 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: the name %s is declared twice", from->field, name);
    }
    return INSTEP_OK;
}

static instep_status read_type(reader *from, const declaration *declared, declared_argument *read)
{
    word name;
    TRY(reader_name(from, "a type", &name));
    read->is_const = strcmp(name.text, "const") == 0;
    TRY(read->is_const ? reader_name(from, "a type", &name) : INSTEP_OK);
    const define *named = define_named(declared, name.text);
    read->type = named ? named->type : element_type_named(name.text);
    if (read->type) {
        return INSTEP_OK;
    }
    char known[128] = "";
    for (int i = 0; i < COUNT_OF(types); i++) {
        APPEND_TO_LIST(known, types[i].spellings[0]);
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "%s: %s is not a type, nor a define that is one of %s",
                from->field, name.text, known);
}

// A length may name an argument that comes later, so it is only passed over, and noted in `length`.
static instep_status read_argument(reader *from, declaration *declared, const char **length)
{
    declared_argument read = {0};
    TRY(read_type(from, declared, &read));
    read.is_array = reader_take(from, '*');
    TRY(reader_name(from, "an argument's name", &read.name));
    TRY(declaration_check_name(declared, from, read.name.text));
    if (!read.is_array && reader_take(from, '[')) {
        read.is_array = true;
        *length = reader_peek(from) == ']' ? NULL : from->rest;
        from->rest += strcspn(from->rest, "],");
        TRY(reader_take(from, ']') ? INSTEP_OK : reader_expected(from, "]"));
    }
    if (read.is_array && declared->array_count == INSTEP_MAX_KERNEL_ARRAYS) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: there are more than %d arrays", from->field,
                    INSTEP_MAX_KERNEL_ARRAYS);
    }
    read.memory = declared->array_count;
    declared->array_count += read.is_array;
    declared->arguments[declared->argument_count++] = read;
    return INSTEP_OK;
}

static instep_status read_arguments(const char *text, declaration *declared)
{
    reader from = {"`arguments`", text ? text : ""};
    const char *lengths[INSTEP_MAX_KERNEL_ARGUMENTS] = {0};
    while (reader_peek(&from)) {
        if (declared->argument_count == INSTEP_MAX_KERNEL_ARGUMENTS) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s: there are more than %d", from.field,
                        INSTEP_MAX_KERNEL_ARGUMENTS);
        }
        TRY(read_argument(&from, declared, &lengths[declared->argument_count]));
        if (reader_peek(&from) && !reader_take(&from, ',')) {
            return reader_expected(&from, "a comma");
        }
    }
    for (int i = 0; i < declared->argument_count; i++) {
        if (lengths[i]) {
            from.rest = lengths[i];
            TRY(formula_read(&from, declared, &declared->arguments[i].length));
            TRY(reader_take(&from, ']') ? INSTEP_OK : reader_expected(&from, "]"));
        }
    }
    return INSTEP_OK;
}

static instep_status read_whole_formula(const char *field, const char *text,
                                        const declaration *declared, formula *result)
{
    reader from = {field, text ? text : ""};
    TRY(formula_read(&from, declared, result));
    return reader_peek(&from) ? reader_expected(&from, "one of + - * /") : INSTEP_OK;
}

static instep_status read_groups(const char *text, declaration *declared)
{
    TRY(read_whole_formula("`groups`", text, declared, &declared->groups));
    for (int i = 0; i < declared->groups.count; i++) {
        const struct term *term = &declared->groups.terms[i];
        if (term->operation == 's' && term->value == GROUP_COUNT_SLOT) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "`groups` gives GROUP_COUNT, so it cannot use it");
        }
    }
    return INSTEP_OK;
}

static instep_status read_threads(int64_t threads, declaration *declared)
{
    if (threads < 0 || threads > MOST_THREADS) {
        return FAIL(threads < 0 ? INSTEP_ERROR_ARGUMENT : INSTEP_ERROR_UNSUPPORTED,
                    "a group cannot have %" PRId64 " threads", threads);
    }
    declared->threads = threads > 0 ? (int)threads : DEFAULT_THREADS;
    return INSTEP_OK;
}

instep_status declaration_read(const instep_kernel_source *source,
                               const instep_kernel_options *options, declaration *declared)
{
    reader from = {"`name`", source->name ? source->name : ""};
    TRY(reader_name(&from, "a letter", &declared->name));
    TRY(reader_peek(&from) ? reader_expected(&from, "a letter, a digit or _") : INSTEP_OK);
    FORMAT_TEXT(declared->entry, "user_%s", declared->name.text);
    TRY(read_threads(options->threads != 0 ? options->threads : source->threads, declared));
    TRY(defines_read(source->defines, options->defines, declared));
    TRY(read_arguments(source->arguments, declared));
    TRY(read_groups(source->groups, declared));
    return source->bytes ? read_whole_formula("`bytes`", source->bytes, declared, &declared->bytes)
                         : INSTEP_OK;
}
