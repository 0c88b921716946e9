target_sources(instep_objects PRIVATE iteration.c muon.c products.c)
