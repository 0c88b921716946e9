test_program(offload INTERNAL story.c test_offload.c)
test_on_backends(offload RANKS 1 3)

test_program(numa INTERNAL test_numa.c)
test_run(numa COMMAND $<TARGET_FILE:test_numa> LABELS cpu)
