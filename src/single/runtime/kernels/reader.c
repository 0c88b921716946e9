#include "single/runtime/kernels/reader.h"

#include "base/text.h"

#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

char reader_peek(reader *from)
{
    from->rest += strspn(from->rest, " \t\r\n");
    return *from->rest;
}

bool reader_take(reader *from, char mark)
{
    const bool is_next = reader_peek(from) == mark;
    from->rest += is_next;
    return is_next;
}

instep_status reader_expected(reader *from, const char *what)
{
    if (!reader_peek(from)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: expected %s at the end", from->field, what);
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "%s: expected %s at \"%s\"", from->field, what,
                shown(from->rest).text);
}

instep_status reader_name(reader *from, const char *what, word *name)
{
    const char first = reader_peek(from);
    if (!first || !strchr(LETTERS, first)) {
        return reader_expected(from, what);
    }
    const size_t length = strspn(from->rest, LETTERS "_0123456789");
    if (length >= sizeof name->text) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s: the name %.20s... has more than %zu characters",
                    from->field, from->rest, sizeof name->text - 1);
    }
    FORMAT_TEXT(name->text, "%.*s", (int)length, from->rest);
    from->rest += length;
    return INSTEP_OK;
}
