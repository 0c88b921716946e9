#include "mlp/data.h"

#include "common/job.h"

#include <inttypes.h>
#include <xxhash.h>

static image_set load_set(const char *folder, const char *images_stem, const char *labels_stem)
{
    const idx_array images = idx_read(folder, images_stem, 3);
    const idx_array labels = idx_read(folder, labels_stem, 1);
    const int64_t count = images.shape[0];
    if (labels.shape[0] != count) {
        job_fail(INSTEP_ERROR_FILE, "%s has %" PRId64 " labels, but %s has %" PRId64 " images",
                 labels.path, labels.shape[0], images.path, count);
    }
    for (int64_t i = 0; i < count; i++) {
        if (labels.data[i] >= CLASSES) {
            job_fail(INSTEP_ERROR_FILE, "%s gives image %" PRId64 " the label %d, outside 0 to %d",
                     labels.path, i, labels.data[i], CLASSES - 1);
        }
    }
    return (image_set){count, images.shape[1] * images.shape[2], images, labels};
}

data_set data_load(const char *folder)
{
    data_set data;
    data.train = load_set(folder, "train-images", "train-labels");
    data.test = load_set(folder, "t10k-images", "t10k-labels");
    const int64_t *train = data.train.images.shape;
    const int64_t *test = data.test.images.shape;
    if (test[1] != train[1] || test[2] != train[2]) {
        job_fail(INSTEP_ERROR_FILE,
                 "%s has images of %" PRId64 " by %" PRId64 ", but %s of %" PRId64 " by %" PRId64,
                 data.test.images.path, test[1], test[2], data.train.images.path, train[1],
                 train[2]);
    }
    return data;
}

void data_free(data_set *data)
{
    idx_free(&data->train.images);
    idx_free(&data->train.labels);
    idx_free(&data->test.images);
    idx_free(&data->test.labels);
}

uint64_t data_checksum(const image_set *set)
{
    const uint64_t of_labels = XXH3_64bits(set->labels.data, set->count);
    return XXH3_64bits_withSeed(set->images.data, set->count * set->pixels, of_labels);
}

int64_t data_get(const image_set *set, int64_t sample, float *pixels)
{
    const uint8_t *image = set->images.data + sample * set->pixels;
    for (int64_t i = 0; i < set->pixels; i++) {
        pixels[i] = (float)image[i] / 127.5F - 1;
    }
    return set->labels.data[sample];
}
