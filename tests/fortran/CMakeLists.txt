set(here ${CMAKE_CURRENT_SOURCE_DIR})
if(NOT TARGET fit_curves) # It needs all that these tests do.
    test_run(fortran LABELS fortran
        COMMAND sh -c "echo 'skipped: there is no Fortran compiler with mpi_f08' && exit 77")
    return()
endif()
find_package(MPI REQUIRED QUIET COMPONENTS Fortran)

add_executable(test_fortran
    checks.f90 world_tests.f90 array_tests.f90 step_tests.f90 checkpoint_tests.f90 main.f90)
add_executable(test_fortran_errors errors.f90)
foreach(program test_fortran test_fortran_errors)
    target_link_libraries(${program} PRIVATE instep::fortran MPI::MPI_Fortran)
    set_target_properties(${program} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()

# fortran_test(name script program [ARGUMENTS ...] [BACKEND name] [LABELS ...])
function(fortran_test name script program)
    cmake_parse_arguments(PARSE_ARGV 3 arg "" BACKEND "ARGUMENTS;LABELS")
    test_run(${name} COMMAND ${here}/${script} ${arg_ARGUMENTS} LABELS ${arg_LABELS}
        ENVIRONMENT PROGRAM=$<TARGET_FILE:${program}> PROBE=$<TARGET_FILE:test_probe>
            MPIRUN=${mpirun} INSTEP_BACKEND=${arg_BACKEND})
endfunction()

foreach(ranks 1 3)
    fortran_test(fortran.cpu.${ranks} module.sh test_fortran
        ARGUMENTS ${ranks} BACKEND cpu LABELS fortran)
endforeach()
fortran_test(fortran.opencl.1 module.sh test_fortran ARGUMENTS 1 BACKEND opencl LABELS slow)
fortran_test(fortran.cuda.1 module.sh test_fortran ARGUMENTS 1 BACKEND cuda LABELS cuda)
fortran_test(fortran_errors errors.sh test_fortran_errors BACKEND cpu LABELS fortran)
foreach(ranks 1 4)
    fortran_test(fortran_example.${ranks} example.sh fit_curves
        ARGUMENTS ${ranks} BACKEND cpu LABELS fortran)
endforeach()

test_run(fortran_abi LABELS fortran COMMAND ${here}/abi.sh ${CMAKE_Fortran_COMPILER_ID}
    ${CMAKE_Fortran_COMPILER} ${INSTEP_CXX} ${MPI_C_INCLUDE_DIRS})
