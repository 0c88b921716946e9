// NVIDIA's libraries for sparse products. Each is called with the device current.
#pragma once

#include "base/library.h"
#include "single/ops/sparse/matrix.h"

// Nothing that a vendor gets is empty, and all of it starts on a multiple of this many bytes.
enum { VENDOR_ALIGNMENT = 16 };

// c = alpha a b + beta c.
typedef struct sparse_product {
    double alpha;
    double beta;
    operand b;
    operand c;
} sparse_product;

extern shared_library cusparse_library;

// `a` comes from sparse_sound_csr(), and counts as having a column for each row of `b`. It has no
// more entries than that gives it places. The others are dense.
instep_status cusparse_multiply(instep_device *device, const sparse_matrix *a,
                                const sparse_product *product);

typedef struct structured_vendor {
    shared_library *library;
    // `matrix` gives just its type and shape.
    instep_status (*measure)(instep_device *device, const operand *matrix, int64_t *bytes);
    instep_status (*compress)(workspace *room, const operand *matrix, instep_memory compressed);
    // Each of the others is dense, or the transpose of one that is.
    instep_status (*multiply)(workspace *room, instep_memory compressed,
                              const sparse_product *product);
} structured_vendor;

extern shared_library cusparselt_library;
extern const structured_vendor cusparselt_vendor;

// Calls a vendor's function that queues work.
#define VENDOR_LAUNCH(stream, name, call)                                                          \
    IN_SPAN(stream, KERNEL_SPAN(name, 0), (device_enter(stream), device_leave_with(stream, call)))
