test_program(offload INTERNAL story.c test_offload.c)
test_on_backends(offload RANKS 1 3)
test_on_backends(offload RANKS 1 3 BACKENDS webgpu SLOW)

test_program(numa INTERNAL test_numa.c)
test_run(numa COMMAND $<TARGET_FILE:test_numa> LABELS cpu)
