target_sources(instep_objects PRIVATE deal.c iteration.c muon.c places.c products.c)
