! What every call into C needs: its arguments in C's form, and its outcome in Fortran's.
module instep_calls
    use, intrinsic :: iso_fortran_env, only: error_unit
    use instep_c
    use instep_constants
    implicit none
    private
    public :: c_text, fortran_text, decimal, given, c_flag, c_switch, info_of, conclude, fail

    interface
        integer(c_size_t) function strlen(text) bind(c)
            import
            type(c_ptr), value :: text
        end function
    end interface

contains

    ! Trailing blanks are Fortran's padding, and no part of the text.
    pure function c_text(text)
        character(*), intent(in) :: text
        character(len_trim(text) + 1, c_char) :: c_text
        c_text = trim(text) // c_null_char
    end function

    function fortran_text(address) result(text)
        type(c_ptr), intent(in) :: address
        character(:), allocatable :: text
        character(kind=c_char), pointer :: letters(:)
        text = ""
        if (.not. c_associated(address)) return
        call c_f_pointer(address, letters, [strlen(address)])
        text = transfer(letters, repeat(" ", size(letters)))
    end function

    ! As in "3, 4".
    pure function decimal(numbers) result(text)
        integer(c_int64_t), intent(in) :: numbers(:)
        character(:), allocatable :: text
        character(22 * size(numbers) + 1) :: digits
        write (digits, '(*(i0, :, ", "))') numbers
        text = trim(digits)
    end function

    ! `value` if it is present, else `otherwise`, else 0, which is C's way to ask for the default.
    pure integer(c_int32_t) function given(value, otherwise)
        integer, intent(in), optional :: value, otherwise
        given = 0
        if (present(otherwise)) given = int(otherwise, c_int32_t)
        if (present(value)) given = int(value, c_int32_t)
    end function

    pure integer(c_int32_t) function c_flag(value)
        logical, intent(in), optional :: value
        c_flag = merge(1_c_int32_t, 0_c_int32_t, c_switch(value) == INSTEP_ON)
    end function

    pure integer(c_int) function c_switch(value)
        logical, intent(in), optional :: value
        c_switch = 0
        if (present(value)) c_switch = int(merge(INSTEP_ON, INSTEP_OFF, value), c_int)
    end function

    ! All zeros for a world that has not been created.
    type(instep_world_info) function info_of(world) result(info)
        type(c_ptr), intent(in) :: world
        info%size = c_sizeof(info)
        if (.not. c_associated(world)) return
        if (instep_world_get_info(world, info) /= INSTEP_OK) info = instep_world_info()
    end function

    ! Ends a call with what C returned.
    subroutine conclude(world, status, stat, errmsg)
        type(c_ptr), intent(in) :: world
        integer(c_int), intent(in) :: status
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        if (status /= INSTEP_OK) then
            call fail(world, int(status), fortran_text(instep_error_message()), stat, errmsg)
        else if (present(stat)) then
            stat = INSTEP_OK
        end if
    end subroutine

    ! As ALLOCATE does, it stops the program unless there is a `stat`.
    subroutine fail(world, status, message, stat, errmsg)
        type(c_ptr), intent(in) :: world
        integer, intent(in) :: status
        character(*), intent(in) :: message
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        if (present(stat)) then
            stat = status
            if (present(errmsg)) errmsg = message
            return
        end if
        write (error_unit, '("instep: ", a)') message
        flush (error_unit)
        ! Other ranks would wait for this one. Where there are none, ERROR STOP also closes files.
        if (instep_world_ranks(world) > 1) call instep_world_abort(world, 1_c_int)
        error stop 1
    end subroutine
end module
