test_program(state test_state.c ../optimizer/layers.c)
target_link_libraries(test_state PRIVATE test_fixture)
test_on_backends(state RANKS 1 3 BACKENDS cpu cuda)
test_on_backends(state RANKS 1 3 BACKENDS webgpu SLOW)
