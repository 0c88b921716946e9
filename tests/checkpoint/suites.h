// The parts of test_checkpoint. Each returns how many of its tests failed.
#pragma once

int run_load_tests(void);
int run_change_tests(void);
int run_import_tests(void);
int run_content_tests(void);
int run_manifest_tests(void);
int run_folder_tests(void);
int run_refusal_tests(void);
