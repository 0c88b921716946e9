// By system call: hwloc would need the machine's topology, and libnuma is one more library.
#include "base/numa.h"

#ifdef __linux__

#include <linux/mempolicy.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_NODES = 1024, WORD_BITS = 8 * sizeof(long) };

bool numa_prefer(int node)
{
    int policy = MPOL_DEFAULT;
    if (node < 0 || node >= MOST_NODES ||
        syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0 || policy != MPOL_DEFAULT) {
        return false;
    }
    unsigned long nodes[MOST_NODES / WORD_BITS] = {0};
    nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
    // The kernel reads one bit fewer than it is told.
    return syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes, MOST_NODES + 1UL) == 0;
}

void numa_prefer_none(void)
{
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL);
}

int numa_percent_elsewhere(const void *data, int64_t bytes, int node)
{
    const unsigned long where_is_page = MPOL_F_NODE | MPOL_F_ADDR;
    int elsewhere = 0;
    for (int percent = 0; node >= 0 && percent < 100; percent++) {
        const char *sample = (const char *)data + bytes / 100 * percent;
        int found = node;
        syscall(SYS_get_mempolicy, &found, NULL, 0UL, sample, where_is_page);
        elsewhere += found != node;
    }
    return elsewhere;
}

#else

bool numa_prefer(int node)
{
    (void)node;
    return false;
}

void numa_prefer_none(void)
{
}

int numa_percent_elsewhere(const void *data, int64_t bytes, int node)
{
    (void)data, (void)bytes, (void)node;
    return 0;
}

#endif
