// What the tests of a checkpoint's storage share.
#pragma once

#include "support/harness.h"

#undef COUNT_OF
#include "base/arithmetic.h"
#include "base/text.h"
#include "shard/storage/folder.h"
#include "shard/storage/manifest.h"

// Each returns the number of failures.
int test_files(void);
int test_folder(void);
int test_lock(void);
int test_manifest(void);
int test_manifest_in_locale(void);

// ---- scratch.c

// Such a test works in an empty folder of its own.
#define scratch_test(name) cmocka_unit_test_setup_teardown(name, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

void put_file(const char *path, const char *text);
char *text_of(const char *path); // For free().

// The names in it, sorted and separated by spaces. It lasts until the next call.
const char *names_in(const char *folder);

// What was printed on stderr since the start.
void warnings_start(void);
const char *warnings_end(void);

// The exit status of a child process that runs `work`.
int run_in_child(int (*work)(void));

// ---- calls.c: the library's system calls pass through here, for faults that need a bad machine

typedef struct call_watch {
    char trace[1024]; // The calls that change or sync a folder.
    int dies_at;      // The process ends before that one of them, counted from 1.
    int sync_error;   // An errno for every fsync,
    int lock_error;   // and for every F_SETLK.
    bool stutters;    // Reads and writes are in turn interrupted, and cut to 3 bytes.
} call_watch;

extern call_watch watch;

enum { DIED = 9 }; // The exit status at `dies_at`.
