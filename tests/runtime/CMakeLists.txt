test_program(runtime
    kernel_refusal_tests.c
    kernel_tests.c
    main.c
    memory_tests.c
    pool_fixture.c pool_race.c pool_tests.c guard_tests.c
    sample_kernels.c
)
target_link_libraries(test_runtime PRIVATE test_fixture Threads::Threads)
test_on_backends(runtime RANKS 1 BACKENDS cpu opencl cuda webgpu)

test_program(pool INTERNAL test_pool.c order_model.c pool_heap_tests.c pool_order_tests.c)
target_link_libraries(test_pool PRIVATE Threads::Threads)
test_run(pool COMMAND $<TARGET_FILE:test_pool> LABELS cpu)

# Only these backends have queues that run side by side.
test_program(pool_control INTERNAL test_pool_control.c pool_race.c)
test_on_backends(pool_control RANKS 1 BACKENDS opencl cuda)

test_program(builtins test_builtins.c)
test_on_backends(builtins RANKS 1 BACKENDS cpu opencl cuda webgpu)
set_property(TEST builtins.opencl.1 APPEND PROPERTY LABELS slow) # Forty kernels for PoCL.
