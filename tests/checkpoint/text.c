#include "checkpoint/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct kept_text {
    struct kept_text *earlier;
    char text[];
} kept_text;

static char *room_for(size_t length)
{
    static kept_text *volatile latest; // Only LeakSanitizer reads the list.
    kept_text *kept = host_array(1, (int64_t)(sizeof *kept + length + 1));
    kept->earlier = latest;
    latest = kept;
    return kept->text;
}

const char *text_of(const char *format, ...)
{
    char *made = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&made, format, arguments);
    va_end(arguments);
    if (length < 0) {
        abort();
    }
    const char *text = memcpy(room_for(length), made, length);
    free(made);
    return text;
}

static const char *pick_lines(const char *text, const char *part, bool having)
{
    char *picked = room_for(strlen(text));
    for (char *end = picked; *text;) {
        size_t length = strcspn(text, "\n");
        length += text[length] == '\n';
        if ((memmem(text, length, part, strlen(part)) != NULL) == having) {
            end = mempcpy(end, text, length);
        }
        text += length;
    }
    return picked;
}

const char *lines_with(const char *text, const char *part)
{
    return pick_lines(text, part, true);
}

const char *lines_without(const char *text, const char *part)
{
    return pick_lines(text, part, false);
}

void check_same_lines(const char *got, const char *expected, const char *file, int line)
{
    if (*got && strcmp(got, expected) == 0) {
        return;
    }
    size_t start = 0;
    for (size_t at = 0; got[at] && got[at] == expected[at]; at++) {
        start = got[at] == '\n' ? at + 1 : start;
    }
    fprintf(stderr, "%s:%d: rank %d has\n    %.*s\nin place of\n    %.*s\n", file, line, test_rank,
            (int)strcspn(got + start, "\n"), got + start, (int)strcspn(expected + start, "\n"),
            expected + start);
    fail();
}

// ---- The log

static int real_stderr;

void log_divert(void)
{
    real_stderr = dup(STDERR_FILENO);
    const int diverted = memfd_create("log", MFD_CLOEXEC);
    assert_int_equal(dup2(diverted, STDERR_FILENO), STDERR_FILENO);
    close(diverted);
}

const char *log_restore(instep_status status, const char *call, const char *file, int line)
{
    const off_t bytes = lseek(STDERR_FILENO, 0, SEEK_END);
    char *log = room_for(bytes);
    const ssize_t got = pread(STDERR_FILENO, log, bytes, 0);
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    assert_int_equal(got, bytes);
    harness_expect(status, INSTEP_OK, NULL, call, file, line);
    return log;
}

void assert_warned(const char *log, const char *words)
{
    if (test_rank == 0 && !strstr(lines_with(log, "instep: warning: "), words)) {
        fail_msg("no warning has \"%s\" in: %s", words, log);
    }
}
