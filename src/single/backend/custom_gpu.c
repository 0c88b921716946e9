// INSTEP_CUSTOM_GPU="name:cores,...". One setting serves a whole cluster, so an entry may well name
// no device of this host.
#include "base/arithmetic.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/text.h"
#include "single/backend/device_names.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CORES = 1000000 };

// Quotes are left in by files of variables that no shell reads, and no-break spaces by web pages.
static const char padding[] = " \t\"'\xc2\xa0";

typedef struct entry {
    char name[256];
    int32_t cores;
} entry;

// Commas within brackets are the name's, as in "llvmpipe (LLVM 19.1.7, 256 bits)".
static size_t entry_length(const char *text, bool *is_closed)
{
    size_t length = 0;
    int depth = 0;
    for (; text[length] && (depth > 0 || !strchr(",;\r\n", text[length])); length++) {
        depth += (strchr("([", text[length]) != NULL) - (strchr(")]", text[length]) != NULL);
    }
    *is_closed = depth == 0;
    return length;
}

// The number after `colon`; 0 if there is none. `*rest` is what follows it.
static long number_after(const char *colon, char **rest)
{
    return strtol(colon + 1 + strspn(colon + 1, padding), rest, 10);
}

// Null, or what is wrong with the entry, all of which is in `name` so far.
static const char *split_entry(entry *parsed)
{
    char *colon = strrchr(parsed->name, ':');
    if (!colon) {
        return "has no colon";
    }
    char *rest = NULL;
    for (const char *inner = strchr(parsed->name, ':'); inner < colon;
         inner = strchr(inner + 1, ':')) {
        if (number_after(inner, &rest) > 0 && strchr(padding, *rest)) {
            return "is several entries with no comma between them";
        }
    }
    const long cores = number_after(colon, &rest);
    if (cores < 1 || cores > MOST_CORES || rest[strspn(rest, padding)] != '\0') {
        return "does not end in a whole number from 1 to a million";
    }
    while (colon > parsed->name && strchr(padding, colon[-1])) {
        colon--;
    }
    if (colon == parsed->name) {
        return "has no name";
    }
    *colon = '\0';
    parsed->cores = (int32_t)cores;
    return NULL;
}

// Moves `*text` past the next entry. Its cores stay 0 if it is empty.
static instep_status read_entry(const char **text, entry *parsed)
{
    const char *start = *text + strspn(*text, padding);
    bool is_closed = false;
    const size_t length = entry_length(start, &is_closed);
    *text = start + length + (start[length] != '\0');
    *parsed = (entry){0};
    if (length == 0) {
        return INSTEP_OK;
    }
    FORMAT_TEXT(parsed->name, "%.*s", (int)length, start);
    const char *fault = is_closed ? "is too long" : "has a bracket without its pair";
    fault = is_closed && length < sizeof parsed->name ? split_entry(parsed) : fault;
    return fault ? FAIL(INSTEP_ERROR_ARGUMENT,
                        "in INSTEP_CUSTOM_GPU, \"%s\" %s; it accepts \"name:cores,...\", as in "
                        "\"H100:132, Apple M2 Max:38\"",
                        shown(parsed->name).text, fault)
                 : INSTEP_OK;
}

// 0 if it does not fit. Names go from the maker to the variant, so "3080 Ti" says more than
// "GeForce RTX 3080".
static int closeness(const entry *candidate, const instep_device_info *device)
{
    const name_fit fit = candidate->cores > 0 ? device_name_fit(candidate->name, device) : FITS_NOT;
    return (int)(fit * sizeof device->name) +
           (fit == FITS_WORDS ? device_name_reach(candidate->name, device->name) : 0);
}

// The closest; of equals the last.
static instep_status find_entry(const char *text, const instep_device_info *device, entry *best)
{
    while (*text) {
        entry next;
        TRY(read_entry(&text, &next));
        if (closeness(&next, device) >= larger(closeness(best, device), 1)) {
            *best = next;
        }
    }
    return INSTEP_OK;
}

instep_status apply_custom_gpus(device_list *list)
{
    const char *text = environment_text("INSTEP_CUSTOM_GPU");
    for (int i = 0; text && i < list->count; i++) {
        instep_device_info *device = &list->devices[i];
        entry found = {0};
        TRY(find_entry(text, device, &found));
        if (device->compute_units == 0) {
            device->compute_units = found.cores;
        } else if (found.cores > 0 && found.cores != device->compute_units) {
            log_line(LOG_INFO, "INSTEP_CUSTOM_GPU is not used for %s, whose driver gives %d cores",
                     device->name, device->compute_units);
        }
    }
    return INSTEP_OK;
}
