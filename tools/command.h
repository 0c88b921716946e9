// A subcommand of `instep`. Each is one file or folder, and one row in main.c.
#pragma once

#include <stdbool.h>

enum { MAX_OPTIONS = 32, MAX_OPERANDS = 1024, EXIT_USAGE = 2 };

// Given as `--name VALUE` or `--name=VALUE`; or alone, if its placeholder is empty. A placeholder
// that ends in "..." is a list.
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
    const char *operands[MAX_OPERANDS];
    int operand_count;
} arguments;

typedef struct command {
    const char *name;
    const char *operands; // As the usage shows them. Null if it takes none.
    const char *summary;
    const char *description;
    option options[MAX_OPTIONS];          // Besides --json, --help and --version.
    const struct command *const *actions; // Its subcommands, if any, ending with a null.
    int (*run)(const arguments *given);   // Returns the exit status.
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
