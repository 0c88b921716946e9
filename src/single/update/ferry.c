#include "single/update/ferry.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <stdlib.h>

// One fills, one is updated and one empties; the fourth takes up their differences in pace.
enum { SLOTS = 4 };

// A pass's first upload and last download run alone, so a cargo is a small part of the whole.
enum { LEAST_CARGOES = 32, LEAST_ROOM = 64 << 10, MOST_ROOM = 32 << 20 };

_Static_assert(LEAST_ROOM >= sizeof(double) * BLOCK_ELEMENTS * (ARRAY_COUNT - ARRAY_REMAINDER),
               "a slot takes a block of every array");

// Each is an allocation of its own, as OpenCL's queues may not write to one buffer at once.
typedef struct slot {
    instep_memory memory;
    instep_memory places[ARRAY_COUNT]; // Of its last cargo's parts,
    u32 first_block;                   // and that cargo's blocks.
    u32 end_block;
    void *emptied; // An event.
} slot;

struct ferry {
    instep_device *device;
    instep_device *uploads;
    instep_device *downloads;
    slot slots[SLOTS];
    int64_t trips;
    void *handover; // An event.
};

instep_status ferry_create(holdings *held, const work_list *work, ferry **created)
{
    int64_t hosted_bytes = 0;
    for (int32_t t = 0; t < work->tensor_count; t++) {
        for (int array = ARRAY_REMAINDER; array < ARRAY_COUNT; array++) {
            hosted_bytes += work->tensors[t].hosted[array].bytes;
        }
    }
    if (hosted_bytes == 0) {
        return INSTEP_OK;
    }
    ferry *boat = NULL;
    TRY(NEW_ARRAY(boat, 1));
    *created = boat;
    boat->device = held->device;
    const int64_t room = round_up(divide_up(hosted_bytes, LEAST_CARGOES), LEAST_ROOM);
    for (int i = 0; i < SLOTS; i++) {
        TRY(holdings_allocate(held, FOR_SCRATCH, smaller(room, MOST_ROOM), &boat->slots[i].memory));
    }
    TRY(device_fork(boat->device, &boat->uploads));
    return device_fork(boat->device, &boat->downloads);
}

void ferry_destroy(ferry *boat)
{
    if (!boat) {
        return;
    }
    device_close_fork(boat->uploads);
    device_close_fork(boat->downloads);
    for (int i = 0; i < SLOTS; i++) {
        device_forget(boat->device, boat->slots[i].emptied);
    }
    device_forget(boat->device, boat->handover);
    free(boat);
}

int64_t ferry_room(const ferry *boat)
{
    return boat->slots[0].memory.bytes;
}

static instep_status hand_over(ferry *boat, instep_device *from, instep_device *to)
{
    TRY(device_record(from, &boat->handover));
    return device_follow(to, boat->handover);
}

// Uploads wait for nothing else, so they run on from one bucket, pass or step into the next.
static instep_status await_downloads(const ferry *boat, const slot *taken, const cargo *load)
{
    for (const slot *other = boat->slots; other < boat->slots + SLOTS; other++) {
        const bool has_same_blocks =
            other->first_block < load->end_block && load->first_block < other->end_block;
        TRY(other == taken || has_same_blocks ? device_follow(boat->uploads, other->emptied)
                                              : INSTEP_OK);
    }
    return INSTEP_OK;
}

instep_status ferry_bring(ferry *boat, const cargo *load, instep_memory bases[ARRAY_COUNT])
{
    if (!load->hosted) {
        return INSTEP_OK;
    }
    slot *taken = &boat->slots[boat->trips % SLOTS];
    TRY(await_downloads(boat, taken, load));
    taken->first_block = load->first_block;
    taken->end_block = load->end_block;
    int64_t offset = 0;
    EACH_HOSTED(load) {
        const hosted_part *part = &load->parts[array];
        taken->places[array] = memory_part(taken->memory, offset, part->bytes);
        TRY(device_upload(boat->uploads, part->data, taken->places[array]));
        // The kernel adds the address again, so the tables need not know of staging.
        bases[array] = memory_part(taken->places[array], -load->addresses[array], 0);
        offset += part->bytes;
    }
    return hand_over(boat, boat->uploads, boat->device);
}

instep_status ferry_take_back(ferry *boat, const cargo *load, unsigned written)
{
    if (!load->hosted) {
        return INSTEP_OK;
    }
    slot *taken = &boat->slots[boat->trips++ % SLOTS];
    TRY(hand_over(boat, boat->device, boat->downloads));
    EACH_HOSTED(load) {
        TRY(written & ARRAY_BIT(array)
                ? device_download(boat->downloads, taken->places[array], load->parts[array].data)
                : INSTEP_OK);
    }
    return device_record(boat->downloads, &taken->emptied);
}

instep_status ferry_join(ferry *boat)
{
    return boat ? hand_over(boat, boat->downloads, boat->device) : INSTEP_OK;
}
