// What a compiler said, which may be longer than an error message holds. Each thread has its own.
#pragma once

#include "base/status.h"

// Keeps `log`, and starts it in the message: "<complaint>:\n<log>". Gives INSTEP_ERROR_DEVICE.
instep_status compile_log_fail(const char *complaint, const char *log);

// "" if there is none.
const char *compile_log(void);
void compile_log_clear(void);
