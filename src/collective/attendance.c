#include "collective/attendance.h"

#include "base/array.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { MISSING = 0, HOSTS_NAMED = 4, RANGES_NAMED = 4, CALLS_NAMED = 3 };

instep_status attendance_open(attendance *self, int ranks)
{
    *self = (attendance){.ranks = ranks};
    TRY(NEW_ARRAY(self->hosts, ranks));
    return NEW_ARRAY(self->answers, ranks);
}

void attendance_close(attendance *self)
{
    free(self->hosts);
    free(self->answers);
}

void attendance_note(attendance *self, int rank, const char *call)
{
    if (self->answers[rank] != MISSING) {
        return;
    }
    int kind = 1;
    while (kind < MOST_CALLS && self->counts[kind] > 0 && strcmp(self->calls[kind], call) != 0) {
        kind++;
    }
    COPY_TEXT(self->calls[kind], kind < MOST_CALLS ? call : "other calls");
    self->answers[rank] = (uint8_t)kind;
    self->counts[kind]++;
    self->present++;
}

int attendance_turn(int rank, int ranks)
{
    int turn = 0;
    for (int reach = 1; reach < ranks; reach *= 2) {
        turn += rank % (2 * reach) != 0;
    }
    return turn;
}

// ---- Words

static bool is_among(const attendance *self, int rank, int answer, const char *host)
{
    return rank < self->ranks && self->answers[rank] == answer &&
           strcmp(self->hosts[rank], host) == 0;
}

// As in "ranks 8-11, 14 on b", for the ranks that are like `first`. Returns how many there are.
static int name_on_host(const attendance *self, int first, char *text, size_t capacity)
{
    const int answer = self->answers[first];
    const char *host = self->hosts[first];
    char list[96] = "";
    int count = 0;
    int ranges = 0;
    for (int rank = first; rank < self->ranks; rank++) {
        if (!is_among(self, rank, answer, host)) {
            continue;
        }
        const int start = rank;
        while (is_among(self, rank + 1, answer, host)) {
            rank++;
        }
        count += rank + 1 - start;
        if (++ranges <= RANGES_NAMED) {
            APPEND_TEXT(list, "%s%d", ranges > 1 ? ", " : "", start);
        }
        if (ranges <= RANGES_NAMED && rank > start) {
            APPEND_TEXT(list, "-%d", rank);
        }
    }
    append_text(text, capacity, "rank%s %s%s on %s", count > 1 ? "s" : "", list,
                ranges > RANGES_NAMED ? ", ..." : "", host);
    return count;
}

static void name_ranks(const attendance *self, int answer, int count, char *text, size_t capacity)
{
    const char *named[HOSTS_NAMED];
    int hosts = 0;
    for (int rank = 0; rank < self->ranks && hosts < HOSTS_NAMED; rank++) {
        bool is_new = self->answers[rank] == answer;
        for (int i = 0; is_new && i < hosts; i++) {
            is_new = strcmp(named[i], self->hosts[rank]) != 0;
        }
        if (is_new) {
            append_text(text, capacity, "%s", hosts > 0 ? ", " : "");
            count -= name_on_host(self, rank, text, capacity);
            named[hosts++] = self->hosts[rank];
        }
    }
    if (count > 0) {
        append_text(text, capacity, ", and %d more", count);
    }
}

// The smallest groups come first, as they are the likeliest to have strayed.
static void name_calls(const attendance *self, char *text, size_t capacity)
{
    bool is_named[1 + MOST_CALLS] = {0};
    for (int place = 0; place < CALLS_NAMED; place++) {
        int next = MISSING;
        for (int kind = 1; kind <= MOST_CALLS; kind++) {
            if (self->counts[kind] > 0 && !is_named[kind] &&
                (next == MISSING || self->counts[kind] < self->counts[next])) {
                next = kind;
            }
        }
        if (next == MISSING) {
            return;
        }
        is_named[next] = true;
        append_text(text, capacity, "%s", place > 0 ? "; " : "");
        name_ranks(self, next, self->counts[next], text, capacity);
        append_text(text, capacity, " %s in %s", self->counts[next] > 1 ? "are" : "is",
                    self->calls[next]);
    }
}

void attendance_describe(const attendance *self, char *text, size_t capacity)
{
    if (self->present < self->ranks) {
        format_text(text, capacity, "missing: ");
        name_ranks(self, MISSING, self->ranks - self->present, text, capacity);
    } else if (self->counts[1] < self->ranks) {
        format_text(text, capacity, "no rank is missing, but ");
        name_calls(self, text, capacity);
    } else {
        format_text(text, capacity,
                    "no rank is missing, and all are in that call: one came late, or a device or "
                    "the network is stuck");
    }
}
