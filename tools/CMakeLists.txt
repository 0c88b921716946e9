add_library(instep_quantities STATIC quantities/quantities.c)
target_include_directories(instep_quantities PUBLIC quantities)
target_link_libraries(instep_quantities PRIVATE m)

add_library(instep_command_parts STATIC arguments.c phrases.c process.c report.c values.c)
target_include_directories(instep_command_parts PUBLIC .)
target_link_libraries(instep_command_parts
    PUBLIC instep::instep PkgConfig::INSTEP_JANSSON instep_quantities m)

add_library(instep_launch_check STATIC
    check/check.c check/facts.c check/job.c check/show.c check/witness.c
    check/advice.c check/advice_cores.c check/advice_devices.c check/advice_launcher.c
    check/advice_settings.c
    check/known_model.c check/trial.c check/trial_checkpoint.c check/trial_collectives.c
    check/trial_steps.c)
target_link_libraries(instep_launch_check
    PUBLIC instep_command_parts MPI::MPI_C PkgConfig::INSTEP_HWLOC)

add_executable(instep_command info.c main.c topology.c
    plan/model.c plan/plan.c plan/presets.c plan/safetensors.c
    plan/shapes.c plan/show.c)
target_sources(instep_command PRIVATE
    checkpoint/checkpoint.c checkpoint/export.c checkpoint/inspect.c checkpoint/verify.c)
target_link_libraries(instep_command PRIVATE instep_command_parts instep_launch_check)
set_target_properties(instep_command PROPERTIES OUTPUT_NAME instep)
