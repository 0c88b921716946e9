target_sources(instep_objects PRIVATE
    blas_clblast.c blas_cublas.c blas_openblas.c elementwise.c gemm.c index_fault.c operand.c
    ops_kernels.c reductions.c)
