// The memory in use, as others than instep count it.
#pragma once

#include "support/harness.h"

// Whether process_data_bytes() follows the allocations. A sanitizer's allocator keeps what is
// freed.
#ifdef __SANITIZE_ADDRESS__
enum { HEAP_IS_PLAIN = false };
#else
enum { HEAP_IS_PLAIN = true };
#endif

// Has malloc return large blocks to the system as soon as they are freed.
void heap_make_prompt(void);

// This process's private writable memory, which is what RLIMIT_DATA limits.
int64_t process_data_bytes(void);

// What all processes hold of test_device, which is CUDA's, by its driver.
int64_t gpu_used_bytes(void);
