target_sources(instep_objects PRIVATE balance.c forecast.c paper_device.c paper_world.c rehearsal.c)
