target_sources(instep_objects PRIVATE memory.c)

add_subdirectory(ops)
