target_sources(instep_objects PRIVATE
    contest.c cost_model.c scratch.c search.c space.c tuner.c user_tuning.c)
