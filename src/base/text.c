#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

void format_text(char *target, size_t capacity, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(target, capacity, format, arguments);
    va_end(arguments);
}

void append_text(char *target, size_t capacity, const char *format, ...)
{
    const size_t length = strlen(target);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(target + length, capacity - length, format, arguments);
    va_end(arguments);
}

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text)) {
        text++;
    }
    return text;
}

bool is_word(const char *typed, const char *word)
{
    const char *start = skip_spaces(typed);
    const size_t length = strlen(word);
    return strncasecmp(start, word, length) == 0 && *skip_spaces(start + length) == '\0';
}
