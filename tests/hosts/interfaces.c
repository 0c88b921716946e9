#include "hosts/interfaces.h"

#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Unlike /sys, this file follows the process's network namespace.
int64_t interface_bytes_sent(const char *name)
{
    FILE *file = fopen("/proc/self/net/dev", "re");
    assert_non_null(file);
    int64_t sent = -1;
    char line[512];
    while (fgets(line, sizeof line, file)) {
        char found[32];
        char bytes[32];
        // Eight counts of what was received come first.
        if (sscanf(line, " %31[^:]: %*s %*s %*s %*s %*s %*s %*s %*s %31s", found, bytes) == 2 &&
            strcmp(found, name) == 0) {
            sent = strtoll(bytes, NULL, 10);
        }
    }
    fclose(file);
    assert_true(sent >= 0);
    return sent;
}
