#include "values.h"

#include "quantities.h"

#include <instep/tensor.h>

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

const choice floating_types[] = {
    {"fp32", "float32", INSTEP_FP32},
    {"bf16", "bfloat16", INSTEP_BF16},
    {"fp16", "float16", INSTEP_FP16},
    {"fp64", "float64", INSTEP_FP64},
    {0},
};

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

// `parse` gives NaN for what it cannot read.
static bool read_quantity(const arguments *given, int position, double (*parse)(const char *),
                          const char *accepted, double *value)
{
    if (!given->values[position]) {
        return true;
    }
    const double found = parse(given->values[position]);
    if (isnan(found)) {
        return refuse(given, position, accepted);
    }
    *value = found;
    return true;
}

bool read_bytes(const arguments *given, int position, int64_t *value)
{
    double bytes = 0;
    const bool is_read =
        read_quantity(given, position, parse_bytes,
                      "a positive size, such as 4096, 512M, 80GiB or 80 GB", &bytes);
    *value = bytes > 0 ? (int64_t)bytes : *value;
    return is_read;
}

bool read_bandwidth(const arguments *given, int position, double *value)
{
    return read_quantity(given, position, parse_bandwidth,
                         "a rate with its unit: 50GB/s in bytes, or 400Gb/s in bits", value);
}

static double parse_up_to_an_hour(const char *text)
{
    const double seconds = parse_seconds(text);
    return seconds <= 3600 ? seconds : NAN;
}

bool read_seconds(const arguments *given, int position, double *value)
{
    return read_quantity(given, position, parse_up_to_an_hour,
                         "a time with its unit, such as 5us or 0.2ms", value);
}

bool read_share(const arguments *given, int position, double *value)
{
    return read_quantity(given, position, parse_share, "a share from 0 to 1, or from 0% to 100%",
                         value);
}
