// Values as a terminal shows them.
#pragma once

#include <stdint.h>

typedef struct phrase {
    char text[32];
} phrase;

// As in "1.50 MiB".
phrase in_bytes(int64_t bytes);

// Text from a file must not be able to steer the terminal. This spells the control characters of
// UTF-8 `text` as JSON does, so it keeps the meaning of JSON too. The result is for free().
char *escape_controls(const char *text);
