// The kernel's own count of what this host has sent.
#pragma once

#include <stdint.h>

// With all headers and acknowledgements.
int64_t interface_bytes_sent(const char *name);
