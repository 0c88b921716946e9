// Stands between the program and the C library's calls on files. It watches one folder, on all of
// this rank's threads, and leaves everything else alone.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    DISK_CREATE = 1, // A file or a folder.
    DISK_WRITE = 2,
    DISK_SYNC = 4,
    DISK_RENAME = 8,
    DISK_REMOVE = 16,
    DISK_READ = 32,
    DISK_CHANGE = DISK_CREATE | DISK_WRITE | DISK_SYNC | DISK_RENAME | DISK_REMOVE,
};

typedef enum disk_effect {
    DISK_FAILS,
    DISK_KILLS,    // With SIGKILL. A write gets half of its bytes through first.
    DISK_HOLDS_UP, // Until disk_release().
    DISK_DAWDLES,  // For some tens of milliseconds.
    DISK_DRIBBLES, // Reads and writes move few bytes, or are interrupted.
} disk_effect;

// All zeros is none.
typedef struct disk_fault {
    unsigned calls;
    const char *path_part; // May be null.
    int spared;            // How many such calls succeed first.
    bool lasts;            // It strikes every later one too.
    disk_effect effect;
    int error;
} disk_fault;

typedef struct disk_event {
    unsigned call;
    char path[128]; // Within the folder.
    bool was_struck;
    int64_t began; // In nanoseconds, by a clock that the ranks of a host share.
    int64_t ended;
} disk_event;

enum { DISK_MOST_EVENTS = 256 };

typedef struct disk_report {
    int matches; // Of the fault, with those that it spared.
    int strikes;
    int64_t bytes_read;
    int event_count;
    disk_event events[DISK_MOST_EVENTS]; // The first changes.
} disk_report;

void disk_watch(const char *folder, disk_fault wanted);

// The report lasts until the next watch.
const disk_report *disk_stop(void);

// The first such call whose path ends so, or null.
const disk_event *disk_find(const disk_report *seen, unsigned call, const char *path_end);

void disk_await_strike(void);
void disk_release(void);
