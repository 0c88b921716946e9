target_sources(instep_objects PRIVATE event.c stream.c)
