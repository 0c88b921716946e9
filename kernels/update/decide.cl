// Turns the tally into the step's verdict. One group, with a thread for each bin.
#include "update/decide.h"

KERNEL decide(MEMORY(tally), MEMORY(settings), MEMORY(scaler), MEMORY(decided),
              decide_launch launch)
{
    SHARED u64 bins[TALLY_BINS];
    // All is fetched before anything is stored, so that the trips to memory overlap.
    const u64 census[] = {VIEW(u64, tally)[TALLY_MICRO_BATCHES], VIEW(u64, tally)[TALLY_ANNOUNCED],
                          VIEW(u64, tally)[TALLY_FINGERPRINTS]};
    const step_settings set = *VIEW(const step_settings, settings);
    loss_scaler scale = *VIEW(loss_scaler, scaler);
    verdict result = *VIEW(verdict, decided);
    bins[THREAD_INDEX] = collect_bin(VIEW(u64, tally), THREAD_INDEX);
    BARRIER();
    if (THREAD_INDEX == 0) {
        decide_step(bins, census, VIEW(u64, tally), &set, launch, &scale, &result);
        *VIEW(loss_scaler, scaler) = scale;
        *VIEW(verdict, decided) = result;
    }
}
