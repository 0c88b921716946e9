target_sources(instep_objects PRIVATE index_fault.c operand.c views.c workspace.c)
target_sources(instep_objects PRIVATE ops_kernels.c reductions.c)

foreach(family attention convolution elementwise fft gemm indexing reductions solvers sparse
        transformer)
    add_subdirectory(${family})
endforeach()
