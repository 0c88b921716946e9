#include "single/update/cargo.h"

#include "base/arithmetic.h"

// The longest cargo within the first tensor that is left, if `taken` blocks are aboard already.
static cargo look_ahead(const cargo_queue *queue, int64_t taken)
{
    const int32_t number = queue->list->order[queue->left.first];
    const update_tensor *tensor = &queue->list->tensors[number];
    const segment *part = &queue->list->segments[number];
    const int64_t first = queue->left.first_block - part->first_block;
    int64_t blocks = divide_up(part->count, BLOCK_ELEMENTS) - first;
    int64_t block_bytes = 0;
    cargo next = {.first_block = queue->left.first_block};
    for (int array = ARRAY_REMAINDER; array < ARRAY_COUNT; array++) {
        if (!(queue->arrays & ARRAY_BIT(array)) || tensor->hosted[array].bytes == 0) {
            continue;
        }
        const int64_t each = state_block_bytes(&tensor->variant, array);
        const int64_t kept = tensor->arrays[array].bytes / each;
        if (first < kept) {
            blocks = smaller(blocks, kept - first);
        } else {
            next.hosted |= ARRAY_BIT(array);
            block_bytes += each;
        }
    }
    if (next.hosted) {
        blocks = smaller(blocks, queue->room / block_bytes - taken);
    }
    next.end_block = next.first_block + (u32)larger(blocks, 0);
    EACH_HOSTED(&next) {
        const int64_t each = state_block_bytes(&tensor->variant, array);
        const hosted_part *all = &tensor->hosted[array];
        const int64_t before = first * each - tensor->arrays[array].bytes;
        next.parts[array] =
            (hosted_part){all->data + before, smaller(blocks * each, all->bytes - before)};
        next.addresses[array] = part->arrays[array] + first * each;
    }
    return next;
}

static bool continues(const cargo *load, const cargo *next)
{
    bool fits = next->hosted == load->hosted && next->end_block > next->first_block;
    EACH_HOSTED(load) {
        const hosted_part *part = &load->parts[array];
        fits &= next->parts[array].data == part->data + part->bytes &&
                next->addresses[array] == load->addresses[array] + part->bytes;
    }
    return fits;
}

// Returns whether anything is left.
static bool advance_to(cargo_queue *queue, u32 block)
{
    const segment *part = &queue->list->segments[queue->list->order[queue->left.first]];
    queue->left.first += block_start(part, block) >= part->count;
    queue->left.first_block = block;
    return queue->left.first < queue->left.end;
}

bool cargo_next(cargo_queue *queue, cargo *load)
{
    if (queue->left.first == queue->left.end) {
        return false;
    }
    *load = look_ahead(queue, 0);
    while (advance_to(queue, load->end_block)) {
        const cargo next = look_ahead(queue, load->end_block - load->first_block);
        if (!continues(load, &next)) {
            break;
        }
        load->end_block = next.end_block;
        EACH_HOSTED(load) {
            load->parts[array].bytes += next.parts[array].bytes;
        }
    }
    return true;
}
