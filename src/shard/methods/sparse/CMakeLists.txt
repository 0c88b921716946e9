target_sources(instep_objects PRIVATE
    flights.c reduce.c report.c set_up.c sparse_kernels.c update.c)
