target_sources(instep_objects PRIVATE draft.c expressions.c program.c statements.c)
