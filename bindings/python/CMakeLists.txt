# What a wheel holds beside the Python sources: instep/lib/ and instep/bin/.

add_library(instep_survey MODULE survey.c)
target_include_directories(instep_survey SYSTEM PRIVATE ${INSTEP_XXHASH_INCLUDE_DIRS})
if(NOT INSTEP_BUILD_WHEEL)
    return()
endif()

# pip puts NVIDIA's libraries beside the package: those of CUDA 13 in one folder, and before that in
# one each. They come ahead of the system's, or a later `import torch` would be stuck with those.
set(nvidia_folders cu13 cuda_nvrtc cublas cudnn cusolver cufft cusparse cusparselt nccl)
list(TRANSFORM nvidia_folders REPLACE .+ "$ORIGIN/../../nvidia/\\0/lib")

# Without a VERSION there is no symbolic link, which a wheel cannot hold.
set_property(TARGET instep PROPERTY VERSION)
set_property(TARGET instep PROPERTY INSTALL_RPATH ${nvidia_folders} ${CMAKE_INSTALL_RPATH})
set_property(TARGET instep_command PROPERTY INSTALL_RPATH "$ORIGIN/../lib" ${CMAKE_INSTALL_RPATH})
set_target_properties(instep instep_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS instep instep_survey instep_command
    LIBRARY DESTINATION instep/lib NAMELINK_SKIP
    RUNTIME DESTINATION instep/bin)
