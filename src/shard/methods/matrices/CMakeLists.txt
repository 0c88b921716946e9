target_sources(instep_objects PRIVATE deal.c places.c)
