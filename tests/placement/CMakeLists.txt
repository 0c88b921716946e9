test_program(matching INTERNAL test_matching.c)
test_program(assignment INTERNAL test_assignment.c requests.c)
test_program(seating INTERNAL test_seating.c machines.c requests.c)
test_program(topology INTERNAL test_topology.c machines.c)
foreach(name matching assignment seating topology)
    test_run(${name} COMMAND $<TARGET_FILE:test_${name}> LABELS cpu)
endforeach()

test_program(binding INTERNAL test_binding.c machines.c requests.c)
test_on_backends(binding RANKS 2 BACKENDS cpu)

if(TARGET instep_command)
    test_program(command test_command.c machines.c)
    target_link_libraries(test_command PRIVATE test_shell PkgConfig::INSTEP_HWLOC)
    test_run(command COMMAND $<TARGET_FILE:test_command> LABELS cpu
        ENVIRONMENT INSTEP=$<TARGET_FILE:instep_command> MPIRUN=${mpirun} INSTEP_BACKEND=cpu)
endif()
