// Shards of unequal sizes, on several ranks.
#include "balance/suites.h"
#include "checkpoint/scratch.h"

int main(int argc, char **argv)
{
    scratch_start(argc, argv);
    return scratch_finish(run_route_tests() + run_resume_tests() + run_memory_tests() +
                          run_speed_tests());
}
