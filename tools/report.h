// A command builds its result as JSON, and prints that or draws tables from it.
#pragma once

#include <jansson.h>
#include <stddef.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

_Noreturn void exit_for_memory(void);

// jansson allocates with it too, so building a report cannot fail.
void *allocate_or_exit(size_t bytes);

// A JSON string, or null if `text` is empty. Bytes that are not UTF-8 become U+FFFD.
json_t *text_or_null(const char *text);

// Null if `number` is negative.
json_t *number_or_null(json_int_t number);

const char *text_at(const json_t *object, const char *key);

// 0 if it is missing.
int integer_at(const json_t *object, const char *key);

// A JSON string.
__attribute__((format(printf, 1, 2))) json_t *formatted(const char *format, ...);

// Breaks lines between words, starts each with `indent` spaces, and escapes control characters.
void print_paragraph(int indent, const char *text);

void print_json(const json_t *report);

typedef struct column {
    const char *heading;
    const char *key;
} column;

// `rows` is an array of objects. `columns` ends with a null heading.
void print_table(const json_t *rows, const column *columns);
