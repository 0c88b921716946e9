#include "sample.h"

#include <stdatomic.h>
#include <unistd.h>

call_watch watch; // Unused here, but for scratch.c.

static _Atomic int64_t read_so_far;

// NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker's names.
ssize_t __real_pread(int file, void *data, size_t bytes, off_t offset);
ssize_t __wrap_pread(int file, void *data, size_t bytes, off_t offset);

ssize_t __wrap_pread(int file, void *data, size_t bytes, off_t offset)
{
    read_so_far += (int64_t)bytes;
    return __real_pread(file, data, bytes, offset);
}
// NOLINTEND(clang-diagnostic-reserved-identifier)

int64_t bytes_read(void)
{
    return atomic_exchange(&read_so_far, 0);
}

int main(void)
{
    return test_headers() + test_shards() > 0;
}
