if(NOT JANSSON_FOUND)
    summarize(instep-bench "left out, as jansson was not found")
    return()
endif()

add_executable(instep-bench footprint.c main.c recipes.c timing.c workload.c)
target_link_libraries(instep-bench PRIVATE instep::instep PkgConfig::JANSSON m)
