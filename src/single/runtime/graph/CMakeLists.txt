target_sources(instep_objects PRIVATE capture.c graph.c tape.c)
