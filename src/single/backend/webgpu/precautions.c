#include "single/backend/webgpu/precautions.h"

#include "single/backend/webgpu/wgsl_tokens.h"

#include <string.h>

// ---- Workgroup memory. Padding is left out, so a size is never too large.

typedef struct sizing {
    const char *text;
    FILE *out;
    int types_left; // A type may contain itself. Those beyond this count as nothing.
} sizing;

// What follows the name of a struct or an alias, or null.
static const char *find_type(const char *text, wgsl_token name)
{
    while (*text) {
        const bool defines = wgsl_take(&text, "struct") || wgsl_take(&text, "alias");
        const wgsl_token next = wgsl_next(&text);
        if (defines && next.length == name.length &&
            strncmp(next.start, name.start, name.length) == 0) {
            return text;
        }
    }
    return NULL;
}

// Of a name such as vec3f or mat4x2, or else of a scalar. In an array, three lanes take four.
static int plain_size(const char *name, bool is_element)
{
    const bool is_matrix = strncmp(name, "mat", 3) == 0 && name[3] && name[4] == 'x';
    if (!is_matrix && strncmp(name, "vec", 3) != 0) {
        return 4;
    }
    const int lanes = name[is_matrix ? 5 : 3] - '0';
    const int vectors = is_matrix ? name[3] - '0' : 1;
    return 4 * vectors * (lanes + (lanes == 3 && (is_element || is_matrix)));
}

// After an array's element type.
static void write_length(const char **type, FILE *out)
{
    if (wgsl_take(type, ",")) {
        const char *start = *type;
        for (int depth = 0; !strchr(depth > 0 ? ";" : ";,>", **type); (*type)++) {
            depth += (**type == '(') - (**type == ')');
        }
        fprintf(out, " * f32(%.*s)", (int)(*type - start), start);
        wgsl_take(type, ",");
    }
}

// Passes a type, and writes its bytes as a product in WGSL.
// NOLINTNEXTLINE(misc-no-recursion): types_left bounds it.
static void write_size(sizing *self, const char **type, bool is_element)
{
    if (self->types_left-- <= 0) {
        fputs("0", self->out);
        return;
    }
    const wgsl_token name = wgsl_next(type);
    const char *definition = find_type(self->text, name);
    if (definition && wgsl_take(&definition, "=")) {
        write_size(self, &definition, is_element);
    } else if (definition) {
        fputs("(0", self->out);
        while (*definition && self->types_left > 0 && !wgsl_take(&definition, "}")) {
            if (*wgsl_next(&definition).start == ':') {
                fputs(" + ", self->out);
                write_size(self, &definition, false);
            }
        }
        fputs(")", self->out);
    } else if (strncmp(name.start, "array", 5) == 0 && wgsl_take(type, "<")) {
        write_size(self, type, true);
        write_length(type, self->out);
        wgsl_take(type, ">");
    } else {
        fprintf(self->out, "%d", plain_size(name.start, is_element));
        if (wgsl_take(type, "<")) {
            wgsl_next(type);
            wgsl_take(type, ">");
        }
    }
}

void wgsl_write_memory_check(const char *text, uint32_t most_bytes, FILE *out)
{
    sizing all = {text, out, .types_left = MAX_OPERATORS / 2};
    fprintf(out, "\nconst_assert /* its workgroup memory must fit */ %u.0 >= 0.0", most_bytes);
    while (*text) {
        const bool is_shared = wgsl_take(&text, "var") && wgsl_take(&text, "<") &&
                               wgsl_take(&text, "workgroup") && wgsl_take(&text, ">");
        wgsl_next(&text);
        if (is_shared && wgsl_take(&text, ":")) {
            fputs(" + ", out);
            write_size(&all, &text, false);
        }
    }
    fputs(";\n", out);
}

// ---- Expressions

instep_status wgsl_check_expressions(const char *text)
{
    int operators = 0;
    for (wgsl_token next = wgsl_next(&text); next.length > 0; next = wgsl_next(&text)) {
        operators = strchr(";,{}", *next.start) ? 0 : operators;
        operators += strchr("+-*/%&|^!~", *next.start) != NULL;
        if (operators > MAX_OPERATORS) {
            return FAIL(INSTEP_ERROR_UNSUPPORTED,
                        "an expression has more than %d operators, which is too many for WebGPU's "
                        "compiler; give its parts names with `let`",
                        MAX_OPERATORS);
        }
    }
    return INSTEP_OK;
}
