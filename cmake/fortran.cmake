# Decides whether the Fortran module is built, and sets INSTEP_HAS_FORTRAN.

set(wanted OFF)
if(top_level OR CMAKE_Fortran_COMPILER_LOADED)
    set(wanted ON)
endif()
option(INSTEP_WITH_FORTRAN "Build the Fortran module if there is a compiler" ${wanted})

set(INSTEP_HAS_FORTRAN 0)
if(NOT INSTEP_WITH_FORTRAN)
    instep_summarize(FORTRAN "left out, as INSTEP_WITH_FORTRAN is off")
    return()
endif()

# Asked afresh after a no, so that a compiler that was installed since is found.
if(NOT CMAKE_Fortran_COMPILER)
    unset(CMAKE_Fortran_COMPILER CACHE)
endif()
include(CheckLanguage)
check_language(Fortran)
if(NOT CMAKE_Fortran_COMPILER)
    instep_summarize(FORTRAN "left out, as no compiler was found")
    return()
endif()

enable_language(Fortran)
set(compiler "${CMAKE_Fortran_COMPILER_ID} ${CMAKE_Fortran_COMPILER_VERSION}")
include(CheckFortranSourceCompiles)
check_fortran_source_compiles([[
    logical function is_packed(values) result(answer)
        real, pointer, intent(in) :: values(..)
        answer = is_contiguous(values)
    end function
    end
]] INSTEP_FORTRAN_HAS_ANY_RANK SRC_EXT f90)
if(NOT INSTEP_FORTRAN_HAS_ANY_RANK)
    instep_summarize(FORTRAN "left out, as ${compiler} lacks Fortran 2018's arrays of any rank")
    return()
endif()

# gfortran takes an array that an assignment allocates for one that may be uninitialised.
set(flags -std=f2018 -Wall -Wextra -Wno-maybe-uninitialized $<$<BOOL:${INSTEP_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANG_AND_ID:Fortran,GNU>:${flags}>")
instep_summarize(FORTRAN "built, with ${compiler}")
set(INSTEP_HAS_FORTRAN 1)
