add_library(ops_support STATIC blas_probe.c tensors.c)
target_link_libraries(ops_support PUBLIC test_harness)

foreach(name cast elementwise reductions gemm huge_rows blas_threads)
    test_program(${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE ops_support instep::instep ${CMAKE_DL_LIBS})
endforeach()
target_link_libraries(test_gemm PRIVATE Threads::Threads)

foreach(name cast elementwise reductions gemm)
    test_on_backends(${name} RANKS 1)
endforeach()

# It takes 8 GiB, which a host may promise and then not have.
test_on_backends(huge_rows RANKS 1 BACKENDS cuda)

foreach(chooser instep user program)
    test_run(blas_threads.${chooser} COMMAND test_blas_threads ${chooser}
        ENVIRONMENT INSTEP_BACKEND=cpu LABELS cpu)
endforeach()

# Whatever the number of cores, a product is divided, and unevenly.
test_run(gemm.cpu.threads COMMAND test_gemm
    ENVIRONMENT INSTEP_BACKEND=cpu INSTEP_THREADS=3 LABELS cpu)
