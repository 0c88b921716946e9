#include "base/typed_path.h"

#include "base/environment.h"
#include "base/text.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

instep_status typed_path_read(const char *variable, const char *typed, char *path, size_t capacity)
{
    typed += strspn(typed, " \t\r\n");
    size_t length = strlen(typed);
    while (length > 0 && isspace((unsigned char)typed[length - 1])) {
        length--;
    }
    char base[PATH_MAX] = "";
    const char *home = environment_text("HOME");
    if (home && typed[0] == '~' && (length == 1 || typed[1] == '/')) {
        COPY_TEXT(base, home);
        typed++;
        length--;
    } else if (typed[0] != '/' && getcwd(base, sizeof base)) {
        APPEND_TEXT(base, "/");
    }
    if (strlen(base) + length >= capacity) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "%s is too long; it accepts a path of under %zu bytes",
                    variable, capacity);
    }
    format_text(path, capacity, "%s%.*s", base, (int)length, typed);
    return INSTEP_OK;
}
