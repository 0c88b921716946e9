cmake_minimum_required(VERSION 3.18)

file(STRINGS include/instep/status.h version_lines REGEX "define INSTEP_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(instep VERSION ${version} LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(INSTEP_WERROR "Treat warnings as errors" OFF)
option(INSTEP_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes> $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>
    -Wvla $<$<BOOL:${INSTEP_WERROR}>:-Werror>)
if(INSTEP_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/dependencies.cmake)
add_subdirectory(src)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    enable_testing()
    add_library(mpi_leaks OBJECT EXCLUDE_FROM_ALL tests/support/mpi_leaks.c)
    target_link_libraries(mpi_leaks PUBLIC MPI::MPI_C)
    if(INSTEP_SANITIZE)
        link_libraries(mpi_leaks)
    endif()
    add_subdirectory(tools)
    add_subdirectory(examples)
    add_subdirectory(benchmarks)
    add_subdirectory(tests)
endif()

print_summary()
