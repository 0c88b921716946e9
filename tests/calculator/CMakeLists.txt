# The CPU cannot compile a user's rule at run time, so this one's twin is made here.
set(rule ${CMAKE_CURRENT_SOURCE_DIR}/every_feature.rule)
add_custom_command(OUTPUT every_feature_code.h
    COMMAND instep_generate_rule every_feature ${rule} every_feature_code.h
    DEPENDS instep_generate_rule ${rule} VERBATIM)
add_custom_target(every_feature_code DEPENDS every_feature_code.h)

test_program(calculator INTERNAL
    main.c twins.c advance_tests.c arithmetic_tests.c decide_tests.c schedule_tests.c)
add_dependencies(test_calculator every_feature_code)
target_include_directories(test_calculator PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(test_calculator PRIVATE TEST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
test_on_backends(calculator RANKS 1 BACKENDS webgpu)
