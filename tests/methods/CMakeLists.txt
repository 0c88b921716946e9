test_program(methods test_methods.c ../ops/blas_probe.c)
target_link_libraries(test_methods PRIVATE test_fixture)
test_on_backends(methods RANKS 4 BACKENDS cpu cuda)
