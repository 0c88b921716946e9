test_program(reference test_reference.c reference.c reference_rules.c)
test_run(reference COMMAND $<TARGET_FILE:test_reference> LABELS cpu)
