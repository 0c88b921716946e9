# What the library's own code compiles with. Tests of its insides use it too.
add_library(instep_internal INTERFACE)
target_include_directories(instep_internal INTERFACE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(instep_internal INTERFACE
    instep_vendors MPI::MPI_C OpenMP::OpenMP_C Threads::Threads ${CMAKE_DL_LIBS} m
    PkgConfig::INSTEP_HWLOC PkgConfig::INSTEP_JANSSON PkgConfig::INSTEP_XXHASH)
# Fast maths, from CFLAGS or an enclosing project, would remove the checks for NaN. A fused
# multiply-add would round differently from the GPU. The last two let loops with a square root or a
# condition be vectorised, and change no result.
target_compile_options(instep_internal INTERFACE
    -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)

add_library(instep_objects OBJECT)
target_link_libraries(instep_objects PUBLIC instep_internal)
set_target_properties(instep_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

add_executable(instep_generate_layouts single/update/generate_layouts.c)
target_include_directories(instep_generate_layouts PRIVATE
    $<TARGET_PROPERTY:instep_internal,INTERFACE_INCLUDE_DIRECTORIES>)
set_target_properties(instep_generate_layouts PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(OUTPUT layouts.wgsl COMMAND instep_generate_layouts layouts.wgsl
    DEPENDS instep_generate_layouts VERBATIM)

set(kernel_root ${PROJECT_SOURCE_DIR}/kernels)
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS RELATIVE ${kernel_root}
    ${kernel_root}/*.h ${kernel_root}/*.cl ${kernel_root}/*.wgsl ${kernel_root}/*.rule)
list(JOIN kernel_files "|" kernel_list)
list(TRANSFORM kernel_files PREPEND ${kernel_root}/)
add_custom_command(OUTPUT embedded_files.c
    COMMAND ${CMAKE_COMMAND} -DROOT=${kernel_root} -DFILES=${kernel_list} -DOUTPUT=embedded_files.c
        -DGENERATED=layouts.wgsl -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${kernel_files} ${CMAKE_CURRENT_BINARY_DIR}/layouts.wgsl
        ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    VERBATIM)
target_sources(instep_objects PRIVATE embedded_files.c)

add_subdirectory(base)
add_subdirectory(single)
add_subdirectory(collective)
add_subdirectory(shard)

set(version_script ${PROJECT_SOURCE_DIR}/cmake/instep.map)
add_library(instep SHARED)
add_library(instep::instep ALIAS instep)
target_link_libraries(instep PRIVATE instep_objects)
target_include_directories(instep INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
if(NOT APPLE)
    target_link_options(instep PRIVATE LINKER:--version-script=${version_script})
endif()
set_target_properties(instep PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${version_script})
