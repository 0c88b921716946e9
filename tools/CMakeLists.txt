if(NOT JANSSON_FOUND)
    summarize("instep command" "left out, as jansson was not found")
    return()
endif()

add_executable(instep_command arguments.c info.c main.c report.c topology.c)
target_link_libraries(instep_command PRIVATE instep::instep PkgConfig::JANSSON)
set_target_properties(instep_command PROPERTIES OUTPUT_NAME instep)
