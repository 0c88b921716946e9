target_sources(instep_objects PRIVATE list.c shares.c speeds.c trial.c)
