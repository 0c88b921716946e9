#include "single/runtime/tuner/space.h"

#include "base/text.h"
#include "single/runtime/tuner/contest.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS_AXIS = -1 };

// Later values of a define take the place of earlier ones.
static instep_status after_start(const shape_space *space, const char *defines, pile *texts,
                                 const char **joined)
{
    const char *start = space->start.defines ? space->start.defines : "";
    const size_t bytes = strlen(start) + strlen(defines) + 2;
    char *text = NULL;
    TRY(PILE_ARRAY(texts, text, (int64_t)bytes));
    format_text(text, bytes, "%s%s%s", start, start[0] && defines[0] ? " " : "", defines);
    *joined = text;
    return INSTEP_OK;
}

// ---- Reading

// The kernel's own reader says what the value means, or why the source cannot have it.
static instep_status understand(const instep_kernel_source *source, const shape_space *space,
                                const space_axis *axis, const char *typed, define *value)
{
    if (axis->define == THREADS_AXIS) {
        char *end = NULL;
        *value = (define){.value.integer = strtol(typed, &end, 10)};
        return *end == '\0' && value->value.integer > 0
                   ? INSTEP_OK
                   : FAIL(INSTEP_ERROR_ARGUMENT, "THREADS cannot be %s", shown(typed).text);
    }
    char setting[2 * sizeof(word)];
    FORMAT_TEXT(setting, "%s=%s", axis->name.text, typed);
    pile memory = {0};
    instep_kernel_options options = space->start;
    declaration *declared = NULL;
    instep_status status = PILE_ARRAY(&memory, declared, 1);
    status = status == INSTEP_OK ? after_start(space, setting, &memory, &options.defines) : status;
    status = status == INSTEP_OK ? declaration_read(source, &options, declared) : status;
    if (status == INSTEP_OK) {
        *value = declared->defines[axis->define];
    }
    pile_free(&memory);
    return status;
}

static bool is_same(const define *a, const define *b)
{
    return a->type == b->type && a->value.integer == b->value.integer;
}

static bool is_greater(const define *a, const define *b)
{
    return !a->type &&
           (a->is_real ? a->value.real > b->value.real : a->value.integer > b->value.integer);
}

static instep_status add_level(space_axis *axis, int *count, const word *typed, const define *value)
{
    for (int level = 0; level < *count; level++) {
        if (is_same(&axis->values[level], value)) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s has %s twice", axis->name.text, typed->text);
        }
    }
    if (*count == MOST_LEVELS) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "%s has more than %d values", axis->name.text,
                    MOST_LEVELS);
    }
    int level = (*count)++;
    for (; level > 0 && is_greater(&axis->values[level - 1], value); level--) {
        axis->values[level] = axis->values[level - 1];
        axis->typed[level] = axis->typed[level - 1];
    }
    axis->values[level] = *value;
    axis->typed[level] = *typed;
    return INSTEP_OK;
}

static bool starts_axis(reader from)
{
    word name;
    return isalpha((unsigned char)reader_peek(&from)) &&
           reader_name(&from, "a name", &name) == INSTEP_OK && reader_take(&from, '=');
}

// Commas may part the axes as well as the values, and bars the values, as in a source's defines.
static instep_status read_levels(reader *from, const instep_kernel_source *source,
                                 shape_space *space, space_axis *axis, int *count)
{
    do {
        reader_peek(from);
        const size_t length = strcspn(from->rest, " \t\r\n,|;");
        word typed;
        if (length == 0 || length >= sizeof typed.text || starts_axis(*from)) {
            return reader_expected(from, "a value");
        }
        FORMAT_TEXT(typed.text, "%.*s", (int)length, from->rest);
        from->rest += length;
        define value;
        TRY(understand(source, space, axis, typed.text, &value));
        TRY(add_level(axis, count, &typed, &value));
    } while ((reader_take(from, ',') || reader_take(from, '|')) && !starts_axis(*from));
    reader_take(from, ';');
    return INSTEP_OK;
}

static instep_status read_axis(reader *from, const instep_kernel_source *source, shape_space *space)
{
    if (space->shapes.axes == INSTEP_MAX_TUNER_AXES) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "it has more than %d names", INSTEP_MAX_TUNER_AXES);
    }
    space_axis *axis = &space->axes[space->shapes.axes];
    TRY(reader_name(from, "a name", &axis->name));
    const define *named = define_named(&space->declared, axis->name.text);
    if (!named && !is_word(axis->name.text, "THREADS")) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s is neither THREADS nor one of the source's defines",
                    axis->name.text);
    }
    axis->define = named ? (int)(named - space->declared.defines) : THREADS_AXIS;
    for (const space_axis *earlier = space->axes; earlier < axis; earlier++) {
        if (earlier->define == axis->define) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "it names %s twice", axis->name.text);
        }
    }
    TRY(reader_take(from, '=') ? INSTEP_OK : reader_expected(from, "="));
    TRY(read_levels(from, source, space, axis, &space->shapes.levels[space->shapes.axes++]));
    return grid_size(&space->shapes) <= INSTEP_MAX_TUNER_SHAPES
               ? INSTEP_OK
               : FAIL(INSTEP_ERROR_UNSUPPORTED, "it has more than %d shapes",
                      INSTEP_MAX_TUNER_SHAPES);
}

instep_status space_read(const char *text, const instep_kernel_source *source, shape_space *space)
{
    TRY(declaration_read(source, &space->start, &space->declared));
    reader from = {"its text", text ? text : ""};
    instep_status status = INSTEP_OK;
    do {
        status = read_axis(&from, source, space);
    } while (status == INSTEP_OK && reader_peek(&from));
    return status == INSTEP_OK ? status : FAIL(status, "the space: %s", instep_error_message());
}

// ---- Shapes

int space_find_start(const shape_space *space)
{
    const define threads = {.value.integer = space->declared.threads};
    int shape = 0;
    for (int i = 0; i < space->shapes.axes; i++) {
        const space_axis *axis = &space->axes[i];
        const define *start =
            axis->define == THREADS_AXIS ? &threads : &space->declared.defines[axis->define];
        int level = 0;
        while (level < space->shapes.levels[i] && !is_same(&axis->values[level], start)) {
            level++;
        }
        if (level == space->shapes.levels[i]) {
            return DEFAULT_SHAPE;
        }
        shape = shape * space->shapes.levels[i] + level;
    }
    return shape;
}

instep_status space_name_shape(const shape_space *space, int shape, pile *texts, named_shape *named)
{
    char name[INSTEP_MAX_TUNER_AXES * (2 * sizeof(word) + 1)] = "";
    char defines[sizeof name] = "";
    named->options = space->start;
    named->options.size = sizeof named->options;
    for (int i = 0; shape != DEFAULT_SHAPE && i < space->shapes.axes; i++) {
        const space_axis *axis = &space->axes[i];
        const int level = grid_level(&space->shapes, shape, i);
        const char *value = axis->typed[level].text;
        APPEND_TEXT(name, "%s%s=%s", name[0] ? " " : "", axis->name.text, value);
        if (axis->define == THREADS_AXIS) {
            named->options.threads = axis->values[level].value.integer;
        } else {
            APPEND_TEXT(defines, "%s%s=%s", defines[0] ? " " : "", axis->name.text, value);
        }
    }
    TRY(pile_copy_text(texts, name[0] ? name : "default", &named->name));
    return after_start(space, defines, texts, &named->options.defines);
}
