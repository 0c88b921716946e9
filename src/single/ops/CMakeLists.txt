target_sources(instep_objects PRIVATE index_fault.c operand.c views.c webgpu.c workspace.c)

foreach(family attention convolution elementwise fft gemm indexing reductions solvers sparse
        transformer)
    add_subdirectory(${family})
endforeach()
