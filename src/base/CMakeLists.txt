target_sources(instep_objects PRIVATE
    array.c cut.c environment.c library.c log.c numa.c pile.c signals.c sized.c status.c system.c
    text.c typed_path.c)
