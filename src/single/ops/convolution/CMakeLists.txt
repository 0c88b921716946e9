target_sources(instep_objects PRIVATE convolution.c depthwise.c patches.c)

if(INSTEP_HAS_CUDNN)
    target_sources(instep_objects PRIVATE cudnn.c)
endif()
