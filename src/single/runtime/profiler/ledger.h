// What a profile has gathered, in memory of a fixed size. It knows nothing of devices or threads.
#pragma once

#include "single/runtime/profiler/spans.h"

enum { MOST_NAMES = 1024, MOST_STREAMS = 1024 };

// Past the most, each kind has one more entry, and the streams one more place.
enum { MOST_ENTRIES = MOST_NAMES + INSTEP_WORK_RANGE + 1, OTHER_STREAMS = -1 };

typedef struct ledger_entry {
    instep_profile_entry shown;
    uint64_t key;
    span_path path;
    double seconds_with_bytes;
    int32_t first_index; // What the records know it by, until the ledger closes.
} ledger_entry;

typedef struct ledger_record {
    double start; // Since the profile's.
    double seconds;
    int64_t bytes;
    int32_t entry;
    int32_t stream;
} ledger_record;

typedef struct ledger {
    instep_profile_summary summary;
    ledger_entry entries[MOST_ENTRIES];
    int16_t entry_by_key[4 * MOST_NAMES]; // A hash table of indexes, each plus 1.
    instep_profile_stream streams[MOST_STREAMS + 1];
    ledger_record *records;
    int64_t most_records;
    char *table; // Once it has closed.
} ledger;

// The options must be complete.
instep_status ledger_create(const instep_profiler_options *options, ledger **created);
void ledger_destroy(ledger *self);

// These give an index for the records. The first adds an entry only if there is none for `what`.
int32_t ledger_find_entry(ledger *self, const work_span *what);
int32_t ledger_add_stream(ledger *self, int64_t number);

void ledger_add(ledger *self, ledger_record record, bool is_busy_time);

// Multiplies all times by `pace`, works out the rates, sorts the entries, and makes the table.
instep_status ledger_close(ledger *self, double seconds, double pace);

double ledger_peak(const ledger *self, span_path path);
