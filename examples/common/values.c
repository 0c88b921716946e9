#include "common/values.h"

#include "common/job.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// A list of them ends with a null name.
typedef struct unit {
    const char *name;
    long double factor;
} unit;

static const unit no_units[] = {{"", 1}, {0}};
static const unit share_units[] = {{"", 1}, {"%", 0.01L}, {0}};

// clang-format off
static const unit size_units[] = {
    {"", 1},       {"B", 1},
    {"K", 0x1p10}, {"KiB", 0x1p10}, {"KB", 1e3},
    {"M", 0x1p20}, {"MiB", 0x1p20}, {"MB", 1e6},
    {"G", 0x1p30}, {"GiB", 0x1p30}, {"GB", 1e9},
    {"T", 0x1p40}, {"TiB", 0x1p40}, {"TB", 1e12},
    {0},
};
// clang-format on

char *trim(char *text)
{
    while (isspace((unsigned char)*text)) {
        text++;
    }
    for (char *end = strchr(text, '\0'); end > text && isspace((unsigned char)end[-1]); end--) {
        end[-1] = '\0';
    }
    return text;
}

// NaN unless the text is a number and one of the units. A long double holds every 64-bit integer.
static long double to_number(char *text, const unit *units)
{
    char *end = NULL;
    const long double number = strtold(text, &end);
    for (const unit *each = units; end != text && each->name; each++) {
        if (strcasecmp(trim(end), each->name) == 0) {
            return number * each->factor;
        }
    }
    return NAN;
}

static _Noreturn void refuse(const char *flag, const char *value, const char *accepted)
{
    job_fail(INSTEP_ERROR_ARGUMENT, "--%s is \"%s\"; it accepts %s", flag, value, accepted);
}

int64_t read_integer(const char *flag, char *value, int64_t least, int64_t most)
{
    const long double number = to_number(value, no_units);
    if (!(number >= least && number <= most && number == floorl(number))) {
        char accepted[80];
        snprintf(accepted, sizeof accepted, "a whole number from %" PRId64 " to %" PRId64, least,
                 most);
        refuse(flag, value, accepted);
    }
    return (int64_t)number;
}

double read_rate(const char *flag, char *value)
{
    const double number = (double)to_number(value, no_units);
    if (!isfinite(number) || number < 0) {
        refuse(flag, value, "a number of 0 or more, such as 0.001 or 1e-3");
    }
    return number;
}

double read_share(const char *flag, char *value)
{
    const double number = (double)to_number(value, share_units);
    if (!(number >= 0 && number <= 1)) {
        refuse(flag, value, "a share from 0 to 1, such as 0.5 or 50%");
    }
    return number;
}

int64_t read_size(const char *flag, char *value)
{
    const long double number = to_number(value, size_units);
    if (!(number >= 1 && number <= 0x1p62)) {
        refuse(flag, value, "a positive size, such as 4096, 512K, 2MiB or 2 MB");
    }
    return llroundl(number);
}

int read_choice(const char *flag, char *value, const choice *choices)
{
    const char *word = trim(value);
    char list[64] = "";
    for (const choice *each = choices; each->names[0]; each++) {
        for (int i = 0; i < COUNT_OF(each->names) && each->names[i]; i++) {
            if (strcasecmp(word, each->names[i]) == 0) {
                return each->value;
            }
        }
        const char *joint = each == choices ? "" : each[1].names[0] ? ", " : " or ";
        snprintf(strchr(list, '\0'), sizeof list - strlen(list), "%s%s", joint, each->names[0]);
    }
    refuse(flag, value, list);
}
