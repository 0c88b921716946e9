# The table of tensors leaves most fields at zero.
add_compile_options(-Wno-missing-field-initializers)

test_program(shampoo test_shampoo.c reference.c trial.c)
target_link_libraries(test_shampoo
    PRIVATE test_jobs test_fixture PkgConfig::INSTEP_JANSSON Threads::Threads ${CMAKE_DL_LIBS})
exempt_from_sanitizers(reference.c)
test_on_backends(shampoo RANKS 1 3 BACKENDS cpu cuda)
test_on_backends(shampoo RANKS 2 BACKENDS cuda)
test_on_backends(shampoo RANKS 1 BACKENDS opencl)
# Hybrid sharding takes four ranks.
test_run(shampoo.cpu.4 COMMAND $<TARGET_FILE:test_shampoo> *layout* RANKS 4
    LABELS cpu ENVIRONMENT INSTEP_BACKEND=cpu)
