#include "balance/paces.h"

double speed_at(pace chosen, int rank)
{
    const double speeds[PACES] = {
        [RISING] = 1 + 2.5 * rank,
        [FALLING] = 1.0 / (1 + rank),
        [FIRST_ALONE] = rank % 2 == 0 ? 1 + 0.123 * rank : 1e-9,
        [LAST_ALONE] = rank % 2 == 1 ? 1e300 : 1e-300,
    };
    return speeds[chosen];
}

instep_optimizer_options paced(instep_optimizer_options options, pace chosen)
{
    options.size = sizeof options;
    options.speed = speed_at(chosen, test_rank);
    options.shard_ranks = test_ranks % 2 == 0 ? options.shard_ranks : 0;
    return options;
}
