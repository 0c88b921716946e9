# `cpack` in the build folder makes a tar archive, and where it can, a Debian package.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_VENDOR "The instep project")
set(CPACK_PACKAGE_CONTACT "The instep project" CACHE STRING "The maintainer that a package names")
set(CPACK_PACKAGE_DESCRIPTION [[
instep reduces gradients across MPI ranks, updates each rank's shard of the
state in one fused pass, and gives every rank the new weights.]])
set(CPACK_PACKAGE_FILE_NAME instep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS # Whatever the umask is.
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME instep-${PROJECT_VERSION})
set(CPACK_SOURCE_IGNORE_FILES "/[.]git(/|$)" "/(__pycache__|[.][a-z]+_cache)/"
    "^${PROJECT_SOURCE_DIR}/build")
set(CPACK_VERBATIM_VARIABLES ON)

find_program(INSTEP_DPKG_SHLIBDEPS dpkg-shlibdeps)
if(INSTEP_DPKG_SHLIBDEPS)
    list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# What is linked is read from the binaries. The rest is run, or opened, only if it is used.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "mpi-default-bin")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "mpi-default-dev, libopenblas0, ocl-icd-libopencl1, libclblast1, libvulkan1, \
liblapacke, libkissfft-float131")

include(CPack)
