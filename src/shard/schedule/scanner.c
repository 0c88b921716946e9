#include "shard/schedule/scanner.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static void skip_spaces(scanner *in)
{
    while (isspace((unsigned char)*in->next)) {
        in->next++;
    }
    in->blamed = in->next;
}

bool scan_mark(scanner *in, char mark)
{
    skip_spaces(in);
    const bool found = *in->next == mark;
    in->next += found && mark != '\0';
    return found;
}

static bool is_joiner(char letter)
{
    return letter == '_' || letter == '-';
}

word scan_word(scanner *in)
{
    skip_spaces(in);
    const bool is_quoted = *in->next == '"' || *in->next == '\'';
    word found = {in->next + is_quoted, 0};
    while (isalnum((unsigned char)found.start[found.length]) ||
           is_joiner(found.start[found.length])) {
        found.length++;
    }
    if (is_quoted && found.start[found.length] != *in->next) {
        return (word){in->next, 0};
    }
    in->next = found.start + found.length + is_quoted;
    return found;
}

bool word_is(word typed, const char *name)
{
    const char *end = typed.start + typed.length;
    for (const char *letter = typed.start; name;) {
        if (letter < end && is_joiner(*letter)) {
            letter++;
        } else if (is_joiner(*name)) {
            name++;
        } else if (letter == end) {
            return *name == '\0';
        } else if (tolower((unsigned char)*letter++) != tolower((unsigned char)*name++)) {
            break;
        }
    }
    return false;
}

bool scan_keyword(scanner *in, const char *keyword)
{
    const bool found = word_is(scan_word(in), keyword);
    in->next = found ? in->next : in->blamed;
    return found;
}

enum { MAX_DIGITS = 64 };

// Appends to `digits`, and returns how many there were.
static int take_digits(const char **at, char digits[MAX_DIGITS])
{
    int count = 0;
    for (; isdigit((unsigned char)**at) || (count > 0 && **at == '_'); ++*at) {
        if (**at != '_') {
            append_text(digits, MAX_DIGITS, "%c", **at);
            count++;
        }
    }
    return count;
}

// The point's place goes into the exponent, since what strtod takes for a point follows the locale.
static instep_status scan_decimal(scanner *in, double *value)
{
    skip_spaces(in);
    const char *at = in->next + (*in->next == '-' || *in->next == '+');
    char digits[MAX_DIGITS] = "";
    const int before_point = take_digits(&at, digits);
    at += *at == '.';
    const int after_point = take_digits(&at, digits);
    if (before_point + after_point == 0 || before_point + after_point >= MAX_DIGITS) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "expected a number%s",
                    digits[0] ? " with fewer digits" : "");
    }
    double exponent = 0;
    if (tolower((unsigned char)*at) == 'e' &&
        isdigit((unsigned char)at[1 + (at[1] == '-' || at[1] == '+')])) {
        char *end = NULL;
        exponent = (double)strtol(at + 1, &end, 10);
        at = end;
    }
    char plain[2 * MAX_DIGITS];
    FORMAT_TEXT(plain, "%s%se%.0f", *in->next == '-' ? "-" : "", digits, exponent - after_point);
    *value = strtod(plain, NULL) + 0.0;
    in->next = at;
    return INSTEP_OK;
}

instep_status scan_number(scanner *in, double *value)
{
    TRY(scan_decimal(in, value));
    const char *start = in->blamed;
    if (scan_mark(in, '/')) {
        double divisor = 0;
        TRY(scan_decimal(in, &divisor));
        *value /= divisor;
    }
    in->blamed = start;
    return INSTEP_OK;
}
