target_sources(instep_objects PRIVATE
    blas_aligned.c elementwise.c gemm.c index_fault.c operand.c ops_kernels.c reductions.c)

foreach(part CUBLAS CLBLAST OPENBLAS)
    if(INSTEP_HAS_${part})
        string(TOLOWER ${part} name)
        target_sources(instep_objects PRIVATE blas_${name}.c)
    endif()
endforeach()
