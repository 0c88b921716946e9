test_program(preemption test_preemption.c)

function(test_preemption_of test backend ranks)
    test_run(preemption.${test}.${backend}.${ranks} COMMAND $<TARGET_FILE:test_preemption> ${test}
        RANKS ${ranks} LABELS ${backend} ENVIRONMENT INSTEP_BACKEND=${backend} ${ARGN})
endfunction()

test_preemption_of(quick_steps_stop_together cpu 3)
test_preemption_of(quick_steps_stop_together cuda 2)
test_preemption_of(slow_steps_stop_at_the_second_call cpu 3)
# It ends MPI under a live world, whose communicators nobody can free.
test_preemption_of(a_call_does_not_wait_for_its_own_vote cpu 2 LSAN_OPTIONS=detect_leaks=0)
test_preemption_of(single_gpu_mode_stops_at_once cpu 1)
test_preemption_of(signals_break_no_wait cpu 2)
test_preemption_of(a_signal_in_start_up_is_not_lost opencl 1)
