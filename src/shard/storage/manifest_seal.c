// The two ends of a manifest, which no version changes.
#include "shard/storage/manifest.h"

#include "base/arithmetic.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

typedef struct seal {
    char text[SEAL_BYTES + 1];
} seal;

static seal seal_for(const char *text, int64_t bytes)
{
    seal made;
    const uint64_t checksum = XXH3_64bits(text, (size_t)(bytes - SEAL_BYTES));
    FORMAT_TEXT(made.text, SEAL_OPENING "%016" PRIx64 SEAL_CLOSING, checksum);
    return made;
}

void manifest_seal(char *text, int64_t bytes)
{
    memcpy(text + bytes - SEAL_BYTES, seal_for(text, bytes).text, SEAL_BYTES);
}

// Null if it is whole.
static const char *seal_damage(const char *text, int64_t bytes)
{
    if (bytes < SEAL_BYTES ||
        memcmp(text + bytes - SEAL_BYTES, SEAL_OPENING, strlen(SEAL_OPENING)) != 0) {
        return "it does not end with its checksum, so it was cut short or rewritten";
    }
    const bool matches =
        memcmp(text + bytes - SEAL_BYTES, seal_for(text, bytes).text, SEAL_BYTES) == 0;
    return matches ? NULL : "its checksum does not match, so it was damaged or edited";
}

// Without parsing the rest, which a later version may have made larger than our limits.
static bool read_version(const char *text, int64_t bytes, char digits[static 20])
{
    char start[256] = "";
    memcpy(start, text, (size_t)smaller(bytes, sizeof start - 1));
    char next = 0;
    return sscanf(start,
                  " { \"format\" : \"" MANIFEST_FORMAT "\" , \"version\" : %19[0123456789] %c",
                  digits, &next) == 2 &&
           next == ',' && digits[0] != '0';
}

instep_status manifest_check_seal(const char *text, int64_t bytes)
{
    if (bytes == 0) {
        return FAIL(INSTEP_ERROR_FILE, "the manifest is empty");
    }
    char version[20];
    if (!read_version(text, bytes, version)) {
        return FAIL(INSTEP_ERROR_FILE,
                    "the manifest is damaged, or is not instep's: it does not start with "
                    "\"format\": \"" MANIFEST_FORMAT "\" and a \"version\"");
    }
    char known[20];
    FORMAT_TEXT(known, "%d", CHECKPOINT_VERSION);
    const char *damage = seal_damage(text, bytes);
    if (strcmp(version, known) == 0) {
        return damage ? FAIL(INSTEP_ERROR_FILE, "the manifest is damaged: %s", damage) : INSTEP_OK;
    }
    return FAIL(damage ? INSTEP_ERROR_FILE : INSTEP_ERROR_UNSUPPORTED,
                "the checkpoint has format version %s, and instep %s reads up to version %s%s%s",
                version, instep_version(), known,
                damage ? ". Its manifest is also damaged: " : "; use a newer instep",
                damage ? damage : "");
}
