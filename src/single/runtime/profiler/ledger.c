#include "single/runtime/profiler/ledger.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/fingerprint.h"
#include "base/text.h"
#include "single/runtime/profiler/table.h"

#include <math.h>
#include <stdlib.h>

instep_status ledger_create(const instep_profiler_options *options, ledger **created)
{
    ledger *self = NULL;
    TRY(NEW_ARRAY(self, 1));
    self->summary = (instep_profile_summary){.memory_peak = options->memory_peak,
                                             .link_peak = options->link_peak,
                                             .network_peak = options->network_peak};
    self->most_records = larger(options->most_records, 0);
    if (NEW_ARRAY(self->records, self->most_records) != INSTEP_OK) {
        free(self);
        return FAIL(INSTEP_ERROR_MEMORY, "the host has no room for so many records; lower the "
                                         "profiler's `most_records`");
    }
    *created = self;
    return INSTEP_OK;
}

void ledger_destroy(ledger *self)
{
    if (self) {
        free(self->records);
        free(self->table);
        free(self);
    }
}

// ---- Gathering

static uint64_t key_of(instep_work_kind kind, const char *name)
{
    return fingerprint_bytes(fingerprint_add(0, kind), name, strlen(name));
}

// The place that has the key, or else the empty one where it belongs.
static int16_t *look_up(ledger *self, uint64_t key)
{
    for (uint64_t probe = key;; probe++) {
        int16_t *place = &self->entry_by_key[probe % COUNT_OF(self->entry_by_key)];
        if (*place == 0 || self->entries[*place - 1].key == key) {
            return place;
        }
    }
}

static void set_name(instep_profile_entry *entry, const char *name)
{
    const shown_text whole = shown(name);
    int length = (int)strnlen(whole.text, sizeof entry->name - 1);
    while ((whole.text[length] & 0xc0) == 0x80) {
        length--; // Not within a character.
    }
    FORMAT_TEXT(entry->name, "%.*s", length, whole.text);
}

int32_t ledger_find_entry(ledger *self, const work_span *what)
{
    const char *name = what->name;
    int16_t *place = look_up(self, key_of(what->kind, name));
    if (*place == 0 && self->summary.entries >= MOST_NAMES) {
        name = "(others)";
        place = look_up(self, key_of(what->kind, name));
    }
    if (*place == 0) {
        const int32_t index = (int32_t)self->summary.entries++;
        self->entries[index] = (ledger_entry){.shown.kind = what->kind,
                                              .key = key_of(what->kind, name),
                                              .path = what->path,
                                              .first_index = index};
        set_name(&self->entries[index].shown, name);
        *place = (int16_t)(index + 1);
    }
    return *place - 1;
}

int32_t ledger_add_stream(ledger *self, int64_t number)
{
    const int32_t index = (int32_t)smaller(self->summary.streams, MOST_STREAMS);
    self->summary.streams = index + 1;
    self->streams[index].number = index < MOST_STREAMS ? number : OTHER_STREAMS;
    return index;
}

void ledger_add(ledger *self, ledger_record record, bool is_busy_time)
{
    ledger_entry *entry = &self->entries[record.entry];
    instep_profile_entry *total = &entry->shown;
    total->least_seconds =
        total->calls == 0 ? record.seconds : fmin(total->least_seconds, record.seconds);
    total->most_seconds = fmax(total->most_seconds, record.seconds);
    total->calls++;
    total->seconds += record.seconds;
    if (!checked_add(total->bytes, record.bytes, &total->bytes)) {
        total->bytes = INT64_MAX;
    }
    entry->seconds_with_bytes += record.bytes > 0 ? record.seconds : 0;
    self->streams[record.stream].busy_seconds += is_busy_time ? record.seconds : 0;
    if (self->summary.records < self->most_records) {
        self->records[self->summary.records++] = record;
    } else {
        self->summary.records_dropped++;
    }
}

// ---- Closing

double ledger_peak(const ledger *self, span_path path)
{
    const double peaks[PATH_COUNT] = {[THROUGH_MEMORY] = self->summary.memory_peak,
                                      [OVER_LINK] = self->summary.link_peak,
                                      [OVER_NETWORK] = self->summary.network_peak};
    return peaks[path];
}

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

static void close_entry(const ledger *self, ledger_entry *entry, double pace)
{
    instep_profile_entry *total = &entry->shown;
    total->seconds *= pace;
    total->least_seconds *= pace;
    total->most_seconds *= pace;
    total->bandwidth = ratio((double)total->bytes, entry->seconds_with_bytes * pace);
    total->utilisation = ratio(total->bandwidth, ledger_peak(self, entry->path));
}

// Those whose work never ended come last.
static int longest_first(const void *left, const void *right)
{
    const instep_profile_entry *a = &((const ledger_entry *)left)->shown;
    const instep_profile_entry *b = &((const ledger_entry *)right)->shown;
    if (a->seconds != b->seconds) {
        return a->seconds < b->seconds ? 1 : -1;
    }
    return (a->calls < b->calls) - (a->calls > b->calls);
}

instep_status ledger_close(ledger *self, double seconds, double pace)
{
    instep_profile_summary *summary = &self->summary;
    summary->seconds = seconds * pace;
    qsort(self->entries, (size_t)summary->entries, sizeof *self->entries, longest_first);
    while (summary->entries > 0 && self->entries[summary->entries - 1].shown.calls == 0) {
        summary->entries--;
    }
    int32_t new_index[MOST_ENTRIES] = {0};
    for (int32_t i = 0; i < summary->entries; i++) {
        close_entry(self, &self->entries[i], pace);
        new_index[self->entries[i].first_index] = i;
    }
    for (int64_t i = 0; i < summary->records; i++) {
        ledger_record *record = &self->records[i];
        record->entry = new_index[record->entry];
        record->start *= pace;
        record->seconds *= pace;
    }
    for (int64_t i = 0; i < summary->streams; i++) {
        self->streams[i].busy_seconds *= pace;
        self->streams[i].utilisation = ratio(self->streams[i].busy_seconds, summary->seconds);
    }
    return table_make(self, &self->table);
}
