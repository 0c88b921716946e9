#include "base/status.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MESSAGE_CAPACITY];

const char *instep_version(void)
{
    return STRING(INSTEP_VERSION_MAJOR) "." STRING(INSTEP_VERSION_MINOR) "." STRING(
        INSTEP_VERSION_PATCH);
}

const char *instep_error_message(void)
{
    return message;
}

void set_error_message(const char *format, ...)
{
    // The arguments may include the old message.
    char next[MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(next, sizeof next, format, arguments);
    va_end(arguments);
    memcpy(message, next, strlen(next) + 1);
}

void failure_keep(failure *kept, instep_status status)
{
    kept->status = status;
    COPY_TEXT(kept->message, status == INSTEP_OK ? "" : message);
}

instep_status failure_raise(const failure *kept)
{
    return kept->status == INSTEP_OK ? INSTEP_OK : FAIL(kept->status, "%s", kept->message);
}
