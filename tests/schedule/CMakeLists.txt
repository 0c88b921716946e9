test_program(schedule main.c probe.c
    value_tests.c step_tests.c callback_tests.c refusal_tests.c mismatch_tests.c)
target_link_libraries(test_schedule PRIVATE test_fixture)
test_on_backends(schedule RANKS 1 3 BACKENDS cpu cuda)
test_on_backends(schedule RANKS 1 BACKENDS opencl)
test_on_backends(schedule RANKS 1 3 BACKENDS webgpu SLOW)
