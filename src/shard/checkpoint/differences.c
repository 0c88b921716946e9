#include "shard/checkpoint/differences.h"

#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { MOST_NAMED = 8 };

void differences_add(differences *list, const char *name, const char *format, ...)
{
    if (list->count++ >= MOST_NAMED) {
        return;
    }
    char how[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(how, sizeof how, format, arguments);
    va_end(arguments);
    APPEND_TEXT(list->text, "%s\"%s\" %s", list->text[0] ? "; " : "", shown(name).text, how);
}

bool differences_compare_shapes(differences *list, const parameter *owner, int32_t dims,
                                const int64_t *shape)
{
    if (has_shape(owner, dims, shape)) {
        return true;
    }
    differences_add(list, owner->name, "is %s, but was saved as %s",
                    shape_format(owner->dims, owner->shape).text, shape_format(dims, shape).text);
    return false;
}

instep_status differences_raise(const differences *list, const instep_optimizer *optimizer,
                                const char *path, bool allows_changes)
{
    if (list->count == 0) {
        return INSTEP_OK;
    }
    char rest[48] = "";
    if (list->count > MOST_NAMED) {
        FORMAT_TEXT(rest, "; and %" PRId64 " more", list->count - MOST_NAMED);
    }
    if (!allows_changes) {
        return FAIL(INSTEP_ERROR_MISMATCH,
                    "the model differs from %s: %s%s (allows_changes loads what matches)", path,
                    list->text, rest);
    }
    if (optimizer->world->info.rank == 0) {
        log_line(LOG_WARN, "loading what matches of %s: %s%s", path, list->text, rest);
    }
    return INSTEP_OK;
}
