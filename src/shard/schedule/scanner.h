// The words, numbers and marks of a schedule's text. Spaces between them are skipped.
#pragma once

#include "base/status.h"

typedef struct scanner {
    const char *next;
    const char *blamed; // Where an error is said to be: at the last thing looked at.
} scanner;

// Letters, digits, underscores and hyphens. It is empty if there were none.
typedef struct word {
    const char *start;
    int length;
} word;

// These take what comes next if it is that, and else nothing. The mark '\0' is the text's end.
bool scan_mark(scanner *in, char mark);
bool scan_keyword(scanner *in, const char *keyword);

// It may be in quotes.
word scan_word(scanner *in);

// As in 0.5, 1e-4, 10_000 or 1/3.
instep_status scan_number(scanner *in, double *value);

// In any letter case, and with or without underscores and hyphens. `name` may be null.
bool word_is(word typed, const char *name);
