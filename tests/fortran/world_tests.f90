module world_tests
    use checks
    implicit none
    private
    public :: test_worlds, test_preemption

contains

    subroutine test_worlds()
        call an_old_style_communicator_is_taken()
        call an_f08_communicator_is_taken()
        call mistakes_are_named()
        call collectives_take_any_rank()
        call check(verify(instep_version(), "0123456789.") == 0, "the version's letters")
        call check(len(instep_version()) >= 5, "the version's length")
    end subroutine

    ! Even and odd ranks form a world each.
    subroutine an_old_style_communicator_is_taken()
        use mpi
        type(instep_world) :: part
        integer :: half, error
        call MPI_Comm_split(MPI_COMM_WORLD, mod(world%rank(), 2), 0, half, error)
        call part%create(half, backend=INSTEP_BACKEND_CPU, transport=INSTEP_TRANSPORT_MPI, device=0)
        call check(part%rank() == world%rank() / 2, "the rank in a half")
        call check(part%local_rank() == part%rank(), "the local rank")
        call check(part%transport() == INSTEP_TRANSPORT_MPI, "the transport")
        call check(part%device_index() == 0, "the device")
        call part%destroy()
        call part%destroy()
        call check(part%ranks() == 0, "a destroyed world has no ranks")
        call MPI_Comm_free(half, error)
    end subroutine

    subroutine an_f08_communicator_is_taken()
        use mpi_f08
        type(instep_world) :: part
        call part%create(MPI_COMM_NULL, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "MPI_COMM_NULL")
        call part%create(MPI_COMM_SELF, backend=INSTEP_BACKEND_CPU, stat=stat, errmsg=errmsg)
        call check(stat == INSTEP_OK .and. errmsg == "", "success leaves errmsg alone")
        call check(part%ranks() == 1, "MPI_COMM_SELF has one rank")
        call part%destroy()
    end subroutine

    subroutine mistakes_are_named()
        type(instep_world) :: other
        type(instep_optimizer) :: optimizer
        character(4) :: short
        call world%create(stat=stat, errmsg=short)
        call check(stat == INSTEP_ERROR_ORDER .and. short == "this", "a short errmsg is cut")
        call other%create(device=99, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_UNAVAILABLE, "99")
        call optimizer%create(other, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "is null")
        call optimizer%step(stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "is null")
        call optimizer%create(world, stage=-1, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "0, 1, 2 or 3, not -1")
    end subroutine

    subroutine collectives_take_any_rank()
        real(real64) :: scalar, matrix(2, 2), gathered(2, world%ranks())
        integer :: i
        scalar = world%rank() + 1
        matrix = scalar
        call world%all_gather([scalar, -scalar], gathered)
        call check(all(near(gathered(2, :), [(-1d0 * i, i=1, world%ranks())])), "all_gather")
        call world%all_gather(matrix(:, 1), scalar, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "`gathered` has 1 elements")

        call world%all_reduce(matrix(1, :), INSTEP_MAX)
        call check(all(near(matrix(1, :), 1d0 * world%ranks())), "the maximum of a row")
        call check(all(near(matrix(2, :), scalar)), "the other row stays")
        call world%all_reduce(scalar)
        call check(near(scalar, world%ranks() * mean_factor()), "the sum of a scalar")
    end subroutine

    subroutine test_preemption()
        use, intrinsic :: iso_c_binding, only: c_int
        interface
            integer(c_int) function raise(signal) bind(c)
                import
                integer(c_int), value :: signal
            end function
        end interface
        logical :: stopping
        integer :: call_number
        call instep_stop_on_signal(INSTEP_SIGUSR1)
        call world%should_stop(stopping)
        call check(.not. stopping, "no stop before the signal")
        if (world%rank() == 0) call check(raise(INSTEP_SIGUSR1) == 0, "raise")
        do call_number = 1, 6
            call world%should_stop(stopping)
        end do
        call check(stopping, "all ranks stop after one's signal")
    end subroutine
end module
