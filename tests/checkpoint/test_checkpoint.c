#include "checkpoint/scratch.h"
#include "checkpoint/suites.h"

int main(int argc, char **argv)
{
    scratch_start(argc, argv);
    int failures = run_load_tests() + run_import_tests();
    // The rest has little to do with the device, or needs many kernels.
    if (kernels_come_cheap() || argc > 1) {
        failures += run_change_tests() + run_content_tests() + run_manifest_tests();
        failures += run_folder_tests() + run_refusal_tests();
    }
    return scratch_finish(failures);
}
