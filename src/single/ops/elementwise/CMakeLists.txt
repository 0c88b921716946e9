target_sources(instep_objects PRIVATE
    elementwise.c host_fp32.c host_fp64.c host_int64.c host_transpose.c map.c webgpu.c)
