test_program(translator INTERNAL test_translator.c)
test_run(translator COMMAND $<TARGET_FILE:test_translator> LABELS cpu)

test_program(own_rules test_own_rules.c)
target_link_libraries(test_own_rules PRIVATE test_fixture)
target_compile_definitions(test_own_rules PRIVATE
    RULE_FOLDER="${PROJECT_SOURCE_DIR}/kernels/rules")
test_on_backends(own_rules RANKS 1 2)
test_on_backends(own_rules RANKS 1 BACKENDS webgpu)
test_on_backends(own_rules RANKS 2 BACKENDS webgpu SLOW)

set(program $<$<TARGET_EXISTS:own_rule>:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/own_rule>)
foreach(backend cpu opencl cuda webgpu)
    test_run(own_rule_example.${backend} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/example.sh
        LABELS ${backend} ENVIRONMENT INSTEP_BACKEND=${backend} PROGRAM=${program}
            PROBE=$<TARGET_FILE:test_probe> MPIRUN=${mpirun})
endforeach()
