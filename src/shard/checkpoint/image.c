#include "shard/checkpoint/image.h"

#include "base/arithmetic.h"
#include "shard/checkpoint/keeper.h"

instep_status shard_image_make(const instep_optimizer *optimizer, uint64_t identity,
                               const void *blob, int64_t blob_bytes, shard_image *made)
{
    *made = (shard_image){.blob = blob};
    TRY(describe(optimizer, &made->described));
    manifest *contents = &made->described.contents;
    contents->identity = identity;
    contents->blob_bytes = blob_bytes;
    return shard_layout_make(contents, made->described.shard, &made->layout);
}

void shard_image_free(shard_image *image)
{
    shard_layout_free(&image->layout);
    manifest_free(&image->described.contents);
}

static instep_status take_from_piece(instep_device *device, const shard_image *image,
                                     const shard_piece *piece, int64_t offset, int64_t bytes,
                                     char *target)
{
    if (piece->parameter < 0) {
        memcpy(target, image->blob + offset, (size_t)bytes);
        return INSTEP_OK;
    }
    const live_array *source = &image->described.sources[piece->parameter][piece->array];
    const int64_t before = saved_bytes(source->format, piece->begin - source->held.begin);
    return live_download(device, source, before + offset, bytes, target);
}

// Queues the copies of the file's bytes from `first` up to `end`. Calls go through it in order.
static instep_status take(instep_device *device, shard_image *image, int64_t first, int64_t end,
                          char *target)
{
    const shard_layout *layout = &image->layout;
    if (first < layout->header_bytes) {
        memcpy(target, layout->header + first,
               (size_t)(smaller(end, layout->header_bytes) - first));
    }
    for (; image->next_piece < layout->piece_count; image->next_piece++) {
        const shard_piece *piece = &layout->pieces[image->next_piece];
        const int64_t from = larger(first, piece->offset);
        const int64_t to = smaller(end, piece->offset + piece->bytes);
        TRY(from < to ? take_from_piece(device, image, piece, from - piece->offset, to - from,
                                        target + (from - first))
                      : INSTEP_OK);
        if (piece->offset + piece->bytes > end) {
            break;
        }
    }
    return INSTEP_OK;
}

instep_status shard_image_snapshot(instep_optimizer *optimizer, shard_image *image)
{
    TRY(keeper_reserve_staging(optimizer, image->layout.bytes));
    TRY(take(optimizer->device, image, 0, image->layout.bytes, optimizer->keeper->staging.data));
    return device_synchronize(optimizer->device);
}

instep_status shard_image_stream(instep_optimizer *optimizer, shard_image *image,
                                 shard_writer *writer)
{
    const int64_t bytes = image->layout.bytes;
    const int64_t window = larger(image->described.contents.chunk_bytes, 8 * MIB);
    TRY(keeper_reserve_staging(optimizer, smaller(bytes, 2 * window)));
    char *staging = optimizer->keeper->staging.data;
    void **filled = optimizer->keeper->window_events;
    // Each turn starts to fill one window, and writes the one before.
    for (int64_t turn = 0; (turn - 1) * window < bytes; turn++) {
        const int64_t first = turn * window;
        if (first < bytes) {
            TRY(take(optimizer->device, image, first, smaller(first + window, bytes),
                     staging + turn % 2 * window));
            TRY(device_record(optimizer->device, &filled[turn % 2]));
        }
        if (turn > 0) {
            TRY(device_wait(optimizer->device, filled[(turn - 1) % 2]));
            TRY(shard_writer_append(writer, staging + (turn - 1) % 2 * window,
                                    smaller(window, bytes - (first - window))));
        }
    }
    return INSTEP_OK;
}
