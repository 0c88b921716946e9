#include "checkpoint/scratch.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[PATH_MAX];

void scratch_start(int argc, char **argv)
{
    harness_start_with_pattern(argc, argv);
    if (test_rank == 0) {
        const char *temporary = getenv("TMPDIR");
        char *made = strdup(text_of("%s/instep-test-XXXXXX", temporary ? temporary : "/tmp"));
        assert_true(mkdtemp(made) && realpath(made, root));
        free(made);
    }
    MPI_Bcast(root, sizeof root, MPI_CHAR, 0, MPI_COMM_WORLD);
}

int scratch_finish(int failures)
{
    remove_tree(root);
    end_worlds();
    return harness_finish(failures);
}

const char *fresh_path(void)
{
    static int given;
    return text_of("%s/%04d", root, given++);
}

instep_load_result load(instep_optimizer *optimizer, const char *path,
                        const instep_load_options *options)
{
    instep_load_result result = {.size = sizeof result};
    assert_ok(instep_optimizer_load(optimizer, path, options, &result));
    return result;
}

// ---- Looking

const char *steps_in(const char *folder)
{
    glob_t found = {0};
    glob(text_of("%s/save-[0-9]*-step-*", folder), 0, NULL, &found);
    const char *steps = "";
    for (size_t i = 0; i < found.gl_pathc; i++) {
        steps = text_of("%s%s%s", steps, i > 0 ? " " : "", strrchr(found.gl_pathv[i], '-') + 1);
    }
    globfree(&found);
    return steps;
}

const char *checkpoint_at(const char *folder, int step)
{
    glob_t found = {0};
    assert_int_equal(glob(text_of("%s/save-*-step-%d", folder, step), 0, NULL, &found), 0);
    const char *newest = text_of("%s", found.gl_pathv[found.gl_pathc - 1]);
    globfree(&found);
    return newest;
}

const char *file_at(const char *folder, int step, const char *name)
{
    return text_of("%s/%s", checkpoint_at(folder, step), name);
}

const char *shard_name(int shard)
{
    return text_of("shard-%05d.safetensors", shard);
}

bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

char *contents_of(const char *path, int64_t *bytes)
{
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    char *data = host_array(facts.st_size + 1, 1);
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    assert_int_equal(fread(data, 1, facts.st_size, file), facts.st_size);
    fclose(file);
    if (bytes) {
        *bytes = facts.st_size;
    }
    return data;
}

// ---- Meddling

#define ON_FIRST_RANK(succeeds) (meet(), assert_true(test_rank != 0 || (succeeds)), meet())

static bool write_whole(const char *path, const void *data, int64_t bytes)
{
    FILE *file = fopen(path, "we");
    const bool is_written = file && fwrite(data, 1, bytes, file) == (size_t)bytes;
    return file && fclose(file) == 0 && is_written;
}

void put_file(const char *path, const void *data, int64_t bytes)
{
    ON_FIRST_RANK(write_whole(path, data, bytes));
}

void put_folder(const char *path)
{
    ON_FIRST_RANK(mkdir(path, 0777) == 0);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

void remove_tree(const char *path)
{
    ON_FIRST_RANK(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

void move_path(const char *from, const char *to)
{
    ON_FIRST_RANK(rename(from, to) == 0);
}

static bool rewrite(const char *from, const char *to, int cut, int flipped_bits)
{
    int64_t bytes = 0;
    uint8_t *data = (uint8_t *)contents_of(from, &bytes);
    data[bytes - 1] ^= (uint8_t)flipped_bits;
    const bool is_written = write_whole(to, data, bytes - cut);
    free(data);
    return is_written;
}

void copy_file(const char *from, const char *to)
{
    ON_FIRST_RANK(rewrite(from, to, 0, 0));
}

void cut_last_byte(const char *path)
{
    ON_FIRST_RANK(rewrite(path, path, 1, 0));
}

void flip_last_byte(const char *path)
{
    ON_FIRST_RANK(rewrite(path, path, 0, 1));
}
