add_executable(instep-bench-offload offload.c offload_link.c)
target_link_libraries(instep-bench-offload
    PRIVATE instep::instep ${CMAKE_DL_LIBS} instep_quantities m)

add_executable(instep-bench
    main.c models.c ranks.c recipes.c request.c stand_in.c subject.c trials.c
    checkpoint.c disk.c footprint.c offload_link.c overlap.c scaling.c timing.c
    runtime/graph.c
    runtime/runtime.c
    runtime/launches.c
    runtime/kernels.c
    runtime/pool.c
    runtime/profiler.c
    runtime/tuner.c
    runtime/transfers.c
)
target_include_directories(instep-bench PRIVATE .)
target_link_libraries(instep-bench PRIVATE
    instep::instep MPI::MPI_C PkgConfig::INSTEP_JANSSON instep_quantities ${CMAKE_DL_LIBS} m)
