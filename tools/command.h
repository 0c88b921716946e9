// A subcommand of `instep`. Each is one file, and one row in main.c.
#pragma once

#include <stdbool.h>

enum { MAX_OPTIONS = 16, EXIT_USAGE = 2 };

// An option that takes a value, as `--name VALUE` or `--name=VALUE`.
typedef struct option {
    const char *name;
    const char *placeholder;
    const char *help;
} option;

typedef struct arguments {
    const struct command *command;
    bool json;
    bool help;
    bool version;
    const char *values[MAX_OPTIONS]; // Of the command's options; null where one was not given.
} arguments;

typedef struct command {
    const char *name;
    const char *summary;
    const char *description;
    option options[MAX_OPTIONS];        // Besides --json, --help and --version.
    int (*run)(const arguments *given); // Returns the exit status.
} command;

// These two say what is wrong when they return false.

// `words` ends with a null, as argv does.
bool read_arguments(const command *chosen, char *const *words, arguments *given);

// Leaves `*value` as it is if the option was not given.
bool read_integer(const arguments *given, int position, int least, int most, int *value);

void print_help(const command *chosen);

// Prints a line on stderr, and points to the help of `chosen`, or to the main one if that is null.
__attribute__((format(printf, 2, 3))) void complain(const command *chosen, const char *format, ...);

// Prints why the last call to the library failed, and returns the exit status for that.
int library_failed(void);
