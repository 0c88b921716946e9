#include "storage.h"

int main(int argc, char **argv)
{
    if (argc > 1 && is_word(argv[1], "locale")) {
        return test_manifest_in_locale();
    }
    return test_manifest() + test_files() + test_folder() + test_lock() > 0;
}
