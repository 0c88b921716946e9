target_sources(instep_objects PRIVATE
    history.c iteration.c lbfgs.c lbfgs_kernels.c line_search.c space.c)
