target_sources(instep_objects PRIVATE
    calls.c host_fp32.c host_fp64.c host_int64.c pass.c reduce.c scan.c select.c webgpu.c)
