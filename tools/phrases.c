#include "phrases.h"

#include "report.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

phrase in_bytes(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double scaled = (double)bytes;
    int unit = 0;
    for (; scaled >= 1024; unit++) {
        scaled /= 1024;
    }
    phrase shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", unit > 0 ? 2 : 0, scaled, units[unit]);
    return shown;
}

char *escape_controls(const char *text)
{
    const size_t room = strlen("\\u001b");
    char *escaped = allocate_or_exit(strlen(text) * room + 1);
    char *end = escaped;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        const bool is_upper_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        at += is_upper_control;
        if (is_upper_control || *at < ' ' || *at == 0x7f) {
            end += snprintf(end, room + 1, "\\u%04x", *at);
        } else {
            *end++ = (char)*at;
        }
    }
    *end = '\0';
    return escaped;
}
