target_sources(instep_objects PRIVATE fft.c line_halving.c pass_cpu.c pass_cuda.c)

if(INSTEP_HAS_CUFFT)
    target_sources(instep_objects PRIVATE cufft_plans.c)
endif()
if(INSTEP_HAS_KISSFFT)
    target_sources(instep_objects PRIVATE line_kissfft.c)
endif()
