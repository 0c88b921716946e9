// Environment variables, read as people type them: any letter case, with spaces around. An empty
// value is unset, and leaves the result as it was. Anything else that does not fit is an error that
// names the variable and what it accepts.
#pragma once

#include "base/status.h"

#include <stdint.h>

// Null if the variable is unset or blank.
const char *environment_text(const char *name);

// 1, true, yes or on; 0, false, no or off.
instep_status environment_flag(const char *name, bool *value);

// The position of the value among `choices`.
instep_status environment_choice(const char *name, const char *const *choices, int count,
                                 int *value);

instep_status environment_integer(const char *name, int64_t least, int64_t most, int64_t *value);

// Positive, with an optional unit: "512", "64k", "512M", "2GiB" (powers of 1024), "2 GB" (of 1000).
instep_status environment_bytes(const char *name, int64_t *value);

// Above 0 and up to 1: "90%" or "0.9". "off" gives -1.
instep_status environment_share(const char *name, double *value);

// A size as above, or a share of `whole` bytes. "none" is as good as unset.
instep_status environment_part(const char *name, int64_t whole, int64_t *value);

// Positive, with an optional unit: "30", "0.5 s", "200ms", "10min", "2h".
instep_status environment_seconds(const char *name, double *value);
