// Labelled images, in the four files that MNIST and Fashion-MNIST come as.
#pragma once

#include "mlp/idx.h"

enum { CLASSES = 10 };

typedef struct image_set {
    int64_t count;
    int64_t pixels; // In one image.
    idx_array images;
    idx_array labels;
} image_set;

typedef struct data_set {
    image_set train;
    image_set test;
} data_set;

// Files that are damaged or do not belong together end the job.
data_set data_load(const char *folder);
void data_free(data_set *data);

// Of the images and their labels, however their files were packed.
uint64_t data_checksum(const image_set *set);

// One image as the model takes it, and its label.
int64_t data_get(const image_set *set, int64_t sample, float *pixels);
