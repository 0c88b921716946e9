target_sources(instep_objects PRIVATE
    arguments.c bounds.c calls.c checks.c device_tables.c pieces.c plateau.c reader.c scanner.c
    schedule.c slots.c)
