// One STAGE of a masked selection of elements of TYPE, which is an integer of their size. A thread
// takes RUN neighbours. The group closes its tile's gaps in shared memory, and then writes it.
#define NUMBER INT64
#define OPERATION TAKE_SUM

#include "ops/reductions/select.h"

#include "ops/pack.h"
#include "ops/reductions/chain.h"
#include "ops/reductions/scan_lanes.h"

#if TYPE == INT64
typedef u64 element;
#elif TYPE == INT32
typedef u32 element;
#elif TYPE == UINT16
typedef u16 element;
#else
typedef u8 element;
#endif

FUNCTION pack fetch_run(const select_parameters *given, int type, GLOBAL const void *array,
                        i64 first)
{
    const i64 left = given->count - first;
    return left >= RUN && given->is_aligned
               ? load_pack(type, RUN, array, first)
               : load_part_of_pack(type, RUN, array, first, left < RUN ? (int)left : RUN, 0);
}

KERNEL masked_select(MEMORY(mask), MEMORY(input), MEMORY(output), MEMORY(count), MEMORY(starts),
                     MEMORY(fault), select_parameters given)
{
    SHARED number ends[THREADS];
#if STAGE == SELECT_CHAINED
    const i64 tile = take_ticket(VIEW(u64, starts));
#else
    const i64 tile = GROUP_INDEX;
#endif
    const i64 first = (tile * THREADS + THREAD_INDEX) * RUN;
    const pack flags = fetch_run(&given, UINT8, VIEW(void, mask), first);
#if STAGE != SELECT_COUNTING
    const pack values = fetch_run(&given, TYPE, VIEW(void, input), first);
#endif
    int own = 0;
    UNROLLED
    for (int i = 0; i < RUN; i++) {
        own += pack_bits(UINT8, &flags, i) != 0;
    }
    number end = own;
    scan_lanes(THREADS, THREAD_INDEX, 1, 1, &end, ends);
    const int selected = (int)ends[THREADS - 1];

#if STAGE == SELECT_COUNTING
    if (THREAD_INDEX == 0) {
        VIEW(i64, starts)[tile] = selected;
    }
#else
#if STAGE == SELECT_CHAINED
    const i64 start = total_before(VIEW(u64, starts), 0, given.tiles, tile, selected);
#else
    const i64 start = given.tiles > 1 ? VIEW(i64, starts)[tile] : 0;
#endif
    SHARED element kept[THREADS * RUN];
    int place = (int)end - own;
    UNROLLED
    for (int i = 0; i < RUN; i++) {
        if (pack_bits(UINT8, &flags, i) != 0) {
            kept[place++] = (element)pack_bits(TYPE, &values, i);
        }
    }
    BARRIER();
    const int written = given.capacity - start < selected
                            ? (start < given.capacity ? (int)(given.capacity - start) : 0)
                            : selected;
    for (int i = THREAD_INDEX; i < written; i += THREADS) {
        VIEW(element, output)[(start + i) * given.output_stride] = kept[i];
    }
    if (tile == given.tiles - 1 && THREAD_INDEX == 0) {
        report_selected(start + selected, given.capacity, VIEW(i64, count),
                        VIEW(index_fault, fault));
    }
#endif
}
