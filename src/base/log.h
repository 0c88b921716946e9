// Lines on stderr, as far as INSTEP_LOG allows: off, warn (the default) or info.
#pragma once

#include "base/status.h"

typedef enum log_level { LOG_OFF, LOG_WARN, LOG_INFO } log_level;

// Reads INSTEP_LOG.
instep_status log_configure(void);

PRINTF_LIKE(2) void log_line(log_level level, const char *format, ...);
