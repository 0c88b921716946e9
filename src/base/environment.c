#include "base/environment.h"

#include "base/arithmetic.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct unit {
    const char *name;
    double factor;
} unit;

static instep_status refuse(const char *name, const char *accepted)
{
    return FAIL(INSTEP_ERROR_ARGUMENT, "%s is \"%s\"; it accepts %s", name, environment_text(name),
                accepted);
}

// Reads a decimal number and one of `units`. Not strtod, whose decimal mark follows the locale.
static bool parse_quantity(const char *text, const unit *units, int count, double *value)
{
    while (isspace((unsigned char)*text)) {
        text++;
    }
    double digits = 0;
    double scale = 1;
    bool seen_digit = false;
    bool seen_point = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !seen_point); text++) {
        if (*text == '.') {
            seen_point = true;
        } else {
            seen_digit = true;
            digits = digits * 10 + (*text - '0');
            scale *= seen_point ? 10 : 1;
        }
    }
    for (int i = 0; seen_digit && i < count; i++) {
        if (is_word(text, units[i].name)) {
            *value = digits / scale * units[i].factor;
            return isfinite(*value);
        }
    }
    return false;
}

const char *environment_text(const char *name)
{
    const char *text = getenv(name);
    return text && !is_word(text, "") ? text : NULL;
}

instep_status environment_flag(const char *name, bool *value)
{
    static const char *const words[] = {"1", "true", "yes", "on", "0", "false", "no", "off"};
    int choice = -1;
    TRY(environment_choice(name, words, COUNT_OF(words), &choice));
    if (choice >= 0) {
        *value = choice < COUNT_OF(words) / 2;
    }
    return INSTEP_OK;
}

// "best-fit" and "best fit" are "best_fit".
static bool is_choice(const char *typed, const char *choice)
{
    bool matches = false;
    for (const char *joiner = "_- "; *joiner && !matches; joiner++) {
        char spelled[64];
        COPY_TEXT(spelled, choice);
        char *joint = strchr(spelled, '_');
        if (joint) {
            *joint = *joiner;
        }
        matches = is_word(typed, spelled);
    }
    return matches;
}

instep_status environment_choice(const char *name, const char *const *choices, int count,
                                 int *value)
{
    const char *text = environment_text(name);
    if (!text) {
        return INSTEP_OK;
    }
    char accepted[256] = "";
    for (int i = 0; i < count; i++) {
        if (is_choice(text, choices[i])) {
            *value = i;
            return INSTEP_OK;
        }
        APPEND_TO_LIST(accepted, choices[i]);
    }
    return refuse(name, accepted);
}

instep_status environment_integer(const char *name, int64_t least, int64_t most, int64_t *value)
{
    static const unit none = {"", 1};
    const char *text = environment_text(name);
    if (!text) {
        return INSTEP_OK;
    }
    double number = 0;
    if (!parse_quantity(text, &none, 1, &number) || number != floor(number) ||
        number < (double)least || number > (double)most) {
        char accepted[96];
        FORMAT_TEXT(accepted, "a whole number from %" PRId64 " to %" PRId64, least, most);
        return refuse(name, accepted);
    }
    *value = (int64_t)number;
    return INSTEP_OK;
}

instep_status environment_bytes(const char *name, int64_t *value)
{
    static const unit units[] = {
        {"", 1},       {"B", 1},        {"K", 0x1p10},   {"KiB", 0x1p10}, {"KB", 1e3},
        {"M", 0x1p20}, {"MiB", 0x1p20}, {"MB", 1e6},     {"G", 0x1p30},   {"GiB", 0x1p30},
        {"GB", 1e9},   {"T", 0x1p40},   {"TiB", 0x1p40}, {"TB", 1e12},
    };
    const char *text = environment_text(name);
    if (!text) {
        return INSTEP_OK;
    }
    double bytes = 0;
    if (!parse_quantity(text, units, COUNT_OF(units), &bytes) || bytes < 1 || bytes > 0x1p62) {
        return refuse(name, "a positive size, such as 4096, 512M, 2GiB or 2 GB");
    }
    *value = llround(bytes);
    return INSTEP_OK;
}

// "80%" or "0.8".
static bool parse_share(const char *text, double *share)
{
    static const unit units[] = {{"", 1}, {"%", 0.01}};
    return parse_quantity(text, units, COUNT_OF(units), share) && *share > 0 && *share <= 1;
}

static bool is_off(const char *text)
{
    return is_word(text, "off") || is_word(text, "none") || is_word(text, "no") ||
           is_word(text, "false");
}

instep_status environment_share(const char *name, double *value)
{
    const char *text = environment_text(name);
    double share = -1;
    if (text && !is_off(text) && !parse_share(text, &share)) {
        return refuse(name, "a share, such as 90% or 0.9, or off");
    }
    *value = text ? share : *value;
    return INSTEP_OK;
}

instep_status environment_part(const char *name, int64_t whole, int64_t *value)
{
    const char *text = environment_text(name);
    double share = 0;
    if (!text || is_off(text)) {
        return INSTEP_OK;
    }
    if (!parse_share(text, &share)) {
        return environment_bytes(name, value) == INSTEP_OK
                   ? INSTEP_OK
                   : refuse(name, "a size, such as 512M, 2GiB or 2 GB; a share of the device, "
                                  "such as 80% or 0.8; or none");
    }
    if (whole <= 0) {
        return refuse(name, "only a size here, as the driver does not give the device's");
    }
    *value = larger(llround(share * (double)whole), 1);
    return INSTEP_OK;
}

instep_status environment_seconds(const char *name, double *value)
{
    static const unit units[] = {
        {"", 1},   {"s", 1},    {"sec", 1},      {"seconds", 1}, {"ms", 1e-3},
        {"m", 60}, {"min", 60}, {"minutes", 60}, {"h", 3600},    {"hours", 3600},
    };
    const char *text = environment_text(name);
    if (!text) {
        return INSTEP_OK;
    }
    double seconds = 0;
    if (!parse_quantity(text, units, COUNT_OF(units), &seconds) || seconds <= 0) {
        return refuse(name, "a positive number of seconds, or a time such as 200ms, 10min or 2h");
    }
    *value = seconds;
    return INSTEP_OK;
}
