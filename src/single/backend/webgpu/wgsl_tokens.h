// Just enough reading of WGSL to find its declarations. Any text can be read.
#pragma once

#include <stdbool.h>

// A word, a number, or any one other character. At the text's end it is empty.
typedef struct wgsl_token {
    const char *start;
    int length;
} wgsl_token;

// Comments are blanks too.
const char *wgsl_after_blanks(const char *text);

// Passes the next token.
wgsl_token wgsl_next(const char **text);

// Passes the next token if it is this one.
bool wgsl_take(const char **text, const char *spelling);
