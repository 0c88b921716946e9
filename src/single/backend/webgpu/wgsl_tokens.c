#include "single/backend/webgpu/wgsl_tokens.h"

#include <ctype.h>
#include <string.h>

static const char *after_block_comment(const char *text)
{
    int depth = 0; // They nest.
    do {
        const int change = (strncmp(text, "/*", 2) == 0) - (strncmp(text, "*/", 2) == 0);
        depth += change;
        text += change ? 2 : 1;
    } while (depth > 0 && *text);
    return text;
}

const char *wgsl_after_blanks(const char *text)
{
    for (;;) {
        if (isspace((unsigned char)*text)) {
            text++;
        } else if (strncmp(text, "//", 2) == 0) {
            text += strcspn(text, "\n");
        } else if (strncmp(text, "/*", 2) == 0) {
            text = after_block_comment(text);
        } else {
            return text;
        }
    }
}

wgsl_token wgsl_next(const char **text)
{
    wgsl_token next = {wgsl_after_blanks(*text), 0};
    while (isalnum((unsigned char)next.start[next.length]) || next.start[next.length] == '_') {
        next.length++;
    }
    next.length += next.length == 0 && *next.start;
    *text = next.start + next.length;
    return next;
}

bool wgsl_take(const char **text, const char *spelling)
{
    const char *rest = *text;
    const wgsl_token next = wgsl_next(&rest);
    if (strncmp(next.start, spelling, next.length) != 0 || spelling[next.length] != '\0') {
        return false;
    }
    *text = rest;
    return true;
}
