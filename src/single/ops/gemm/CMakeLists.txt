target_sources(instep_objects PRIVATE arrange.c blas_webgpu.c gemm.c)

foreach(part CUBLAS CLBLAST OPENBLAS)
    if(INSTEP_HAS_${part})
        string(TOLOWER ${part} name)
        target_sources(instep_objects PRIVATE blas_${name}.c)
    endif()
endforeach()
