// Saved weights as numbers.
#pragma once

#include "shard/storage/shard_reader.h"

// So many elements of a parameter's masters: its weights, with their remainders if it has any.
// `begin` may be any element.
instep_status saved_masters_read(shard_reader *reader, const manifest *contents, int32_t parameter,
                                 int64_t begin, int64_t elements, double *values);

// The same for one array, which has a floating-point type.
instep_status saved_values_read(shard_reader *reader, const manifest *contents, array_range range,
                                double *values);
