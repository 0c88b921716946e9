// A profile as text for people.
#pragma once

#include "single/runtime/profiler/ledger.h"

// Free it.
instep_status table_make(const ledger *profile, char **table);

typedef struct stream_label {
    char text[32];
} stream_label;

stream_label label_stream(const instep_profile_stream *stream);
