// Folders to save to, and what a test does to them behind the library's back.
#pragma once

#include "checkpoint/text.h"
#include "checkpoint/worlds.h"

#include <instep/checkpoint.h>

#define SAVE_OPTIONS(...) (&(instep_save_options){.size = sizeof(instep_save_options), __VA_ARGS__})
#define LOAD_OPTIONS(...) (&(instep_load_options){.size = sizeof(instep_load_options), __VA_ARGS__})

#define FIRST_SHARD "shard-00000.safetensors"
#define MANIFEST "manifest.json"

// In place of harness_start_with_pattern() and harness_finish(). They make and remove a temporary
// folder.
void scratch_start(int argc, char **argv);
int scratch_finish(int failures);

// A new path within that, where nothing is yet. Every rank must ask, and gets the same.
const char *fresh_path(void);

// The load must succeed. `options` may be null.
instep_load_result load(instep_optimizer *optimizer, const char *path,
                        const instep_load_options *options);

// ---- Looking

// The steps of the folder's checkpoints, oldest first, as in "2 3 4.partial".
const char *steps_in(const char *folder);

// The newest checkpoint of that step, and a file of it.
const char *checkpoint_at(const char *folder, int step);
const char *file_at(const char *folder, int step, const char *name);
const char *shard_name(int shard);

bool exists(const char *path);

// With a zero after its end, for free(). `bytes` may be null.
char *contents_of(const char *path, int64_t *bytes);

// ---- Meddling. These are collective over the job: rank 0 acts while the others wait.

void put_file(const char *path, const void *data, int64_t bytes);
void put_folder(const char *path);
void remove_tree(const char *path);
void move_path(const char *from, const char *to);
void copy_file(const char *from, const char *to);
void cut_last_byte(const char *path);
void flip_last_byte(const char *path);
