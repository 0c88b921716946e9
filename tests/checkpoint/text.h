// Texts that last as long as the program.
#pragma once

#include "support/checks.h"

__attribute__((format(printf, 1, 2), returns_nonnull)) const char *text_of(const char *format, ...);

const char *lines_with(const char *text, const char *part);
const char *lines_without(const char *text, const char *part);

// Neither is empty, and they are the same. A failure shows the first line that differs.
#define assert_same_lines(got, expected) check_same_lines(got, expected, __FILE__, __LINE__)

void check_same_lines(const char *got, const char *expected, const char *file, int line);

// Makes the call, which must succeed, and gives what this rank logged meanwhile.
#define LOG_OF(call) (log_divert(), log_restore(call, #call, __FILE__, __LINE__))

void log_divert(void);
const char *log_restore(instep_status status, const char *call, const char *file, int line);

// Rank 0 logged a warning with these words. The other ranks need not repeat it.
void assert_warned(const char *log, const char *words);
