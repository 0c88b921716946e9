// Taking a row-sparse gradient from the caller.
#pragma once

#include "shard/engine.h"

// Checks the two, and adds them to what this rank has reported since the last step. The parameter
// is sparse, and is not yet reported in this micro-batch.
instep_status rows_take(instep_optimizer *optimizer, const parameter *owner,
                        const instep_tensor *indexes, const instep_tensor *values);
