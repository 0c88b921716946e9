// Wrote the files beside it. Read README.md before you run it.
#include "checkpoint/job.h"
#include "checkpoint/v1/models.h"

#include <stdio.h>
#include <string.h>

static void put_record(const job *run, const char *path)
{
    const char *record = record_of(run);
    put_file(path, record, (int64_t)strlen(record));
}

static void write_model(int index, const char *path)
{
    const char *folder = fresh_path();
    job *run = job_start(test_world, v1_model(index), (layout){.options.bucket_bytes = 1});
    job_train(run, V1_SAVED_STEP);
    put_record(run, text_of("%s.saved.txt", path));
    assert_ok(instep_optimizer_save(run->optimizer, folder,
                                    SAVE_OPTIONS(.blob = V1_BLOB, .blob_bytes = sizeof V1_BLOB)));
    job_train(run, V1_LATER_STEP - V1_SAVED_STEP);
    put_record(run, text_of("%s.later.txt", path));
    job_end(run);
    put_folder(path);
    for (int file = 0; file <= test_ranks; file++) {
        const char *name = file < test_ranks ? shard_name(file) : MANIFEST;
        copy_file(file_at(folder, V1_SAVED_STEP, name), text_of("%s/%s", path, name));
    }
}

int main(int argc, char **argv)
{
    scratch_start(1, argv);
    if (argc != 2 || test_ranks != 3 || exists(text_of("%s/%s", argv[1], v1_name(0)))) {
        fputs("give it three ranks, and a folder that does not hold these files yet\n", stderr);
        return scratch_finish(1);
    }
    for (int index = 0; index < V1_MODELS; index++) {
        write_model(index, text_of("%s/%s", argv[1], v1_name(index)));
    }
    return scratch_finish(0);
}
