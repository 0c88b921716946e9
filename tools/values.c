#include "values.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct unit {
    const char *name;
    double factor;
} unit;

typedef struct quantity {
    double number; // NaN if there is none.
    char unit[16]; // What follows, without its spaces.
} quantity;

static bool refuse(const arguments *given, int position, const char *accepted)
{
    complain(given->command, "%s is \"%s\"; it accepts %s", given->command->options[position].name,
             given->values[position], accepted);
    return false;
}

// ---- Words

// A sign is no mere punctuation: "-1" is not "1".
static const char *skip_punctuation(const char *text, bool is_start)
{
    return text + strspn(text, is_start ? " \t\r\n" : " \t\r\n-_");
}

bool is_same_word(const char *typed, const char *word)
{
    for (bool is_start = true;; is_start = false, typed++, word++) {
        typed = skip_punctuation(typed, is_start);
        word = skip_punctuation(word, is_start);
        if (!*word || tolower((unsigned char)*typed) != tolower((unsigned char)*word)) {
            return !*word && !*typed;
        }
    }
}

const choice *find_choice(const choice *choices, const char *typed)
{
    for (; choices->name; choices++) {
        if (is_same_word(typed, choices->name) ||
            (choices->other_name && is_same_word(typed, choices->other_name))) {
            return choices;
        }
    }
    return NULL;
}

bool read_choice(const arguments *given, int position, const choice *choices, int *value)
{
    if (!given->values[position]) {
        return true;
    }
    const choice *found = find_choice(choices, given->values[position]);
    if (found) {
        *value = found->value;
        return true;
    }
    char accepted[128] = "";
    for (; choices->name; choices++) {
        const size_t used = strlen(accepted);
        snprintf(accepted + used, sizeof accepted - used, "%s%s", used ? ", " : "", choices->name);
    }
    return refuse(given, position, accepted);
}

// ---- Quantities

static quantity split_quantity(const char *text)
{
    char *end = NULL;
    quantity found = {.number = strtod(text, &end)};
    const bool is_decimal =
        end > text && strspn(text, " \t0123456789.eE+-") >= (size_t)(end - text);
    for (size_t length = 0; *end && length + 1 < sizeof found.unit; end++) {
        if (!isspace((unsigned char)*end)) {
            found.unit[length++] = *end;
        }
    }
    found.number = is_decimal && !*end && isfinite(found.number) ? found.number : NAN;
    return found;
}

// NaN if the unit is none of `units`, which end with a null name.
static double in_units(quantity typed, const unit *units)
{
    while (units->name && strcasecmp(typed.unit, units->name) != 0) {
        units++;
    }
    return units->name ? typed.number * units->factor : NAN;
}

bool read_bytes(const arguments *given, int position, int64_t *value)
{
    static const unit units[] = {
        {"", 1},       {"B", 1},        {"K", 0x1p10},   {"KiB", 0x1p10}, {"KB", 1e3},
        {"M", 0x1p20}, {"MiB", 0x1p20}, {"MB", 1e6},     {"G", 0x1p30},   {"GiB", 0x1p30},
        {"GB", 1e9},   {"T", 0x1p40},   {"TiB", 0x1p40}, {"TB", 1e12},    {NULL, 0},
    };
    if (!given->values[position]) {
        return true;
    }
    const double bytes = in_units(split_quantity(given->values[position]), units);
    if (!(bytes >= 1 && bytes <= 0x1p62)) {
        return refuse(given, position, "a positive size, such as 4096, 512M, 80GiB or 80 GB");
    }
    *value = llround(bytes);
    return true;
}

// Cuts the unit down to its prefix, and gives the bytes in what was cut off; or NaN.
static double cut_rate(char *name)
{
    static const unit rates[] = {{"bit/s", 0.125}, {"bits/s", 0.125}, {"bit", 0.125},
                                 {"B/s", 1},       {"Bps", 1},        {NULL, 0}};
    char *rate = name + strcspn(name, "bB");
    quantity rest = {.number = 1};
    snprintf(rest.unit, sizeof rest.unit, "%s", rate);
    double factor = in_units(rest, rates);
    if (factor == 1 && rate[0] == 'b') {
        // "Gb/s" and "gbps" are bits. "gb/s" may be meant either way.
        factor = isupper((unsigned char)name[0]) || rate[1] != '/' ? 0.125 : NAN;
    }
    *rate = '\0';
    return factor;
}

bool read_bandwidth(const arguments *given, int position, double *value)
{
    static const unit prefixes[] = {
        {"", 1},        {"K", 1e3},     {"M", 1e6},     {"G", 1e9},     {"T", 1e12},
        {"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}, {NULL, 0},
    };
    if (!given->values[position]) {
        return true;
    }
    quantity typed = split_quantity(given->values[position]);
    typed.number *= cut_rate(typed.unit);
    const double bandwidth = in_units(typed, prefixes);
    if (!(bandwidth >= 1 && isfinite(bandwidth))) {
        return refuse(given, position, "a rate with its unit: 50GB/s in bytes, or 400Gb/s in bits");
    }
    *value = bandwidth;
    return true;
}

bool read_seconds(const arguments *given, int position, double *value)
{
    static const unit units[] = {
        {"s", 1},       {"sec", 1},          {"ms", 1e-3},        {"msec", 1e-3}, {"us", 1e-6},
        {"usec", 1e-6}, {u8"\u00b5s", 1e-6}, {u8"\u03bcs", 1e-6}, {"ns", 1e-9},   {NULL, 0},
    };
    if (!given->values[position]) {
        return true;
    }
    const quantity typed = split_quantity(given->values[position]);
    const double seconds = typed.number == 0 && !typed.unit[0] ? 0 : in_units(typed, units);
    if (!(seconds >= 0 && seconds <= 3600)) {
        return refuse(given, position, "a time with its unit, such as 5us or 0.2ms");
    }
    *value = seconds;
    return true;
}

bool read_share(const arguments *given, int position, double *value)
{
    static const unit units[] = {{"", 1}, {"%", 0.01}, {NULL, 0}};
    if (!given->values[position]) {
        return true;
    }
    const double share = in_units(split_quantity(given->values[position]), units);
    if (!(share >= 0 && share <= 1)) {
        return refuse(given, position, "a share from 0 to 1, or from 0% to 100%");
    }
    *value = share;
    return true;
}
