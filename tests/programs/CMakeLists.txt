test_program(probe probe.c)
target_link_libraries(test_probe PRIVATE ops_support instep::instep)

# test_script(name script program backend [ARGUMENTS ...] [ENVIRONMENT ...])
# If the build left the program out, the script skips itself.
function(test_script name script program backend)
    cmake_parse_arguments(PARSE_ARGV 4 arg "" "" "ARGUMENTS;ENVIRONMENT")
    set(file "")
    if(TARGET ${program})
        set(file $<TARGET_FILE:${program}>)
    endif()
    test_run(${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh ${arg_ARGUMENTS}
        LABELS ${backend}
        ENVIRONMENT INSTEP_BACKEND=${backend} PROGRAM=${file} PROBE=$<TARGET_FILE:test_probe>
            MPIRUN=${mpirun} NEEDS_BLAS=$<$<NOT:$<STREQUAL:${program},first>>:1> ${arg_ENVIRONMENT})
endfunction()

test_script(first.cpu first first cpu ARGUMENTS 1 3)
test_script(first.opencl first first opencl ARGUMENTS 1 2)
test_script(first.webgpu first first webgpu ARGUMENTS 1)
test_script(first.cuda first first cuda ARGUMENTS 1)

foreach(backend cpu opencl webgpu cuda)
    test_script(saxpy.${backend} saxpy saxpy ${backend} ENVIRONMENT NEEDS_BLAS=)
endforeach()

test_script(mlp_accuracy.cpu.2 mlp_accuracy train_mlp cpu ARGUMENTS 2 mpi)
test_script(mlp_accuracy.cuda.1 mlp_accuracy train_mlp cuda ARGUMENTS 1 self)
test_script(mlp_accuracy.nccl.2 mlp_accuracy train_mlp cuda ARGUMENTS 2 nccl
    ENVIRONMENT INSTEP_TRANSPORT=nccl)

test_script(mlp_backend.opencl mlp_backend train_mlp opencl ARGUMENTS 2)
test_script(mlp_backend.webgpu mlp_backend train_mlp webgpu)
test_script(mlp_backend.webgpu.2 mlp_backend train_mlp webgpu ARGUMENTS 2)
set_tests_properties(mlp_backend.webgpu.2 PROPERTIES LABELS slow) # lavapipe's products are.
test_script(mlp_backend.cuda mlp_backend train_mlp cuda ARGUMENTS 1)

test_script(mlp_reproducible.cpu mlp_reproducible train_mlp cpu ARGUMENTS sample)
foreach(part sample matrix)
    test_script(mlp_reproducible.${part}.cuda mlp_reproducible train_mlp cuda ARGUMENTS ${part}
        ENVIRONMENT INSTEP_TRANSPORT=mpi)
    test_script(mlp_reproducible.${part}.nccl mlp_reproducible train_mlp cuda ARGUMENTS ${part}
        ENVIRONMENT INSTEP_TRANSPORT=nccl)
endforeach()

foreach(script mlp_layouts mlp_single_gpu mlp_files mlp_flags mlp_precisions mlp_rules
        compare_precisions mlp_resume mlp_interruptions)
    test_script(${script}.cpu ${script} train_mlp cpu)
endforeach()

test_script(mlp_kills.cpu mlp_kills train_mlp cpu ARGUMENTS 18)
test_script(mlp_disk.cpu mlp_disk train_mlp cpu)
set_tests_properties(mlp_disk.cpu PROPERTIES LABELS namespaces)
test_script(mlp_moves.nccl mlp_moves train_mlp cuda ENVIRONMENT INSTEP_TRANSPORT=nccl)

test_script(gpt_inputs.cpu gpt_inputs train_gpt cpu)
test_script(gpt_layouts.cpu gpt_layouts train_gpt cpu)
test_script(gpt_layouts.nccl gpt_layouts train_gpt cuda ENVIRONMENT INSTEP_TRANSPORT=nccl)
test_script(gpt_held_out.cuda gpt_held_out train_gpt cuda)

set(python ${PROJECT_BINARY_DIR}/python-tests)
set(tiny --layers 2 --width 32 --heads 2 --context 24 --batch 8 --steps 60 --warmup 10 --decay 40
    --report-every 5)
foreach(backend cpu opencl cuda)
    test_script(gpt_pytorch.${backend} gpt_pytorch train_gpt ${backend}
        ARGUMENTS ${python} ${tiny} --dtype fp32 --tolerance 0.0002 ENVIRONMENT OMP_NUM_THREADS=1)
endforeach()
set_tests_properties(gpt_pytorch.opencl PROPERTIES LABELS slow)
test_script(gpt_pytorch.bf16.cuda gpt_pytorch train_gpt cuda ARGUMENTS ${python})
