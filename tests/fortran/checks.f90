! What the tests share.
module checks
    use, intrinsic :: iso_fortran_env, only: int8, int64, real32, real64
    use instep
    implicit none

    type(instep_world) :: world
    integer :: stat, passed = 0
    character(400) :: errmsg

contains

    subroutine check(holds, what)
        logical, intent(in) :: holds
        character(*), intent(in) :: what
        if (.not. holds) then
            print '("FAILED: ", a)', what
            error stop 1
        end if
        passed = passed + 1
    end subroutine

    ! The last call gave this `stat`, and these words in `errmsg`.
    subroutine check_refused(status, words)
        integer, intent(in) :: status
        character(*), intent(in) :: words
        call check(stat == status .and. index(errmsg, words) > 0, words // "; not " // trim(errmsg))
        errmsg = ""
    end subroutine

    elemental logical function near(found, expected)
        real(real64), intent(in) :: found, expected
        near = abs(found - expected) <= 1d-12 * max(1d0, abs(expected))
    end function

    ! Each rank's gradients are its number from 1 times the same values. This is their mean factor.
    real(real64) function mean_factor()
        mean_factor = (world%ranks() + 1) / 2d0
    end function

    subroutine start_sgd(optimizer, stage)
        type(instep_optimizer), intent(inout) :: optimizer
        integer, intent(in), optional :: stage
        call optimizer%create(world, stage=stage)
        call optimizer%add_group("sgd")
        call optimizer%set("lr", 0.5d0)
    end subroutine
end module
