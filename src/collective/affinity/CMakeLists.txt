target_sources(instep_objects PRIVATE
    assignment.c cpu_mask.c division.c machine.c matching.c placement.c seating.c topology.c)
