test_program(line_search INTERNAL test_line_search.c)
test_run(line_search COMMAND $<TARGET_FILE:test_line_search> LABELS cpu)

test_program(lbfgs main.c model.c problems.c reference.c
    closure_tests.c iterate_tests.c state_tests.c trouble_tests.c)
target_link_libraries(test_lbfgs PRIVATE test_fixture)
exempt_from_sanitizers(reference.c)
target_compile_options(test_lbfgs PRIVATE -ffp-contract=off) # A test knows its gradients' bits.
test_on_backends(lbfgs RANKS 1 4 BACKENDS cpu)
test_on_backends(lbfgs RANKS 1 2 BACKENDS opencl cuda)
