// Failing with a message.
#pragma once

#include <instep/status.h>

#include <stdbool.h>

enum { MESSAGE_CAPACITY = 4096 };

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

// Sets this thread's message. instep_error_message() may be among the arguments, to add context.
__attribute__((cold)) PRINTF_LIKE(1) void set_error_message(const char *format, ...);

// return FAIL(INSTEP_ERROR_ARGUMENT, "...", ...);
// A macro, so that the compiler and the analyser see which status comes back.
#define FAIL(status, ...) (set_error_message(__VA_ARGS__), (status))

#define FAIL_NO_MEMORY() FAIL(INSTEP_ERROR_MEMORY, "the host is out of memory in %s", __func__)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const instep_status tried = (call);                                                        \
        if (tried != INSTEP_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

#define REFUSE_NULL(pointer)                                                                       \
    do {                                                                                           \
        if (!(pointer)) {                                                                          \
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s: `%s` is null", __func__, #pointer);            \
        }                                                                                          \
    } while (0)

// A failure put aside, to be reported later, again, or by another rank.
typedef struct failure {
    instep_status status;
    char message[MESSAGE_CAPACITY];
} failure;

// Keeps `status` and this thread's message.
void failure_keep(failure *kept, instep_status status);

// Makes the kept failure, if it is one, this thread's.
instep_status failure_raise(const failure *kept);
