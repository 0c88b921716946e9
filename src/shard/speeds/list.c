#include "shard/speeds/list.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "shard/schedule/scanner.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

static bool scan_item(scanner *in, double *speed, double *repeats)
{
    *repeats = 1;
    return scan_number(in, speed) == INSTEP_OK && isfinite(*speed) && *speed > 0 &&
           (!scan_mark(in, '*') || scan_number(in, repeats) == INSTEP_OK) && *repeats >= 1 &&
           *repeats <= INT32_MAX && *repeats == floor(*repeats);
}

// Spaces alone do too, but "1.5.2" is no list.
static bool scan_separator(scanner *in)
{
    return scan_mark(in, ',') || scan_mark(in, ':') || scan_mark(in, ';') ||
           isspace((unsigned char)in->next[-1]);
}

// Counts on past `ranks`.
static bool scan_list(scanner *in, int ranks, double *speeds, int64_t *count)
{
    const char end = scan_mark(in, '[') ? ']' : '\0';
    for (bool goes_on = true; goes_on;) {
        double speed = 0;
        double repeats = 0;
        if (!scan_item(in, &speed, &repeats)) {
            return false;
        }
        const int64_t first = *count;
        *count += (int64_t)repeats;
        for (int64_t rank = first; rank < smaller(*count, ranks); rank++) {
            speeds[rank] = speed;
        }
        goes_on = scan_separator(in);
        if (scan_mark(in, end)) {
            return scan_mark(in, '\0');
        }
    }
    return false;
}

instep_status speed_list_read(const char *name, const char *text, int ranks, double *speeds,
                              bool *is_lone)
{
    int64_t count = 0;
    if (!scan_list(&(scanner){text, text}, ranks, speeds, &count)) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "%s is \"%s\"; it accepts a positive number for each rank, as in 2,1,1 or "
                    "2,1*2",
                    name, shown(text).text);
    }
    *is_lone = count == 1;
    if (!*is_lone && ranks > 1 && count != ranks) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s lists %" PRId64 " speeds, but there are %d ranks",
                    name, count, ranks);
    }
    for (int rank = 1; *is_lone && rank < ranks; rank++) {
        speeds[rank] = speeds[0];
    }
    return INSTEP_OK;
}
