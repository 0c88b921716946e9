add_library(quantities STATIC quantities/quantities.c)
target_include_directories(quantities PUBLIC quantities)
target_link_libraries(quantities PRIVATE m)

add_executable(instep_command arguments.c info.c main.c report.c topology.c values.c
    plan/model.c plan/plan.c plan/presets.c plan/safetensors.c
    plan/shapes.c plan/show.c)
target_sources(instep_command PRIVATE phrases.c
    checkpoint/checkpoint.c checkpoint/export.c checkpoint/inspect.c checkpoint/verify.c)
target_include_directories(instep_command PRIVATE .)
target_link_libraries(instep_command PRIVATE instep::instep PkgConfig::JANSSON quantities m)
set_target_properties(instep_command PROPERTIES OUTPUT_NAME instep)
