# What `cmake --install` installs. Its files find each other by relative paths, so the prefix can be
# chosen as late as that command, and moved afterwards.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(staged ${PROJECT_BINARY_DIR}/package)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/instep)
set(pkgconfig_folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Sets `result` to the way from one installed folder to another, for a file that calls the first
# `origin`. A folder that was given as an absolute path does not move with the prefix.
function(instep_installed_path result origin from to)
    get_filename_component(full_from "${from}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
    get_filename_component(full_to "${to}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
    file(RELATIVE_PATH way "${full_from}" "${full_to}")
    string(REGEX REPLACE "/$" "" way "${origin}/${way}")
    if(IS_ABSOLUTE "${from}" OR IS_ABSOLUTE "${to}")
        set(way "${full_to}")
    endif()
    set(${result} "${way}" PARENT_SCOPE)
endfunction()

# Installs cmake/<name>.pc.in, whose headers or modules are in `include_folder`.
function(instep_install_pkgconfig name include_folder component)
    instep_installed_path(libdir "\${pcfiledir}" "${pkgconfig_folder}" "${CMAKE_INSTALL_LIBDIR}")
    instep_installed_path(includedir "\${pcfiledir}" "${pkgconfig_folder}" "${include_folder}")
    string(REPLACE " " "\\ " libdir "${libdir}")
    string(REPLACE " " "\\ " includedir "${includedir}")
    configure_file(cmake/${name}.pc.in ${staged}/${name}.pc @ONLY)
    install(FILES ${staged}/${name}.pc DESTINATION ${pkgconfig_folder} COMPONENT ${component})
endfunction()

# ---- To run

# A cluster's MPI is seldom on the loader's path, so the library remembers where it was.
set_target_properties(instep PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS instep EXPORT instep-targets
    LIBRARY COMPONENT instep_library NAMELINK_COMPONENT instep_development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

if(INSTEP_BUILD_COMMAND)
    instep_installed_path(to_library "$ORIGIN" "${CMAKE_INSTALL_BINDIR}" "${CMAKE_INSTALL_LIBDIR}")
    set_target_properties(instep_command PROPERTIES
        INSTALL_RPATH "${to_library};${CMAKE_INSTALL_RPATH}" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS instep_command RUNTIME COMPONENT instep_command)
endif()

# ---- To build against

install(DIRECTORY include/instep TYPE INCLUDE COMPONENT instep_development)
install(EXPORT instep-targets NAMESPACE instep:: DESTINATION ${cmake_folder}
    COMPONENT instep_development)

set(mpi_library "")
if(MPI_C_LIBRARIES) # There are none if the compiler is MPI's wrapper.
    list(GET MPI_C_LIBRARIES 0 mpi_library)
    get_filename_component(mpi_library "${mpi_library}" REALPATH)
endif()
instep_installed_path(data_folder "\${CMAKE_CURRENT_LIST_DIR}" "${cmake_folder}"
    "${CMAKE_INSTALL_DATADIR}")
configure_file(cmake/instep-config.cmake.in ${staged}/instep-config.cmake @ONLY)
write_basic_package_version_file(${staged}/instep-config-version.cmake
    COMPATIBILITY SameMajorVersion) # As the soname promises.
install(FILES ${staged}/instep-config.cmake ${staged}/instep-config-version.cmake
    DESTINATION ${cmake_folder} COMPONENT instep_development)
instep_install_pkgconfig(instep "${CMAKE_INSTALL_INCLUDEDIR}" instep_development)

# ---- For Fortran

if(INSTEP_HAS_FORTRAN)
    # Not the include folder itself: pkg-config leaves out /usr/include, and gfortran needs it said.
    set(module_folder ${CMAKE_INSTALL_LIBDIR}/fortran/instep)
    get_target_property(built_modules instep_fortran Fortran_MODULE_DIRECTORY)
    install(DIRECTORY ${built_modules}/ DESTINATION ${module_folder} COMPONENT instep_fortran
        FILES_MATCHING PATTERN instep*.mod)
    install(TARGETS instep_fortran EXPORT instep-fortran-targets
        ARCHIVE COMPONENT instep_fortran INCLUDES DESTINATION ${module_folder})
    install(EXPORT instep-fortran-targets NAMESPACE instep:: DESTINATION ${cmake_folder}
        COMPONENT instep_fortran)
    instep_install_pkgconfig(instep-fortran "${module_folder}" instep_fortran)
endif()

# For any other compiler, also if there was none here.
install(DIRECTORY bindings/fortran DESTINATION ${CMAKE_INSTALL_DATADIR}/instep
    COMPONENT instep_development)

# ---- To read

set(manual_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/instep)
if(top_level) # Otherwise this may be the folder of the enclosing project.
    set(manual_folder ${CMAKE_INSTALL_DOCDIR})
endif()
install(FILES LICENSE README.md DESTINATION ${manual_folder} COMPONENT instep_manual)
install(DIRECTORY docs DESTINATION ${manual_folder} COMPONENT instep_manual)
install(DIRECTORY scripts/slurm DESTINATION ${CMAKE_INSTALL_DATADIR}/instep USE_SOURCE_PERMISSIONS
    COMPONENT instep_manual)
