# Builds with the headers of the NVIDIA packages that pip installed with PyTorch, if it did. They
# need no toolkit, and match the libraries that will be loaded. CUDAToolkit_ROOT overrides this.

# Sets `result` to the first of those packages' folders that holds the header.
function(instep_find_in_packages result header)
    foreach(package IN LISTS ARGN)
        if(EXISTS ${site_packages}/nvidia/${package}/include/${header})
            set(${result} ${site_packages}/nvidia/${package}/include PARENT_SCOPE)
            return()
        endif()
    endforeach()
endfunction()

# The headers of cuBLAS and NCCL include three of nvcc's, which PyTorch does not bring. All that a C
# compiler needs of them is to be rid of nvcc's keywords.
function(instep_write_stand_ins folder)
    file(CONFIGURE OUTPUT ${folder}/nv/target CONTENT "")
    file(CONFIGURE OUTPUT ${folder}/crt/host_config.h CONTENT "")
    file(CONFIGURE OUTPUT ${folder}/crt/host_defines.h CONTENT [[
#pragma once
#define CUDARTAPI
#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
]])
endfunction()

function(instep_use_nvidia_packages)
    # This sees past the environment in which pip isolates a build.
    execute_process(COMMAND ${Python_EXECUTABLE} -E -c "import sys; print(*sys.path, sep=';')"
        OUTPUT_VARIABLE python_path OUTPUT_STRIP_TRAILING_WHITESPACE)
    foreach(site_packages IN LISTS python_path)
        unset(found_runtime)
        unset(found_CUDA)
        instep_find_in_packages(found_runtime cuda.h cu13 cuda_runtime)
        instep_find_in_packages(found_CUDA nvrtc.h cu13 cuda_nvrtc)
        if(found_runtime AND found_CUDA)
            instep_find_in_packages(found_CUBLAS cublas_v2.h cu13 cublas)
            instep_find_in_packages(found_CUDNN cudnn_graph.h cudnn)
            instep_find_in_packages(found_CUSOLVER cusolverDn.h cu13 cusolver)
            instep_find_in_packages(found_CUFFT cufft.h cu13 cufft)
            instep_find_in_packages(found_CUSPARSE cusparse.h cu13 cusparse)
            instep_find_in_packages(found_CUSPARSELT cusparseLt.h cusparselt)
            instep_find_in_packages(found_NCCL nccl.h nccl)
            foreach(part CUDA CUBLAS CUDNN CUSOLVER CUFFT CUSPARSE CUSPARSELT NCCL)
                if(found_${part})
                    set(INSTEP_${part}_INCLUDE_DIR ${found_${part}} CACHE PATH "Headers of ${part}")
                endif()
            endforeach()
            instep_write_stand_ins(${PROJECT_BINARY_DIR}/stand_ins)
            include_directories(SYSTEM ${found_runtime} ${PROJECT_BINARY_DIR}/stand_ins)
            return()
        endif()
    endforeach()
endfunction()

if(NOT CUDAToolkit_ROOT)
    instep_use_nvidia_packages()
endif()
