#include "support/shell.h"

#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

char output[OUTPUT_CAPACITY];
json_t *report;

void run(int exit_status, const char *line)
{
    FILE *pipe = popen(line, "r"); // NOLINT(cert-env33-c): the shell is part of the test.
    assert_non_null(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    const int status = pclose(pipe);
    if (!WIFEXITED(status) || WEXITSTATUS(status) != exit_status) {
        fail_msg("%s: wait status %#x, not exit status %d:\n%s", line, status, exit_status, output);
    }
}

void assert_printed(const char *text)
{
    if (!strstr(output, text)) {
        fail_msg("\"%s\" is not in:\n%s", text, output);
    }
}

void run_for_json(int exit_status, const char *line)
{
    run(exit_status, line);
    assert_ptr_equal(strchr(output, '\n'), output + strlen(output) - 1);
    json_decref(report);
    report = json_loads(output, 0, NULL);
    assert_non_null(report);
}

json_t *at(const char *path)
{
    json_t *value = report;
    for (; *path; path = strchr(path, '/') + 1) {
        char key[32];
        snprintf(key, sizeof key, "%.*s", (int)strcspn(path, "/"), path);
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    }
    return value;
}

void assert_json(const char *path, const char *expected)
{
    char *text = json_dumps(at(path), JSON_ENCODE_ANY);
    assert_non_null(text);
    for (char *quote = strchr(text, '"'); quote; quote = strchr(quote, '"')) {
        *quote = '\'';
    }
    assert_string_equal(text, expected);
    free(text);
}
