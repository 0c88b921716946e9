test_program(adafactor test_adafactor.c reference.c trial.c)
target_link_libraries(test_adafactor PRIVATE test_fixture)
test_on_backends(adafactor RANKS 1 4 BACKENDS cpu)
test_on_backends(adafactor RANKS 1 2 BACKENDS opencl cuda)
