# A project that takes instep as a part of itself, and checks that nothing of its own changes.
cmake_minimum_required(VERSION 3.18)
project(host LANGUAGES C)
enable_testing()

get_cmake_property(cached_before CACHE_VARIABLES)
if(FETCH)
    include(FetchContent)
    FetchContent_Declare(instep SOURCE_DIR ${SOURCE})
    FetchContent_MakeAvailable(instep)
else()
    add_subdirectory(${SOURCE} instep)
endif()

add_executable(first first.c)
target_link_libraries(first PRIVATE instep::instep)

function(check_targets folder)
    get_property(targets DIRECTORY ${folder} PROPERTY BUILDSYSTEM_TARGETS)
    list(FILTER targets EXCLUDE REGEX "^instep(_|$)")
    if(targets)
        message(SEND_ERROR "${folder} has the targets ${targets}")
    endif()
    get_property(children DIRECTORY ${folder} PROPERTY SUBDIRECTORIES)
    foreach(child IN LISTS children)
        check_targets(${child})
    endforeach()
endfunction()
check_targets(${SOURCE})

# What CMake's own modules keep is shared by design.
get_cmake_property(cached CACHE_VARIABLES)
list(REMOVE_ITEM cached ${cached_before})
list(FILTER cached EXCLUDE REGEX "INSTEP|instep|MPI|OpenMP|^(PKG_CONFIG|FIND_PACKAGE|FETCHCONTENT)")
list(FILTER cached EXCLUDE REGEX
    "^(CMAKE_(HAVE|INSTALL|PROJECT)_|_GNUInstallDirs|THREADS_|prefix_result)")
if(cached OR CMAKE_BUILD_TYPE)
    message(SEND_ERROR "instep set ${cached}, and the build type is \"${CMAKE_BUILD_TYPE}\"")
endif()
