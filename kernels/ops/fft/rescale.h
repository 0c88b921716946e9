// Scales dense complex numbers, or their conjugates, on their way to or from cuFFT.
#ifndef OPS_FFT_RESCALE_H
#define OPS_FFT_RESCALE_H

#include "prelude.h"

enum { RESCALE_THREADS = 256, RESCALE_TURNS = 4, RESCALE_GROUP = RESCALE_THREADS * RESCALE_TURNS };

typedef struct rescale_parameters {
    i64 count;
    double scales[2]; // Of the real and the imaginary part.
    // Of half a spectrum, [..., lengths[0], lengths[1], lengths[2] / 2 + 1].
    i64 lengths[3];
} rescale_parameters;

#endif
