// Runs a command line in a shell, as a user would, and looks at what it printed.
#pragma once

#include <jansson.h>

enum { OUTPUT_CAPACITY = 1 << 16 };

extern char output[OUTPUT_CAPACITY];
extern json_t *report;

// Its stdout is left in `output`.
void run(int exit_status, const char *line);

void assert_printed(const char *text);

// Nothing but the complaint is read, so it has to be on stderr.
#define assert_refused(exit_status, line, text)                                                    \
    (run(exit_status, line " 2>&1 >/dev/null"), assert_printed(text))

// All of stdout must be one line of JSON, which is left in `report`.
void run_for_json(int exit_status, const char *line);

// In `report`. `path` is keys and positions, each followed by a slash.
json_t *at(const char *path);

// In `expected`, ' stands for ".
void assert_json(const char *path, const char *expected);
