// The parts of test_collective. Each runs those of its tests that apply to this world, and returns
// how many failed. They are one program because starting on a GPU takes seconds.
#pragma once

int run_exchange_tests(void);
int run_refusal_tests(void);
int run_world_tests(void);
