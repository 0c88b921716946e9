set(shared processes.c ../storage/scratch.c)

test_program(store INTERNAL test_store.c ${shared})
target_link_options(test_store PRIVATE LINKER:--wrap=geteuid)
test_run(store COMMAND test_store LABELS cpu)

test_program(cache INTERNAL test_cache.c ../runtime/sample_kernels.c ${shared})
test_on_backends(cache RANKS 1 BACKENDS opencl cuda webgpu)
