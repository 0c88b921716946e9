target_sources(instep_objects PRIVATE algebra.c directions.c shampoo.c)
