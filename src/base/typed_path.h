// Paths as people type them into variables.
#pragma once

#include "base/status.h"

#include <stddef.h>

// Drops the spaces around it, and expands a tilde that no shell has seen. The result is absolute,
// as the program may change its working folder. `variable` is for the message.
instep_status typed_path_read(const char *variable, const char *typed, char *path, size_t capacity);
