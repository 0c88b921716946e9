// Options' values, read as people type them: in any letter case, with spaces around.
#pragma once

#include "command.h"

#include <stdint.h>

typedef struct choice {
    const char *name;
    const char *other_name; // May be null.
    int value;
} choice;

// The types that weights can have.
extern const choice floating_types[];

// Whether the two have the same letters and digits, as "8-bit" and " 8Bit" do.
bool is_same_word(const char *typed, const char *word);

// `choices` ends with a null name. Null if `typed` is none of them.
const choice *find_choice(const choice *choices, const char *typed);

// These leave `*value` as it is if the option was not given, and say what is wrong when they return
// false.

bool read_choice(const arguments *given, int position, const choice *choices, int *value);

// quantities.h has the spellings.
bool read_bytes(const arguments *given, int position, int64_t *value);
bool read_bandwidth(const arguments *given, int position, double *value);
bool read_seconds(const arguments *given, int position, double *value);
bool read_share(const arguments *given, int position, double *value);
