// Text that is not WGSL passes through, for the compiler to say what is wrong with it.
#include "single/backend/webgpu/bindings.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *after_block_comment(const char *text)
{
    int depth = 0; // They nest.
    do {
        const int change = (strncmp(text, "/*", 2) == 0) - (strncmp(text, "*/", 2) == 0);
        depth += change;
        text += change ? 2 : 1;
    } while (depth > 0 && *text);
    return text;
}

static const char *after_blanks(const char *text)
{
    for (;;) {
        if (isspace((unsigned char)*text)) {
            text++;
        } else if (strncmp(text, "//", 2) == 0) {
            text += strcspn(text, "\n");
        } else if (strncmp(text, "/*", 2) == 0) {
            text = after_block_comment(text);
        } else {
            return text;
        }
    }
}

// A token is a word, a number, or any one other character.
static size_t token_length(const char *token)
{
    size_t length = 0;
    while (isalnum((unsigned char)token[length]) || token[length] == '_') {
        length++;
    }
    return length > 0 ? length : *token != '\0';
}

// Passes `token` if it is next.
static bool take(const char **text, const char *token)
{
    const char *next = after_blanks(*text);
    if (token_length(next) != strlen(token) || strncmp(next, token, strlen(token)) != 0) {
        return false;
    }
    *text = next + strlen(token);
    return true;
}

// What follows "@group" or "@binding".
static instep_status take_number(const char **text, long *number)
{
    const char *start = *text;
    char *end = NULL;
    if (take(text, "(")) {
        *text = after_blanks(*text);
        *number = strtol(*text, &end, 0);
    }
    if (end && end != *text) {
        *text = end + (*end == 'u' || *end == 'i');
        if (take(text, ")") || take(text, ",")) {
            return INSTEP_OK;
        }
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "@group and @binding take a plain number, and not %.*s",
                (int)strcspn(start, " \n"), start);
}

static instep_status add_binding(binding_list *list, long number)
{
    if (number >= MAX_BINDINGS || list->count == MAX_BINDINGS) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "@binding(%ld): group 0 has the bindings 0 to %d, once",
                    number, MAX_BINDINGS - 1);
    }
    list->numbers[list->count++] = (uint32_t)number;
    return INSTEP_OK;
}

// Writes " + <bytes>" for a type, in WGSL, since an array's length may be any constant. A struct
// counts as one word, so this is a least size.
static void write_size(const char *type, FILE *out)
{
    int arrays = 0;
    for (; take(&type, "array") && take(&type, "<"); arrays++) {
    }
    type = after_blanks(type);
    const bool is_vector = strncmp(type, "vec", 3) == 0 && type[3] >= '2' && type[3] <= '4';
    fprintf(out, " + %d", is_vector ? (type[3] == '2' ? 8 : 16) : 4);
    for (; arrays > 0; arrays--) {
        type += strcspn(type, ",;");
        if (!take(&type, ",")) {
            return;
        }
        const char *start = type;
        for (int depth = 0; *type && *type != ';' && (depth > 0 || !strchr(",>", *type)); type++) {
            depth += (*type == '(') - (*type == ')');
        }
        fprintf(out, " * f32(%.*s)", (int)(type - start), start);
        (void)take(&type, ",");
    }
}

// wgpu does not hold a kernel's workgroup memory against the limit, and a driver may crash on it.
static void write_memory_check(const char *text, uint32_t most_bytes, FILE *out)
{
    fprintf(out, "\nconst_assert /* its workgroup memory must fit */ %u.0 >= 0.0", most_bytes);
    while (*after_blanks(text)) {
        const bool is_shared =
            take(&text, "var") && take(&text, "<") && take(&text, "workgroup") && take(&text, ">");
        text = after_blanks(text);
        text += token_length(text);
        if (is_shared && take(&text, ":")) {
            write_size(text, out);
        }
    }
    fputs(";\n", out);
}

static instep_status scan(const char *text, binding_list *list, FILE *out)
{
    const char *unwritten = text;
    long group = -1;
    long binding = -1;
    while (*after_blanks(text)) {
        if (take(&text, "@")) {
            TRY(take(&text, "group") ? take_number(&text, &group) : INSTEP_OK);
            TRY(take(&text, "binding") ? take_number(&text, &binding) : INSTEP_OK);
        } else if (take(&text, "var")) {
            TRY(group == 0 && binding >= 0 ? add_binding(list, binding) : INSTEP_OK);
            group = binding = -1;
            if (take(&text, "<") && take(&text, "storage")) {
                fprintf(out, "%.*s, read_write", (int)(text - unwritten), unwritten);
                (void)(take(&text, ",") && (take(&text, "read") || take(&text, "read_write")));
                unwritten = text;
            }
        } else {
            text = after_blanks(text);
            text += token_length(text);
        }
    }
    fputs(unwritten, out);
    return INSTEP_OK;
}

instep_status bindings_read(const char *text, uint32_t most_shared_bytes, binding_list *list,
                            char **writable)
{
    size_t length = 0;
    FILE *out = open_memstream(writable, &length);
    if (!out) {
        return FAIL_NO_MEMORY();
    }
    const instep_status status = scan(text, list, out);
    write_memory_check(text, most_shared_bytes, out);
    return close_text(out, status, writable);
}
