// Reading what stands between a piece's parentheses.
#pragma once

#include "shard/schedule/pieces.h"
#include "shard/schedule/scanner.h"

// After the piece's name. Gives each argument that is left out its default.
instep_status read_arguments(scanner *in, const piece_kind *kind, const named_callback *callbacks,
                             piece *typed);

// `name` is for the message.
instep_status read_count(scanner *in, const char *name, double *value);
