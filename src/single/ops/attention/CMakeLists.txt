target_sources(instep_objects PRIVATE attention.c host_fp32.c host_fp64.c passes.c)
