// Plain is this, in any order and with any spaces, if its names are ASCII and have no escapes:
//
//   {"__metadata__":{...},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},...}
#include "plan/plain_header.h"

#include <jansson.h>
#include <string.h>

enum { LONGEST_NUMBER = 18, LONGEST_METADATA = 1 << 20 };

// These move past what they read, and past the spaces after it. After false, the place is of no
// use.

static bool take(const char **text, const char *expected)
{
    const char *at = *text;
    for (; *expected; expected++, at++) {
        if (*at != *expected) {
            return false;
        }
    }
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') {
        at++;
    }
    *text = at;
    return true;
}

static bool take_string(const char **text, const char **start, size_t *length)
{
    if (**text != '"') {
        return false;
    }
    const char *end = *start = *text + 1;
    while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\') {
        end++;
    }
    *length = (size_t)(end - *start);
    *text = end;
    return take(text, "\"");
}

static bool take_size(const char **text, int64_t *size)
{
    const char *start = *text;
    const char *end = start;
    for (*size = 0; *end >= '0' && *end <= '9' && end - start < LONGEST_NUMBER; end++) {
        *size = 10 * *size + (*end - '0');
    }
    *text = end;
    return end > start && (*start != '0' || end == start + 1) && take(text, "");
}

static bool take_sizes(const char **text, int64_t *sizes, int most, int64_t *count)
{
    if (!take(text, "[")) {
        return false;
    }
    for (*count = 0; !take(text, "]"); ++*count) {
        if (*count == most || (*count > 0 && !take(text, ",")) ||
            !take_size(text, &sizes[*count])) {
            return false;
        }
    }
    return true;
}

static bool take_type(const char **text, stored_tensor *stored)
{
    const char *type = NULL;
    size_t length = 0;
    if (!take_string(text, &type, &length) || length == 0 || length >= sizeof stored->type) {
        return false;
    }
    memcpy(stored->type, type, length);
    return true;
}

// One that the tensor does not have yet.
static bool take_field(const char **text, stored_tensor *stored)
{
    int64_t count = 0;
    if (!stored->type[0] && take(text, "\"dtype\"")) {
        return take(text, ":") && take_type(text, stored);
    }
    if (stored->dims < 0 && take(text, "\"shape\"")) {
        return take(text, ":") && take_sizes(text, stored->shape, INSTEP_MAX_DIMS, &stored->dims);
    }
    return stored->offsets[0] < 0 && take(text, "\"data_offsets\"") && take(text, ":") &&
           take_sizes(text, stored->offsets, 2, &count) && count == 2;
}

static bool take_tensor(const char **text, stored_tensor *stored)
{
    *stored = (stored_tensor){.dims = -1, .offsets = {-1, -1}};
    bool is_plain = take_string(text, &stored->name, &stored->name_length) && take(text, ":") &&
                    take(text, "{") && take_field(text, stored);
    while (is_plain && take(text, ",")) {
        is_plain = take_field(text, stored);
    }
    return is_plain && take(text, "}");
}

static bool take_metadata(const char **text)
{
    json_error_t error;
    json_t *value = json_loadb(*text, strnlen(*text, LONGEST_METADATA),
                               JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    const bool is_read = value != NULL;
    json_decref(value);
    *text += is_read ? error.position : 0;
    return is_read && take(text, "");
}

// From the brace or comma before it. The metadata is read as a tensor without a name.
static bool take_member(const char **text, stored_tensor *stored)
{
    if (!take(text, **text == '{' ? "{" : ",")) {
        return false;
    }
    stored->name = NULL;
    return take(text, "\"__metadata__\"") ? take(text, ":") && take_metadata(text)
                                          : take_tensor(text, stored);
}

bool header_is_plain(const char *text, size_t bytes)
{
    const char *end = text + bytes;
    stored_tensor stored;
    bool is_plain = *text == '{' && take_member(&text, &stored);
    while (is_plain && *text == ',') {
        is_plain = take_member(&text, &stored);
    }
    return is_plain && take(&text, "}") && text == end;
}

bool plain_header_next(const char **text, stored_tensor *stored)
{
    while (take_member(text, stored)) {
        if (stored->name) {
            return true;
        }
    }
    return false;
}
