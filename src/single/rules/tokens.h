// Cuts a rule's text into words, numbers, marks and quoted messages.
#pragma once

#include "base/status.h"

enum { MAX_RULE_BYTES = 32768, MAX_WORD_BYTES = 63 };

// Spelled out, as <ctype.h> follows the caller's locale.
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

typedef enum token_kind { TOKEN_END, TOKEN_WORD, TOKEN_NUMBER, TOKEN_MARK, TOKEN_QUOTE } token_kind;

typedef struct token {
    token_kind kind;
    int line;
    const char *text; // A message is without its quotes.
    double number;
} token;

// `tokens` ends with a TOKEN_END, and their texts lie in `spellings`. Free both, even if it fails.
instep_status tokenize(const char *text, token **tokens, char **spellings);

// The same for the library's own C, of which it refuses nothing. It leaves out each `#line`.
instep_status tokenize_c(const char *text, token **tokens, char **spellings);

// Whether `ahead` is this word or mark.
bool token_is(const token *ahead, const char *text);

#define FAIL_AT(line, format, ...)                                                                 \
    FAIL(INSTEP_ERROR_ARGUMENT, "line %d: " format, line, __VA_ARGS__)
