test_program(webgpu_choice test_choice.c)
test_run(webgpu_choice COMMAND $<TARGET_FILE:test_webgpu_choice> LABELS cpu)

if(INSTEP_HAS_WEBGPU)
    test_program(webgpu INTERNAL main.c error_tests.c launch_tests.c queue_tests.c)
    target_link_libraries(test_webgpu PRIVATE instep_internal)
    test_run(webgpu COMMAND $<TARGET_FILE:test_webgpu> LABELS webgpu)
endif()
