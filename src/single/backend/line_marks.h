// NVIDIA's OpenCL compiler ignores `#line`, and counts through the whole text that it was given.
#pragma once

#include "base/status.h"

// Rewrites each "<kernel>:337:" that starts a line of `log` as the `#line` marks of `text` would
// have it, such as "body:3:". The caller frees the result.
instep_status line_marks_apply(const char *text, const char *log, char **result);
