// Holds a stream up through its vendor's own calls. One gate is closed at a time.
#pragma once

#include "optimizer/guest.h"

// Runs before any device is opened. Returns how many of the vendor's own tests failed.
int gate_prepare(void);

// Work that is queued on `stream` from now on waits for gate_open().
void gate_close(instep_stream *stream);
void gate_open(void);
