# cuSPARSELt is not in the CUDA toolkit, and comes in a build for each major version of CUDA.

# Sets `result` to the folder in which pip installed that build for `python`, or to nothing.
function(instep_cusparselt_of_python python cuda_major result)
    execute_process(COMMAND ${python} -E -c "import importlib.metadata as it
print(it.distribution('nvidia-cusparselt-cu${cuda_major}').locate_file('nvidia/cusparselt'))"
        OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(folder)
        get_filename_component(folder "${folder}" REALPATH)
    endif()
    set(${result} ${folder} PARENT_SCOPE)
endfunction()

# Sets `result` to arguments of find_path().
function(instep_cusparselt_places result)
    set(places HINTS ${CUSPARSELT_ROOT} ENV CUSPARSELT_ROOT)
    set(cuda_header ${INSTEP_CUDA_INCLUDE_DIR}/cuda.h)
    if(INSTEP_HAS_CUSPARSE AND EXISTS ${cuda_header} AND NOT INSTEP_CUSPARSELT_INCLUDE_DIR)
        file(STRINGS ${cuda_header} version REGEX "^#define CUDA_VERSION ")
        string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9]$" "\\1" major "${version}")
        # The tests' PyTorch loads its own copy, which the header must then match. Python cannot
        # load a library that has the sanitizers.
        if(NOT INSTEP_SANITIZE)
            instep_cusparselt_of_python(${PROJECT_BINARY_DIR}/python-tests/bin/python
                ${major} tested)
        endif()
        instep_cusparselt_of_python(python3 ${major} on_path)
        list(APPEND places ${tested} PATHS ${on_path} PATH_SUFFIXES libcusparseLt/${major})
    endif()
    set(${result} ${places} PARENT_SCOPE)
endfunction()
