#include "single/update/traffic.h"

#include "base/arithmetic.h"

#include "update/bytes.h"
#include "update/wrappers.h"

static int64_t bytes_of_elements(const pass_plan *plan, int64_t count)
{
    int64_t bytes = 0;
    for (int array = 0; array < ARRAY_COUNT; array++) {
        const int format = format_in(plan->formats, array);
        if (format == FACTORED || (array == ARRAY_SLOW && plan->pass != PASS_REMEMBER)) {
            continue;
        }
        const int64_t trips = (plan->reads >> array & 1) + (plan->writes >> array & 1);
        const int64_t bases = is_bytes(format) ? divide_up(count, BYTES_RUN) : 0;
        bytes += trips * (count * format_size(format) + bases);
    }
    return bytes;
}

int64_t traffic_bytes(const work_list *list, const work_run *run, const launch_range *range)
{
    const int pass = (int)range->plan.pass;
    const bool skips_absent =
        range->skips_absent && (pass_is_the_rules(pass) || pass == PASS_PERTURB);
    int64_t bytes = 0;
    for (int32_t i = run->first; i < run->end; i++) {
        const segment *part = &list->segments[list->order[i]];
        const int64_t first = ((int64_t)range->first - part->first_block) * BLOCK_ELEMENTS;
        const int64_t end = ((int64_t)range->end - part->first_block) * BLOCK_ELEMENTS;
        const int64_t count = smaller(end, part->count) - larger(first, 0);
        if (count > 0 && (!skips_absent || list->has_gradient[list->order[i]])) {
            bytes += bytes_of_elements(&range->plan, count);
        }
    }
    return bytes;
}
