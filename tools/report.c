#include "report.h"

#include "phrases.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COLUMNS = 16, LONGEST_CHARACTER = 4, LINE_WIDTH = 100 };

void exit_for_memory(void)
{
    fputs("instep: the host is out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

void *allocate_or_exit(size_t bytes)
{
    void *memory = malloc(bytes > 0 ? bytes : 1);
    if (!memory) {
        exit_for_memory();
    }
    return memory;
}

// The bytes in the character that `text` starts with, or 0 if jansson takes it for none.
static size_t character_length(const char *text)
{
    for (size_t length = 1; length <= LONGEST_CHARACTER && text[length - 1]; length++) {
        json_t *character = json_stringn(text, length);
        if (character) {
            json_decref(character);
            return length;
        }
    }
    return 0;
}

json_t *text_or_null(const char *text)
{
    static const char replacement[] = "\xef\xbf\xbd";
    if (!text[0]) {
        return json_null();
    }
    char *mended = allocate_or_exit(strlen(text) * sizeof replacement);
    char *end = mended;
    while (*text) {
        const size_t length = character_length(text);
        end = length > 0 ? stpncpy(end, text, length) : stpcpy(end, replacement);
        text += length > 0 ? length : 1;
    }
    json_t *string = json_stringn(mended, (size_t)(end - mended));
    free(mended);
    return string;
}

json_t *number_or_null(json_int_t number)
{
    return number < 0 ? json_null() : json_integer(number);
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int integer_at(const json_t *object, const char *key)
{
    return (int)json_integer_value(json_object_get(object, key));
}

json_t *formatted(const char *format, ...)
{
    char text[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    return text_or_null(text);
}

void print_paragraph(int indent, const char *text)
{
    static const char spaces[] = " \n";
    int used = 0;
    while (*(text += strspn(text, spaces))) {
        const int length = (int)strcspn(text, spaces);
        if (used > 0 && used + 1 + length > LINE_WIDTH) {
            putchar('\n');
            used = 0;
        }
        json_t *word = formatted("%.*s", length, text);
        char *escaped = escape_controls(json_string_value(word));
        used += printf("%*s%s", used == 0 ? indent : 1, "", escaped);
        text += length;
        free(escaped);
        json_decref(word);
    }
    putchar('\n');
}

void print_json(const json_t *report)
{
    // One write, so that the lines of several processes do not mix.
    char *line = json_dumps(report, JSON_REAL_PRECISION(6));
    printf("%s\n", line);
    free(line);
}

typedef struct cell {
    char text[1024];
} cell;

// A null row is the headings.
static cell cell_of(const json_t *row, const column *field)
{
    const json_t *value = json_object_get(row, field->key);
    cell shown = {"-"};
    if (!row || json_is_string(value)) {
        char *escaped = escape_controls(row ? json_string_value(value) : field->heading);
        snprintf(shown.text, sizeof shown.text, "%s", escaped);
        free(escaped);
    } else if (json_is_integer(value)) {
        snprintf(shown.text, sizeof shown.text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_is_boolean(value)) {
        snprintf(shown.text, sizeof shown.text, "%s", json_is_true(value) ? "yes" : "no");
    }
    return shown;
}

static void widen(const json_t *row, const column *columns, int *widths)
{
    for (int i = 0; columns[i].heading; i++) {
        const cell shown = cell_of(row, &columns[i]);
        const int width = (int)strlen(shown.text);
        widths[i] = width > widths[i] ? width : widths[i];
    }
}

static void print_row(const json_t *row, const column *columns, const int *widths)
{
    for (int i = 0; columns[i].heading; i++) {
        const cell shown = cell_of(row, &columns[i]);
        const bool is_last = !columns[i + 1].heading;
        printf("%-*s%s", is_last ? 0 : widths[i], shown.text, is_last ? "\n" : "  ");
    }
}

void print_table(const json_t *rows, const column *columns)
{
    int widths[MAX_COLUMNS] = {0};
    widen(NULL, columns, widths);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        widen(json_array_get(rows, i), columns, widths);
    }
    print_row(NULL, columns, widths);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        print_row(json_array_get(rows, i), columns, widths);
    }
}
