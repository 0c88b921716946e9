if(NOT JANSSON_FOUND)
    summarize(instep-bench "left out, as jansson was not found")
    return()
endif()

add_executable(instep-bench
    main.c models.c ranks.c recipes.c request.c stand_in.c subject.c trials.c
    footprint.c overlap.c scaling.c timing.c)
target_link_libraries(instep-bench PRIVATE instep::instep MPI::MPI_C PkgConfig::JANSSON m)
