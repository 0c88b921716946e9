! test_fortran FOLDER. Tests that keep arrays on the host run only on the CPU backend.
program test_fortran
    use mpi_f08
    use checks
    use array_tests
    use checkpoint_tests
    use step_tests
    use world_tests
    implicit none
    character(1000) :: folder
    integer :: provided

    call get_command_argument(1, folder)
    call world%create(0, stat=stat, errmsg=errmsg)
    call check_refused(INSTEP_ERROR_ORDER, "MPI is not running")
    call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided)
    call world%create(MPI_COMM_WORLD, timeout_seconds=100d0)

    call test_worlds()
    call test_views()
    if (world%backend() == INSTEP_BACKEND_CPU) then
        call test_arrays()
        call test_steps()
        call test_checkpoints(trim(folder))
    else
        call test_arrays_beside_a_gpu()
    end if
    call test_preemption()

    if (world%rank() == 0) print '(i0, " checks passed")', passed
    call world%destroy()
    call MPI_Finalize()
end program
