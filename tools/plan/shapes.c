// Lists of shapes, one a line: an optional name, the shape, and an optional count of repeats.
//
//   4096x4096        wte [50257, 768]        fc.weight: torch.Size([10, 256])        8x8 * 12
#include "plan/model.h"
#include "report.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LINE = 2000, LONGEST_NUMBER = 18 };

#define DIGITS "0123456789"
#define OPENING "[("
#define CLOSING "])"

typedef struct shape_line {
    char name[LONGEST_LINE + 1]; // May be empty.
    bool is_table_row;           // A comma follows the name, so other commas separate too.
    bool has_quotes;             // They may have hidden a comma.
    model_tensor tensor;
    int64_t repeats;
} shape_line;

// ---- Tidying

// The replacement is no longer than what it replaces.
static void replace_all(char *text, const char *old, const char *replacement)
{
    for (char *found = strstr(text, old); found; found = strstr(found, old)) {
        const char *rest = found + strlen(old);
        found = mempcpy(found, replacement, strlen(replacement));
        memmove(found, rest, strlen(rest) + 1);
    }
}

static char *trim(char *text)
{
    static const char filler[] = " ,;";
    size_t length = strlen(text);
    while (length > 0 && strchr(filler, text[length - 1])) {
        text[--length] = '\0';
    }
    return text + strspn(text, filler);
}

static char *tidy(char *text)
{
    static const char *const replacements[][2] = {
        {u8"\ufeff", ""}, {u8"\u00a0", " "}, {u8"\u00d7", "x"},  {"\t", " "},
        {"\"", ""},       {"'", ""},         {"torch.Size", ""},
    };
    text[strcspn(text, "\r\n")] = '\0';
    for (int i = 0; i < COUNT_OF(replacements); i++) {
        replace_all(text, replacements[i][0], replacements[i][1]);
    }
    char *comment = text[0] == '#' ? text : strstr(text, " #");
    if (comment) {
        *comment = '\0';
    }
    return trim(text);
}

// ---- A line. These return what is wrong with it, or null.

static bool is_one_of(char character, const char *set)
{
    return character != '\0' && strchr(set, character);
}

static char *skip_spaces(char *text)
{
    return text + strspn(text, " ");
}

static const char *take_number(char **text, int64_t *number)
{
    const size_t length = strspn(*text, DIGITS "_");
    if (!isdigit((unsigned char)**text)) {
        return **text == '-' ? "a size cannot be negative" : "a whole number is missing";
    }
    if (length > LONGEST_NUMBER) {
        return "a number is too large";
    }
    if (**text == '0' && length > 1) {
        return "a number starts with 0; write it without thousands separators";
    }
    *number = 0;
    for (const char *end = *text + length; *text < end; ++*text) {
        *number = **text == '_' ? *number : 10 * *number + (**text - '0');
    }
    return NULL;
}

// "50,257" may be one number or two. So may "[50,257, 768]", whose commas differ.
static bool may_group_thousands(const char *sizes, bool is_enclosed)
{
    if (is_enclosed && !strstr(sizes, ", ")) {
        return false;
    }
    for (const char *comma = strchr(sizes, ','); comma; comma = strchr(comma + 1, ',')) {
        int before = 0;
        while (comma - before > sizes && isdigit((unsigned char)comma[-before - 1])) {
            before++;
        }
        if (before > 0 && before <= 3 && strspn(comma + 1, DIGITS) == 3) {
            return true;
        }
    }
    return false;
}

// `text` is the sizes alone, without brackets.
static const char *read_sizes(char *text, bool is_enclosed, shape_line *line)
{
    model_tensor *tensor = &line->tensor;
    text = skip_spaces(text);
    trim(text); // Only its end: a cell that is empty is a size that is missing.
    if (!line->is_table_row && may_group_thousands(text, is_enclosed)) {
        return "a comma may be a thousands separator here; write 50257x768 or [50257, 768]";
    }
    const char *sizes = text;
    const char *separators = strpbrk(text, "xX") ? "xX" : ",;";
    while (*text) {
        if (tensor->dims == INSTEP_MAX_DIMS) {
            return "it has too many dimensions";
        }
        const char *fault = take_number(&text, &tensor->shape[tensor->dims++]);
        if (fault) {
            return fault;
        }
        const bool is_spaced = *text == ' ' && !strpbrk(sizes, ",;xX");
        text = skip_spaces(text);
        if (is_one_of(*text, separators) && text[1]) {
            text = skip_spaces(text + 1);
        } else if (*text && !is_spaced) {
            return "it is not one shape, such as 4096x4096 or [50257, 768]";
        }
    }
    return NULL;
}

static const char *read_repeats(char *text, shape_line *line)
{
    text = skip_spaces(text);
    const char *fault = take_number(&text, &line->repeats);
    if (fault || *skip_spaces(text)) {
        return "after the shape there can only be a count of repeats, as in 4096x4096 * 12";
    }
    return line->repeats == 0 ? "it is repeated 0 times" : NULL;
}

static const char *read_enclosed(char *text, shape_line *line)
{
    const size_t depth = strspn(text, OPENING);
    char *end = text + strcspn(text, CLOSING);
    if (strspn(end, CLOSING) != depth) {
        return "its brackets do not match";
    }
    char *rest = skip_spaces(end + depth);
    *end = '\0';
    const char *fault = read_sizes(text + depth, true, line);
    if (fault || !*rest) {
        return fault;
    }
    return is_one_of(*rest, "*xX") ? read_repeats(rest + 1, line)
                                   : "something follows the shape; give one shape at a time";
}

