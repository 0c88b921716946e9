// Each runs a group of test_pool's tests, and returns how many failed.
#pragma once

int run_pool_heap_tests(void);
int run_pool_order_tests(void);
