test_program(shares INTERNAL test_shares.c)
test_run(shares COMMAND test_shares LABELS cpu)

# The tables of layouts leave most fields at zero.
add_compile_options(-Wno-missing-field-initializers)

checkpoint_program(balance
    main.c paces.c route_tests.c resume_tests.c memory_tests.c speed_tests.c)
test_on_backends(balance RANKS 2 4 BACKENDS cuda)

# Messages so small that a long slice takes more of them than a short one.
test_run(balance.cpu.4 COMMAND $<TARGET_FILE:test_balance> RANKS 4 LABELS cpu
    ENVIRONMENT INSTEP_BACKEND=cpu INSTEP_MESSAGE_SIZE=100k)
test_run(balance_messages.cpu.3 COMMAND $<TARGET_FILE:test_balance> *route* RANKS 3 LABELS cpu
    ENVIRONMENT INSTEP_BACKEND=cpu INSTEP_SHARED_MEMORY=off INSTEP_MESSAGE_SIZE=30k)
test_run(balance.opencl.2 COMMAND $<TARGET_FILE:test_balance> RANKS 2 LABELS slow
    ENVIRONMENT INSTEP_BACKEND=opencl)
test_run(balance.webgpu.2 COMMAND $<TARGET_FILE:test_balance> *route* RANKS 2 LABELS slow
    ENVIRONMENT INSTEP_BACKEND=webgpu)
