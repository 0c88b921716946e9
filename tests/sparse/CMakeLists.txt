test_program(sparse main.c rows.c reference.c training.c
    training_tests.c pytorch_tests.c step_tests.c index_tests.c cost_tests.c refusal_tests.c)
target_link_libraries(test_sparse PRIVATE test_fixture)
exempt_from_sanitizers(reference.c)
test_on_backends(sparse RANKS 1 3)
test_on_backends(sparse RANKS 4 BACKENDS cpu)
