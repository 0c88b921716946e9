// probe [blas]
// Is skipped, with the reason, where the backend, the transport or the BLAS library is missing.
// That tells a script whether a program failed or could not run.
#include "ops/blas_probe.h"
#include "support/harness.h"

int main(int argc, char **argv)
{
    (void)argv;
    harness_start();
    if (argc > 1) {
        skip_without_blas();
    }
    return harness_finish(0);
}
