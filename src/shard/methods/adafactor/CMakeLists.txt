target_sources(instep_objects PRIVATE adafactor.c kernels.c layout.c sweep_fp32.c sweep_fp64.c)
