// The values of options, as people type them: in any case, and with spaces around. One that makes
// no sense ends the job, with a message that names `flag`.
#pragma once

#include <stdint.h>

// A list of them ends with one that has no names. Messages show only the first name.
typedef struct choice {
    int value;
    const char *names[5];
} choice;

char *trim(char *text);

int64_t read_integer(const char *flag, char *value, int64_t least, int64_t most);

// 0 or more.
double read_rate(const char *flag, char *value);

// From 0 to 1, or a percentage.
double read_share(const char *flag, char *value);

// In bytes: "4096", "512M" and "2GiB" count in powers of 1024, and "2 GB" in those of 1000.
int64_t read_size(const char *flag, char *value);

int read_choice(const char *flag, char *value, const choice *choices);
