target_sources(instep_objects PRIVATE event.c scheduler.c stream.c)
