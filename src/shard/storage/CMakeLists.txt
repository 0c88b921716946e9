file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(instep_objects PRIVATE ${sources})

include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::INSTEP_XXHASH)
check_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h INSTEP_XXH_DISPATCH)
if(INSTEP_XXH_DISPATCH)
    target_compile_definitions(instep_objects PRIVATE INSTEP_XXH_DISPATCH)
endif()
