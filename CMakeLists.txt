cmake_minimum_required(VERSION 3.18)

file(STRINGS include/instep/status.h version_lines REGEX "define INSTEP_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(instep VERSION ${version} LANGUAGES C
    DESCRIPTION "The optimizer of a distributed training job")

# As a part of another project, instep adds the library alone unless it is asked for more, and all
# its targets, functions and cache entries start with its name.
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)

option(INSTEP_BUILD_COMMAND "Build the instep command" ${top_level})
option(INSTEP_BUILD_EXTRAS "Build the tests, the examples and the benchmarks" ${top_level})
option(INSTEP_BUILD_WHEEL "Build for the Python package; pip sets this" OFF)
option(INSTEP_INSTALL_RULES "Let cmake --install install instep" ${top_level})
option(INSTEP_WERROR "Treat warnings as errors" OFF)
option(INSTEP_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(top_level)
    if(NOT CMAKE_BUILD_TYPE)
        set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
    endif()
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
if(top_level OR INSTEP_BUILD_EXTRAS) # The tests look here.
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
    set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)

set(c_warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
    -Wstrict-prototypes -Wmissing-prototypes -Wvla $<$<BOOL:${INSTEP_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_warnings}>")
if(INSTEP_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()

if(INSTEP_BUILD_WHEEL)
    include(bindings/python/nvidia_packages.cmake)
endif()
include(cmake/dependencies.cmake)
add_subdirectory(src)

if(INSTEP_BUILD_EXTRAS)
    enable_testing()
    add_library(mpi_leaks OBJECT EXCLUDE_FROM_ALL tests/support/mpi_leaks.c)
    target_link_libraries(mpi_leaks PUBLIC MPI::MPI_C)
    if(INSTEP_SANITIZE)
        link_libraries(mpi_leaks)
    endif()
endif()
if(INSTEP_BUILD_COMMAND OR INSTEP_BUILD_EXTRAS)
    add_subdirectory(tools)
endif()
if(INSTEP_BUILD_WHEEL OR INSTEP_BUILD_EXTRAS)
    add_subdirectory(bindings/python)
endif()
if(INSTEP_INSTALL_RULES)
    include(cmake/install.cmake)
    if(top_level)
        include(cmake/packages.cmake)
    endif()
endif()
if(INSTEP_BUILD_EXTRAS)
    add_subdirectory(examples)
    add_subdirectory(benchmarks)
    add_subdirectory(tests)
endif()

instep_print_summary()
