target_sources(instep_objects PRIVATE buffer.c pinned.c)
