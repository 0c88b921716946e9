#include "quantities.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// A list of them ends with a null name.
typedef struct unit {
    const char *name;
    double factor;
} unit;

typedef struct quantity {
    long double number; // NaN if there is none.
    char unit[16];      // What follows, without its spaces.
} quantity;

static quantity split_quantity(const char *text)
{
    char *end = NULL;
    quantity found = {.number = strtold(text, &end)};
    const bool is_decimal =
        end > text && strspn(text, " \t0123456789.eE+-") >= (size_t)(end - text);
    for (size_t length = 0; *end && length + 1 < sizeof found.unit; end++) {
        if (!isspace((unsigned char)*end)) {
            found.unit[length++] = *end;
        }
    }
    found.number = is_decimal && !*end && isfinite((double)found.number) ? found.number : NAN;
    return found;
}

static double in_units(quantity typed, const unit *units)
{
    while (units->name && strcasecmp(typed.unit, units->name) != 0) {
        units++;
    }
    return units->name ? (double)typed.number * units->factor : NAN;
}

static double within(double value, double least, double most)
{
    return value >= least && value <= most ? value : NAN;
}

long double parse_number(const char *text)
{
    const quantity typed = split_quantity(text);
    return typed.unit[0] ? NAN : typed.number;
}

double parse_bytes(const char *text)
{
    static const unit units[] = {
        {"", 1},       {"B", 1},        {"K", 0x1p10},   {"KiB", 0x1p10}, {"KB", 1e3},
        {"M", 0x1p20}, {"MiB", 0x1p20}, {"MB", 1e6},     {"G", 0x1p30},   {"GiB", 0x1p30},
        {"GB", 1e9},   {"T", 0x1p40},   {"TiB", 0x1p40}, {"TB", 1e12},    {NULL, 0},
    };
    return round(within(in_units(split_quantity(text), units), 1, 0x1p62));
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

double parse_bandwidth(const char *text)
{
    static const unit prefixes[] = {
        {"", 1},        {"K", 1e3},     {"M", 1e6},     {"G", 1e9},     {"T", 1e12},
        {"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}, {NULL, 0},
    };
    quantity typed = split_quantity(text);
    typed.number *= cut_rate(typed.unit);
    return within(in_units(typed, prefixes), 1, DBL_MAX);
}

double parse_seconds(const char *text)
{
    static const unit units[] = {
        {"s", 1},       {"sec", 1},          {"ms", 1e-3},        {"msec", 1e-3}, {"us", 1e-6},
        {"usec", 1e-6}, {u8"\u00b5s", 1e-6}, {u8"\u03bcs", 1e-6}, {"ns", 1e-9},   {NULL, 0},
    };
    const quantity typed = split_quantity(text);
    return typed.number == 0 && !typed.unit[0] ? 0 : within(in_units(typed, units), 0, DBL_MAX);
}

double parse_share(const char *text)
{
    static const unit units[] = {{"", 1}, {"%", 0.01}, {NULL, 0}};
    return within(in_units(split_quantity(text), units), 0, 1);
}
