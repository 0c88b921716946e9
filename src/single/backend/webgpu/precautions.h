// Against WGSL that wgpu does not refuse, but that ends the process.
#pragma once

#include "base/status.h"

#include <stdint.h>
#include <stdio.h>

// wgpu does not hold a kernel's workgroup memory against the limit, and a driver may crash on it.
// This writes an assertion that does, as an array's length may be any constant expression.
void wgsl_write_memory_check(const char *text, uint32_t most_bytes, FILE *out);

// wgpu's compiler recurses once for each operator in a row, until it has no stack left.
enum { MAX_OPERATORS = 256 };
instep_status wgsl_check_expressions(const char *text);
