// Reading the short texts of an instep_kernel_source. Blanks between words count for nothing.
#pragma once

#include "base/status.h"

typedef struct reader {
    const char *field; // As messages call the text.
    const char *rest;
} reader;

typedef struct word {
    char text[64];
} word;

// Passes `mark` if it is next.
bool reader_take(reader *from, char mark);

// The next character, or zero at the end.
char reader_peek(reader *from);

// As in C. `what` is how a message says what was expected.
instep_status reader_name(reader *from, const char *what, word *name);

// "<field>: expected <what> at ..."
instep_status reader_expected(reader *from, const char *what);
