test_program(offload INTERNAL story.c test_offload.c)
test_on_backends(offload RANKS 1 3)
