#include "single/backend/device_names.h"

#include "base/environment.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

// ---- Identities

// nvidia-smi writes the domain with eight digits, and lspci leaves it out.
static bool is_pci_address(const char *word, const char *address)
{
    if (strncmp(word, "0000", 4) == 0 && strcspn(word, ":") == 8) {
        word += 4;
    }
    return address[0] && (strcasecmp(word, address) == 0 || (strncmp(address, "0000:", 5) == 0 &&
                                                             strcasecmp(word, address + 5) == 0));
}

static bool starts_uuid(const char *word, const char *uuid)
{
    // Without its prefix, a short start of a UUID could be meant as an index.
    enum { PREFIX = 4, SHORTEST_BARE = 8 };
    const bool prefixed =
        strncasecmp(word, "GPU-", PREFIX) == 0 || strncasecmp(word, "MIG-", PREFIX) == 0;
    const char *digits = prefixed ? word + PREFIX : word;
    return uuid[0] && strlen(digits) >= (prefixed ? 1 : SHORTEST_BARE) &&
           strncasecmp(digits, uuid + PREFIX, strlen(digits)) == 0;
}

// Also as PyTorch writes it: "cuda:1".
static bool is_index(const char *word, const instep_device_info *device)
{
    char index[32];
    FORMAT_TEXT(index, "%s:%d", instep_backend_name(device->backend), device->index);
    return strcasecmp(word, index) == 0 || strcmp(word, strchr(index, ':') + 1) == 0;
}

static bool is_identity(const char *typed, const instep_device_info *device)
{
    char word[64] = "";
    return sscanf(typed, "%63s", word) == 1 && is_word(typed, word) &&
           (is_index(word, device) || starts_uuid(word, device->uuid) ||
            is_pci_address(word, device->pci_address));
}

// ---- Names. A word is a run of ASCII letters and digits, whatever the locale.

#define DIGITS "0123456789"
static const char in_words[] = DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

// Moves `*text` to the start of a word, and returns its length: 0 if none is left.
static size_t next_word(const char **text)
{
    *text += strcspn(*text, in_words);
    return strspn(*text, in_words);
}

// Whole words only, as an A10 is no A100. Several may be run together, as in "rtx4090". Returns
// where they end in the name, or null.
static const char *spell_next_words(const char *word, size_t length, const char *name)
{
    while (length > 0) {
        const size_t part = next_word(&name);
        if (part == 0 || part > length || strncasecmp(word, name, part) != 0) {
            return NULL;
        }
        word += part;
        name += part;
        length -= part;
    }
    return name;
}

static const char *find_word(const char *name, const char *word, size_t length)
{
    const char *end = NULL;
    for (size_t part = 0; !end && (part = next_word(&name)) > 0; name += part) {
        end = spell_next_words(word, length, name);
    }
    return end;
}

int device_name_reach(const char *typed, const char *name)
{
    // Short numbers alone are indexes, though they may also stand in a driver's version.
    enum { SHORTEST_MODEL_NUMBER = 3 };
    bool says_something = false;
    const char *furthest = name;
    for (size_t length = 0; (length = next_word(&typed)) > 0; typed += length) {
        const char *end = find_word(name, typed, length);
        if (!end) {
            return 0;
        }
        furthest = end > furthest ? end : furthest;
        says_something |= length >= SHORTEST_MODEL_NUMBER || strspn(typed, DIGITS) < length;
    }
    return says_something ? (int)(furthest - name) : 0;
}

name_fit device_name_fit(const char *typed, const instep_device_info *device)
{
    if (is_identity(typed, device)) {
        return FITS_IDENTITY;
    }
    const bool has_all = device_name_reach(typed, device->name) > 0;
    if (is_word(typed, device->name) || (has_all && device_name_reach(device->name, typed) > 0)) {
        return FITS_NAME;
    }
    return has_all ? FITS_WORDS : FITS_NOT;
}

// ---- Choosing

const char *device_name_or_default(const char *given)
{
    return given && !is_word(given, "") ? given : environment_text("INSTEP_DEVICE");
}

instep_status find_named_device(const device_list *list, const char *name, int *index)
{
    name_fit best = FITS_NOT;
    for (int i = 0; i < list->count; i++) {
        const name_fit fit = device_name_fit(name, &list->devices[i]);
        best = fit > best ? fit : best;
    }
    int count = 0;
    int found = 0;
    char candidates[MESSAGE_CAPACITY * 3 / 4] = "";
    for (int i = 0; i < list->count; i++) {
        const instep_device_info *device = &list->devices[i];
        if (device_name_fit(name, device) == best) {
            found = i;
            count++;
            APPEND_TEXT(candidates, "\n  %d: %s %s %s", i, device->name, device->uuid,
                        device->pci_address);
        }
    }
    if (best != FITS_NOT && count == 1) {
        *index = found;
        return INSTEP_OK;
    }
    return FAIL(best == FITS_NOT ? INSTEP_ERROR_UNAVAILABLE : INSTEP_ERROR_ARGUMENT,
                "the device (INSTEP_DEVICE) is \"%s\", which names %s; it accepts the index, UUID, "
                "PCI address or name of one of these %s devices:%s",
                shown(name).text, best == FITS_NOT ? "no device" : "several",
                instep_backend_name(list->devices[0].backend), candidates);
}
