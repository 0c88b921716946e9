target_sources(instep_objects PRIVATE convert.c matrix.c multiply.c steps.c structured.c)

if(INSTEP_HAS_CUSPARSE)
    target_sources(instep_objects PRIVATE cusparse.c)
endif()
if(INSTEP_HAS_CUSPARSELT)
    target_sources(instep_objects PRIVATE cusparselt.c)
    # Its header is C, but for one C++ header that it includes, and alignas.
    set(stand_in ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
    file(CONFIGURE OUTPUT ${stand_in}/cstddef CONTENT "#include <stdalign.h>\n#include <stddef.h>\n")
    set_source_files_properties(cusparselt.c TARGET_DIRECTORY instep_objects
        PROPERTIES INCLUDE_DIRECTORIES ${stand_in})
endif()
