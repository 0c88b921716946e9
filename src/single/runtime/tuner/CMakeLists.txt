target_sources(instep_objects PRIVATE contest.c cost_model.c scratch.c search.c tuner.c)
