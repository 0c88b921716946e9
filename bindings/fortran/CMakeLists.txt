# Static, since it belongs to one compiler as its .mod files do, and nothing else needs its runtime.
# docs/fortran.md gives this order to those who compile the sources themselves.
add_library(instep_fortran STATIC
    instep_constants.f90 instep_c_types.f90 instep_c.f90 instep_calls.f90 instep_worlds.f90
    instep_views.f90 instep_optimizers.f90 instep_set_up.f90 instep_parameters.f90 instep_steps.f90
    instep_checkpoints.f90 instep.f90)
add_library(instep::fortran ALIAS instep_fortran)

set(modules ${CMAKE_CURRENT_BINARY_DIR}/modules)
file(MAKE_DIRECTORY ${modules})
target_include_directories(instep_fortran INTERFACE $<BUILD_INTERFACE:${modules}>)
target_link_libraries(instep_fortran PUBLIC instep::instep)
set_target_properties(instep_fortran PROPERTIES
    EXPORT_NAME fortran Fortran_MODULE_DIRECTORY ${modules} POSITION_INDEPENDENT_CODE ON)
