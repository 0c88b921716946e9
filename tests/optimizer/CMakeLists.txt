add_library(test_fixture OBJECT fixture.c values.c)
target_link_libraries(test_fixture PUBLIC test_harness)

test_program(reference test_reference.c reference.c reference_rules.c)
test_run(reference COMMAND $<TARGET_FILE:test_reference> LABELS cpu)

test_program(optimizer main.c
    reference.c reference_rules.c scenario.c prediction.c trial.c
    scenario_tests.c same_bits_tests.c step_tests.c nonfinite_tests.c master_weight_tests.c
    resource_tests.c mismatch_tests.c set_up_refusal_tests.c step_refusal_tests.c)
target_link_libraries(test_optimizer PRIVATE test_fixture)
test_on_backends(optimizer RANKS ${INSTEP_TEST_RANKS})

test_program(deadline test_deadline.c)
target_link_libraries(test_deadline PRIVATE test_fixture)
test_on_backends(deadline RANKS 2 EXIT_STATUS 42)

test_program(strays test_strays.c)
target_link_libraries(test_strays PRIVATE test_fixture)
test_on_backends(strays RANKS 2 EXIT_STATUS 42)

test_program(huge test_huge.c)
target_link_libraries(test_huge PRIVATE test_fixture)
test_on_backends(huge RANKS 1 BACKENDS cuda opencl)
set_tests_properties(huge.cuda.1 huge.opencl.1 PROPERTIES RUN_SERIAL ON) # 34 GB each.

function(test_as_guest backend)
    test_program(${backend}_guest test_${backend}_guest.c guest.c)
    target_link_libraries(test_${backend}_guest PRIVATE
        test_fixture instep_vendors Threads::Threads ${CMAKE_DL_LIBS})
    test_on_backends(${backend}_guest ${ARGN} BACKENDS ${backend})
endfunction()

if(INSTEP_HAS_CUDA)
    test_as_guest(cuda RANKS 1 2)
endif()
if(INSTEP_HAS_OPENCL)
    test_as_guest(opencl RANKS 1 2)
endif()
