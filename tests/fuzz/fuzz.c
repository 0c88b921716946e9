#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void broken(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s\nThe last message: %s\n", file, line, condition,
            instep_error_message());
    abort();
}

bool is_accepted(instep_status status)
{
    if (status == INSTEP_OK) {
        return true;
    }
    REQUIRE(status == INSTEP_ERROR_FILE || status == INSTEP_ERROR_UNSUPPORTED);
    const unsigned char *message = (const unsigned char *)instep_error_message();
    REQUIRE(*message != '\0');
    for (; *message; message++) {
        const bool is_c1 = message[0] == 0xc2 && message[1] >= 0x80 && message[1] < 0xa0;
        REQUIRE(*message >= ' ' && *message != 0x7f && !is_c1);
    }
    return false;
}

bool manifest_from_mutant(const uint8_t *data, size_t size, manifest *result)
{
    // No null follows it, so that the sanitizer sees a read past its end.
    char *text = malloc(size > 0 ? size : 1);
    REQUIRE(text);
    memcpy(text, data, size);
    if (size >= SEAL_BYTES) {
        manifest_seal(text, (int64_t)size);
    }
    const instep_status status = manifest_from_text(text, (int64_t)size, result);
    free(text);
    return is_accepted(status);
}

void put_header_length(uint64_t length, uint8_t *start)
{
    for (int i = 0; i < 8; i++) {
        start[i] = (uint8_t)(length >> 8 * i);
    }
}
