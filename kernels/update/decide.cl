// Turns the tally into the step's verdict. One group, with a thread for each bin.
#include "update/decide.h"

KERNEL decide(MEMORY(tally), MEMORY(settings), MEMORY(scaler), MEMORY(decided), launch_range range)
{
    SHARED u64 bins[TALLY_BINS];
    bins[THREAD_INDEX] = collect_bin(VIEW(u64, tally), THREAD_INDEX);
    BARRIER();
    if (THREAD_INDEX == 0) {
        decide_step(bins, VIEW(const u64, tally), VIEW(const step_settings, settings),
                    range.is_probe, VIEW(loss_scaler, scaler), VIEW(verdict, decided));
    }
}
