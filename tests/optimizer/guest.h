// The test that instep keeps to a caller's stream, for the programs that each bring one.
#pragma once

#include "optimizer/fixture.h"

enum { GUEST_TENSORS = 3, GUEST_COUNT = 3000 };

// A vendor's function, from a library opened at run time: the tests too must build without it.
// The name goes through the preprocessor first, as cuda.h maps many to versioned symbols.
#define VENDOR(function) (__extension__(__typeof__(&(function))) vendor_symbol(QUOTED(function)))
#define QUOTED(name) #name

// Skips the program if the library is missing.
void vendor_open(const char *library);
void *vendor_symbol(const char *name);

// The caller's side. Its calls queue work on its own stream, and not through instep.
typedef struct caller {
    instep_memory weights[GUEST_TENSORS]; // Of GUEST_COUNT floats each, like the gradients.
    instep_memory gradients[GUEST_TENSORS];
    void (*fill)(instep_memory target, float value);
    void (*read)(instep_memory source, float *values); // Blocks.
    void (*hold_up)(void); // Stalls the stream until a call of wait_at_gate() has returned.
} caller;

// To be called by the stream, or on its behalf.
void wait_at_gate(void);

// Steps on test_world while the gradients still hold NaN, and the work that fills them is held up.
// With several ranks it does so for each kind of overlap.
void check_stream_order(const caller *host, instep_optimizer_options options);
