test_program(runtime
    main.c
    memory_tests.c
)
target_link_libraries(test_runtime PRIVATE test_fixture Threads::Threads)
test_on_backends(runtime RANKS 1 BACKENDS cpu opencl cuda webgpu)
