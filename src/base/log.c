#include "base/log.h"

#include "base/arithmetic.h"
#include "base/environment.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

static atomic_int threshold = LOG_WARN;

instep_status log_configure(void)
{
    // Other libraries' level names are accepted. Errors are returned, never printed.
    static const char *const names[] = {"off",     "0",    "false", "no", "none", "error", "warn",
                                        "warning", "info", "debug", "1",  "true", "yes",   "on"};
    enum { FIRST_WARN = 6, FIRST_INFO = 8 };
    int choice = FIRST_WARN;
    TRY(environment_choice("INSTEP_LOG", names, COUNT_OF(names), &choice));
    threshold = LOG_OFF + (choice >= FIRST_WARN) + (choice >= FIRST_INFO);
    return INSTEP_OK;
}

void log_line(log_level level, const char *format, ...)
{
    if ((int)level > threshold) {
        return;
    }
    char line[MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    // One write, so that the lines of several ranks do not mix.
    fprintf(stderr, "instep: %s%s\n", level == LOG_WARN ? "warning: " : "", line);
}
