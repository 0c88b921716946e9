#include "storage.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static path_text scratch;
static int descriptors_before;

static int count_descriptors(void)
{
    int count = 0;
    for (const char *at = names_in("/proc/self/fd"); *at; at++) {
        count += *at == ' ';
    }
    return count;
}

int scratch_enter(void **state)
{
    (void)state;
    const char *parent = getenv("TMPDIR");
    FORMAT_TEXT(scratch.text, "%s/instep storage XXXXXX", parent && *parent ? parent : "/tmp");
    assert_non_null(mkdtemp(scratch.text));
    assert_int_equal(chdir(scratch.text), 0);
    descriptors_before = count_descriptors();
    watch = (call_watch){0};
    return 0;
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int scratch_leave(void **state)
{
    (void)state;
    assert_int_equal(count_descriptors(), descriptors_before);
    assert_int_equal(chdir("/"), 0);
    return nftw(scratch.text, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

void put_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

char *text_of(const char *path)
{
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    char *text = NULL;
    size_t capacity = 0;
    assert_true(getdelim(&text, &capacity, '\0', file) > 0);
    fclose(file);
    return text;
}

const char *names_in(const char *folder)
{
    static char all[1024];
    struct dirent **names = NULL;
    const int count = scandir(folder, &names, NULL, alphasort);
    assert_true(count >= 2);
    all[0] = '\0';
    for (int i = 0; i < count; i++) {
        if (!is_word(names[i]->d_name, ".") && !is_word(names[i]->d_name, "..")) {
            APPEND_TEXT(all, "%s%s", all[0] ? " " : "", names[i]->d_name);
        }
        free(names[i]);
    }
    free(names);
    return all;
}

static FILE *real_stderr;
static char warnings[2048];

void warnings_start(void)
{
    warnings[0] = '\0';
    real_stderr = stderr;
    stderr = fmemopen(warnings, sizeof warnings, "w");
}

const char *warnings_end(void)
{
    fclose(stderr);
    stderr = real_stderr;
    return warnings;
}

int run_in_child(int (*work)(void))
{
    const pid_t child = fork();
    if (child == 0) {
        _exit(work());
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}
