#include "prelude.h"

// A thread fills one aligned piece, or the part of it that is in the range.
enum { FILL_THREADS = 256, FILL_PIECE_BYTES = 16 };

typedef struct fill_parameters {
    i64 bytes;
    i64 value;
} fill_parameters;
