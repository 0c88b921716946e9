#include "shard/storage/masters.h"

#include "base/arithmetic.h"
#include "base/array.h"

#define REAL_TYPE FP64
#include "update/formats.h"

#include <stdlib.h>

enum { BATCH_ELEMENTS = 1 << 18 };

// `remainders` may be null. `scratch` has a double's room for each element of a batch, twice.
static instep_status read_batches(shard_reader *reader, const saved_parameter *owner,
                                  array_range range, const saved_array *remainders, double *scratch,
                                  double *values)
{
    const int type = owner->arrays[range.array].format;
    const int remainder = remainders ? remainders->format : ABSENT;
    double *rest = scratch + smaller(range.elements, BATCH_ELEMENTS);
    for (int64_t done = 0; done < range.elements; done += BATCH_ELEMENTS) {
        array_range batch = {range.parameter, range.array, range.begin + done,
                             smaller(range.elements - done, BATCH_ELEMENTS)};
        TRY(shard_reader_read(reader, batch, scratch));
        if (remainders) {
            batch.array = (int32_t)(remainders - owner->arrays);
            TRY(shard_reader_read(reader, batch, rest));
        }
        for (int64_t i = 0; i < batch.elements; i++) {
            values[done + i] = load_master(type, remainder, scratch, rest, i);
        }
    }
    return INSTEP_OK;
}

static instep_status read_joined(shard_reader *reader, const saved_parameter *owner,
                                 array_range range, const saved_array *remainders, double *values)
{
    double *scratch = NULL;
    TRY(NEW_ARRAY(scratch, 2 * smaller(range.elements, BATCH_ELEMENTS)));
    const instep_status status = read_batches(reader, owner, range, remainders, scratch, values);
    free(scratch);
    return status;
}

instep_status saved_masters_read(shard_reader *reader, const manifest *contents, int32_t parameter,
                                 int64_t begin, int64_t elements, double *values)
{
    const saved_parameter *owner = &contents->parameters[parameter];
    return read_joined(reader, owner, (array_range){parameter, 0, begin, elements},
                       saved_array_find(owner, REMAINDER_ARRAY), values);
}

instep_status saved_values_read(shard_reader *reader, const manifest *contents, array_range range,
                                double *values)
{
    return read_joined(reader, &contents->parameters[range.parameter], range, NULL, values);
}