static const char *read_bare(char *text, shape_line *line)
{
    char *star = strchr(text, '*');
    if (star) {
        *star = '\0';
    }
    const char *fault = read_sizes(text, false, line);
    if (fault || line->tensor.dims == 0) {
        return fault ? fault : "it has no shape, such as 4096x4096 or [50257, 768]";
    }
    if (star && line->tensor.dims == 1) {
        return "* may mean a matrix or repeats here; write 768x768, or [768] * 12";
    }
    return star ? read_repeats(star + 1, line) : NULL;
}

// Whether a line's first word is a name. One may start with a digit, as "0.weight" does.
static bool is_name(const char *word, size_t length)
{
    const size_t digits = strspn(word, DIGITS);
    if (digits > 0) {
        return word[digits] == '.' && strspn(word, DIGITS ".xX*") < length;
    }
    return length > 0 && !is_one_of(word[0], "-+*");
}

// Returns what follows the name.
static char *take_name(char *text, shape_line *line)
{
    const size_t length = strcspn(text, " ,;:=" OPENING);
    if (!is_name(text, length)) {
        return text;
    }
    memcpy(line->name, text, length);
    line->name[length] = '\0';
    char *rest = skip_spaces(text + length);
    line->is_table_row = *rest == ',' && !line->has_quotes;
    return skip_spaces(rest + is_one_of(*rest, ",;:="));
}

static const char *read_line(char *text, shape_line *line)
{
    text = take_name(text, line);
    // The count may come first too.
    char *after_count = skip_spaces(text + strspn(text, DIGITS));
    char *shape = skip_spaces(after_count + is_one_of(*after_count, "*xX"));
    const bool is_counted =
        isdigit((unsigned char)*text) && is_one_of(*after_count, "*xX") &&
        (is_one_of(*shape, OPENING) || (*after_count == '*' && strpbrk(shape, "xX")));
    const char *fault = NULL;
    if (is_counted) {
        *after_count = '\0';
        fault = strchr(shape, '*') ? "it has two counts of repeats" : read_repeats(text, line);
        text = shape;
    }
    if (fault) {
        return fault;
    }
    return is_one_of(*text, OPENING) ? read_enclosed(text, line) : read_bare(text, line);
}

// ---- Lists

// `place` says where the line is, for a message.
static bool add_line(const char *place, const char *typed, model *tensors)
{
    char room[LONGEST_LINE + 1];
    if (snprintf(room, sizeof room, "%s", typed) >= (int)sizeof room) {
        return refuse_input("%s is longer than %d bytes", place, LONGEST_LINE);
    }
    char *text = tidy(room);
    if (!*text) {
        return true;
    }
    shape_line line = {.has_quotes = strchr(typed, '"') != NULL, .repeats = 1};
    const char *fault = read_line(text, &line);
    if (!fault && strcasecmp(line.name, "total") == 0) {
        fault = "a total would count twice; put # before it";
    }
    if (!fault && line.repeats > MAX_TENSORS) {
        fault = "it is repeated too many times";
    }
    if (fault) {
        return refuse_input("%s is \"%.200s\": %s", place, typed, fault);
    }
    bool added = true;
    for (int64_t i = 0; added && i < line.repeats; i++) {
        char name[LONGEST_LINE + 32];
        if (!line.name[0]) {
            snprintf(name, sizeof name, "tensor %" PRId64, tensors->count + 1);
        } else {
            snprintf(name, sizeof name, line.repeats > 1 ? "%s #%" PRId64 : "%s", line.name, i + 1);
        }
        added = model_add(tensors, name, line.tensor);
    }
    return added;
}

bool looks_like_shape(const char *word)
{
    word += strspn(word, " ");
    return strpbrk(word, OPENING ":=,;*\t") || (strchr(word, ' ') && !strchr(word, '/')) ||
           (isdigit((unsigned char)word[0]) && !strpbrk(word, "./"));
}

bool shapes_add_word(const char *word, model *tensors)
{
    return add_line("an argument", word, tensors);
}

// Up to any kind of line end. It stops after LONGEST_LINE + 1 bytes, or at a null byte.
static int fetch_line(FILE *file, char line[LONGEST_LINE + 2])
{
    int length = 0;
    int next = getc(file);
    for (; next > 0 && next != '\n' && next != '\r' && length <= LONGEST_LINE; next = getc(file)) {
        line[length++] = (char)next;
    }
    line[length] = '\0';
    const int after = next == '\r' ? getc(file) : '\n';
    if (after != '\n') {
        ungetc(after, file);
    }
    return next;
}

static bool add_lines(FILE *file, const char *path, model *tensors)
{
    bool added = true;
    int end = '\n';
    for (int64_t number = 1; added && end != EOF; number++) {
        char line[LONGEST_LINE + 2];
        char place[512];
        end = fetch_line(file, line);
        if (ferror(file)) {
            return refuse_input("cannot read %s: %s", path, strerror(errno));
        }
        if (end == '\0') {
            return refuse_input(
                "%s is not UTF-8 text. Save a list of shapes as that; the name of a "
                "checkpoint must end in .safetensors",
                path);
        }
        snprintf(place, sizeof place, "line %" PRId64 " of %.400s", number, path);
        added = add_line(place, line, tensors);
    }
    return added;
}

bool shapes_add_file(const char *path, model *tensors)
{
    if (strcmp(path, "-") == 0) {
        return add_lines(stdin, "the standard input", tensors);
    }
    FILE *file = fopen(path, "re");
    if (!file) {
        return refuse_input("cannot open %s: %s", path, strerror(errno));
    }
    const bool added = add_lines(file, path, tensors);
    fclose(file);
    return added;
}
