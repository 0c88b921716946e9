#include "single/runtime/tuner/scratch.h"

#include "base/arithmetic.h"
#include "base/fingerprint.h"

#include <xxhash.h>

enum { MARGIN_BEFORE = SCRATCH_ALIGNMENT, MARGIN_AFTER = 64 << 10, WINDOW_BYTES = 8 << 20 };

// Eight times a prime, so that a shape that takes the wrong element seldom finds the right value.
enum { PATTERN_BYTES = 8 * 1048573 };
_Static_assert((int)PATTERN_BYTES <= (int)WINDOW_BYTES, "a pattern goes through the window");

// Makes each element in a random word positive, with one of the four exponents below that of 1.
static uint64_t tamed(instep_dtype dtype, uint64_t bits)
{
    switch (dtype) {
    case INSTEP_FP64:
        return (bits & 0x003fffffffffffffU) + 0x3fb0000000000000U;
    case INSTEP_FP32:
        return (bits & 0x01ffffff01ffffffU) + 0x3d8000003d800000U;
    case INSTEP_BF16:
        return (bits & 0x01ff01ff01ff01ffU) + 0x3d803d803d803d80U;
    case INSTEP_FP16:
        return (bits & 0x0fff0fff0fff0fffU) + 0x2c002c002c002c00U;
    default:
        return bits;
    }
}

static instep_status make_pattern(scratch *data, scratch_array *array)
{
    const int64_t bytes = smaller(array->whole.bytes, PATTERN_BYTES);
    TRY(device_allocate(data->stream, bytes, &array->pattern));
    uint64_t *words = data->window.data;
    const uint64_t seed = fingerprint_add(0, (uint64_t)data->count);
    for (int64_t i = 0; i < bytes / (int64_t)sizeof *words; i++) {
        words[i] = tamed(array->wish.dtype, fingerprint_add(seed, (uint64_t)i));
    }
    return device_write(data->stream, words, array->pattern);
}

static instep_status restore(instep_stream *stream, const scratch_array *array)
{
    for (int64_t done = 0; done < array->whole.bytes; done += array->pattern.bytes) {
        const int64_t bytes = smaller(array->whole.bytes - done, array->pattern.bytes);
        TRY(device_copy(stream, memory_part(array->pattern, 0, bytes),
                        memory_part(array->whole, done, bytes)));
    }
    return array->wish.original.handle ? device_copy(stream, array->wish.original, array->memory)
                                       : INSTEP_OK;
}

instep_status scratch_add(scratch *data, scratch_wish wish, instep_memory *memory)
{
    if (data->count == MAX_KERNEL_MEMORIES) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "there are more than %d arrays", MAX_KERNEL_MEMORIES);
    }
    TRY(data->window.data ? INSTEP_OK : device_pin(data->stream, WINDOW_BYTES, &data->window));
    scratch_array *array = &data->arrays[data->count++];
    *array = (scratch_array){.wish = wish};
    const int64_t start = MARGIN_BEFORE + wish.misalignment;
    const int64_t bytes = smaller(wish.bytes, INT64_MAX / 2); // Still far too many.
    TRY(device_allocate(data->stream, round_up(start + bytes + MARGIN_AFTER, SCRATCH_ALIGNMENT),
                        &array->whole));
    *memory = array->memory = memory_part(array->whole, start, wish.bytes);
    TRY(make_pattern(data, array));
    return restore(data->stream, array);
}

void scratch_free(scratch *data)
{
    for (; data->count > 0; data->count--) {
        device_release(data->stream, data->arrays[data->count - 1].whole);
        device_release(data->stream, data->arrays[data->count - 1].pattern);
    }
    device_unpin(data->stream, data->window);
    data->window = (pinned_memory){0};
}

instep_status scratch_restore(const scratch *data)
{
    for (int i = 0; i < data->count; i++) {
        TRY(data->arrays[i].wish.is_written ? restore(data->stream, &data->arrays[i]) : INSTEP_OK);
    }
    return INSTEP_OK;
}

instep_status scratch_hash(const scratch *data, uint64_t *hash)
{
    *hash = 0;
    for (const scratch_array *array = data->arrays; array < data->arrays + data->count; array++) {
        for (int64_t done = 0; array->wish.is_written && done < array->whole.bytes;
             done += WINDOW_BYTES) {
            const int64_t bytes = smaller(array->whole.bytes - done, WINDOW_BYTES);
            TRY(device_read(data->stream, memory_part(array->whole, done, bytes),
                            data->window.data));
            *hash = XXH3_64bits_withSeed(data->window.data, (size_t)bytes, *hash);
        }
    }
    return INSTEP_OK;
}
