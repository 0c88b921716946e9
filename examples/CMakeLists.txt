add_executable(first first.c)
target_link_libraries(first PRIVATE instep::instep)

add_executable(saxpy runtime/saxpy.c)
target_link_libraries(saxpy PRIVATE instep::instep)

add_subdirectory(fortran)

set(missing "")
foreach(package zlib jansson libxxhash)
    pkg_check_modules(EXAMPLES_${package} QUIET IMPORTED_TARGET ${package})
    if(NOT EXAMPLES_${package}_FOUND)
        list(APPEND missing ${package})
    endif()
endforeach()
if(missing)
    list(JOIN missing " or " missing)
    instep_summarize("training examples" "left out, as the build found no ${missing}")
    return()
endif()

add_library(examples_common STATIC
    common/batches.c common/checkpoints.c common/files.c common/job.c common/optimizer.c
    common/options.c common/report.c common/tensors.c common/training.c common/values.c)
target_include_directories(examples_common PUBLIC .)
target_link_libraries(examples_common
    PUBLIC instep::instep instep_quantities m PkgConfig::EXAMPLES_zlib PkgConfig::EXAMPLES_libxxhash
    PRIVATE PkgConfig::EXAMPLES_jansson)

add_executable(train_mlp mlp/data.c mlp/idx.c mlp/main.c mlp/model.c)
target_link_libraries(train_mlp PRIVATE examples_common)

add_executable(train_gpt gpt/main.c gpt/model.c)
target_link_libraries(train_gpt PRIVATE examples_common)

add_subdirectory(own_rule)
