#include "common/values.h"

#include "common/job.h"
#include "quantities.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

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

static _Noreturn void refuse(const char *flag, const char *value, const char *accepted)
{
    job_fail(INSTEP_ERROR_ARGUMENT, "--%s is \"%s\"; it accepts %s", flag, value, accepted);
}

int64_t read_integer(const char *flag, char *value, int64_t least, int64_t most)
{
    const long double number = parse_number(value);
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
    const double number = (double)parse_number(value);
    if (!isfinite(number) || number < 0) {
        refuse(flag, value, "a number of 0 or more, such as 0.001 or 1e-3");
    }
    return number;
}

double read_share(const char *flag, char *value)
{
    const double number = parse_share(value);
    if (isnan(number)) {
        refuse(flag, value, "a share from 0 to 1, such as 0.5 or 50%");
    }
    return number;
}

int64_t read_size(const char *flag, char *value)
{
    const double number = parse_bytes(value);
    if (isnan(number)) {
        refuse(flag, value, "a positive size, such as 4096, 512K, 2MiB or 2 MB");
    }
    return (int64_t)number;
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
