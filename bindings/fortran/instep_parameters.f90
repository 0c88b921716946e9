! Adding parameters, and reaching their weights and state.
submodule (instep_optimizers) parameters
    implicit none

    character(*), parameter :: host_advice = "; for arrays on the host, create the world with " // &
        "backend=INSTEP_BACKEND_CPU, or add the parameter by its shape and copy through views"

    ! What must be known of one of the caller's arrays, whatever its kind.
    type :: array
        logical :: is_given = .false., exists = .false.
        logical(c_bool) :: is_packed = .true.
        integer(int64), allocatable :: extents(:)
        type(c_ptr) :: address = c_null_ptr
    end type

contains

    module procedure add_real32
        call add_arrays(self, name, INSTEP_FP32, array_real32(weights), array_real32(gradient), &
            group, unit, frozen, number, stat, errmsg)
    end procedure

    module procedure add_real64
        call add_arrays(self, name, INSTEP_FP64, array_real64(weights), array_real64(gradient), &
            group, unit, frozen, number, stat, errmsg)
    end procedure

    type(array) function array_real32(values) result(found)
        real(real32), pointer, intent(in), optional :: values(..)
        found%is_given = present(values)
        if (found%is_given) found%exists = associated(values)
        if (.not. found%exists) return
        found%extents = shape(values, int64)
        call locate(values, found%address, found%is_packed)
    end function

    type(array) function array_real64(values) result(found)
        real(real64), pointer, intent(in), optional :: values(..)
        found%is_given = present(values)
        if (found%is_given) found%exists = associated(values)
        if (.not. found%exists) return
        found%extents = shape(values, int64)
        call locate(values, found%address, found%is_packed)
    end function

    ! Only with BIND(C) does gfortran notice the gaps in `points%x` or `z%re`.
    subroutine locate(values, address, is_packed) bind(c, name="")
        type(*), intent(in), target :: values(..)
        type(c_ptr), intent(out) :: address
        logical(c_bool), intent(out) :: is_packed
        address = c_null_ptr
        is_packed = is_contiguous(values) .or. size(values, kind=int64) == 0
        if (is_packed .and. size(values, kind=int64) > 0) address = c_loc(values)
    end subroutine

    subroutine add_arrays(self, name, dtype, weights, gradient, group, unit, frozen, number, stat, &
            errmsg)
        type(instep_optimizer), intent(in) :: self
        character(*), intent(in) :: name
        integer, intent(in) :: dtype
        type(array), intent(in) :: weights, gradient
        integer, intent(in), optional :: group, unit
        logical, intent(in), optional :: frozen
        integer, intent(out), optional :: number, stat
        character(*), intent(inout), optional :: errmsg
        type(instep_world_info) :: info
        character(:), allocatable :: fault

        info = info_of(self%world)
        fault = fault_of(weights, "`weights`", weights)
        if (fault == "") fault = fault_of(gradient, "`gradient`", weights)
        ! CUDA can tell managed memory from the host's, but others would take an array for a buffer.
        if (fault == "" .and. all(info%backend /= [INSTEP_BACKEND_CPU, INSTEP_BACKEND_CUDA])) then
            fault = "an array is not a buffer of OpenCL or WebGPU" // host_advice
        end if
        if (fault /= "") then
            call fail(self%world, INSTEP_ERROR_ARGUMENT, '"' // trim(name) // '": ' // fault, &
                stat, errmsg)
            return
        end if
        call add(self, name, weights%extents, dtype, weights%address, gradient%address, group, &
            unit, frozen, number=number, stat=stat, errmsg=errmsg)
    end subroutine

    ! Why the library cannot keep this array, or nothing.
    function fault_of(candidate, what, weights) result(fault)
        type(array), intent(in) :: candidate, weights
        character(*), intent(in) :: what
        character(:), allocatable :: fault
        fault = ""
        if (.not. candidate%is_given) return
        if (.not. candidate%exists) then
            fault = what // " is not allocated or not associated"
        else if (.not. candidate%is_packed) then
            fault = what // " is not contiguous, so it cannot be used in place"
        else if (decimal(candidate%extents) /= decimal(weights%extents)) then
            fault = what // " has the shape [" // decimal(candidate%extents) // &
                "], but `weights` has [" // decimal(weights%extents) // "]"
        end if
    end function

    module procedure add_by_shape
        ! To C, a null address means that the library is to hold the memory.
        if (is_null(weights) .or. is_null(gradient)) then
            call fail(self%world, INSTEP_ERROR_ARGUMENT, '"' // trim(name) // '": an address ' // &
                "is null; leave it out if the library is to hold that memory", stat, errmsg)
            return
        end if
        call add(self, name, int(shape, int64), dtype, weights, gradient, group, unit, frozen, &
            tied_to, number, stat, errmsg)
    end procedure

    logical function is_null(address)
        type(c_ptr), intent(in), optional :: address
        is_null = .false.
        if (present(address)) is_null = .not. c_associated(address)
    end function

    subroutine add(self, name, extents, dtype, weights, gradient, group, unit, frozen, tied_to, &
            number, stat, errmsg)
        type(instep_optimizer), intent(in) :: self
        character(*), intent(in) :: name
        integer(int64), intent(in) :: extents(:)
        integer, intent(in) :: dtype
        type(c_ptr), intent(in), optional :: weights, gradient
        integer, intent(in), optional :: group, unit
        logical, intent(in), optional :: frozen
        character(*), intent(in), optional :: tied_to
        integer, intent(out), optional :: number, stat
        character(*), intent(inout), optional :: errmsg
        type(instep_parameter) :: description
        character(:, c_char), allocatable, target :: own_name, earlier_name
        character(:), allocatable :: message
        integer(c_int32_t) :: added
        integer(c_int) :: status

        own_name = c_text(name)
        description = instep_parameter(size=c_sizeof(description), name=c_loc(own_name), &
            group=given(group), dims=size(extents, kind=c_int32_t), dtype=given(dtype), &
            weights=memory_at(weights, extents, dtype), frozen=c_flag(frozen), unit=given(unit), &
            gradient=memory_at(gradient, extents, dtype))
        ! The same bytes in C's order have the reverse shape. C refuses too many dimensions.
        if (size(extents) <= INSTEP_MAX_DIMS) description%shape(size(extents):1:-1) = extents
        if (present(tied_to)) then
            earlier_name = c_text(tied_to)
            description%tied_to = c_loc(earlier_name)
        end if

        status = instep_optimizer_add_parameter(self%handle, description, added)
        if (status == INSTEP_OK) then
            if (present(number)) number = added
            if (present(stat)) stat = INSTEP_OK
            return
        end if
        message = fortran_text(instep_error_message())
        if (index(message, "is not CUDA memory") > 0) message = message // host_advice
        call fail(self%world, int(status), message, stat, errmsg)
    end subroutine

    type(instep_memory) function memory_at(address, extents, dtype) result(memory)
        type(c_ptr), intent(in), optional :: address
        integer(int64), intent(in) :: extents(:)
        integer, intent(in) :: dtype
        memory = instep_memory()
        if (.not. present(address)) return
        if (.not. c_associated(address)) return
        memory = instep_memory(address, 0, product(extents) * instep_dtype_size(given(dtype)))
    end function

    ! ---- Weights and state

    module procedure view_weights
        type(instep_tensor) :: tensor
        integer(c_int) :: status
        status = instep_optimizer_view_weights(self%handle, given(number), tensor)
        if (status == INSTEP_OK) view = view_of(self%world, tensor)
        call conclude(self%world, status, stat, errmsg)
    end procedure

    module procedure weights_changed
        integer(c_int) :: status
        if (present(unit)) then
            status = instep_optimizer_unit_changed(self%handle, int(unit, int64))
        else
            status = instep_optimizer_weights_changed(self%handle)
        end if
        call conclude(self%world, status, stat, errmsg)
    end procedure

    module procedure swap_in_average
        call conclude(self%world, instep_optimizer_swap_in_average(self%handle), stat, errmsg)
    end procedure

    module procedure swap_out_average
        call conclude(self%world, instep_optimizer_swap_out_average(self%handle), stat, errmsg)
    end procedure

    module procedure prefetch
        call conclude(self%world, instep_optimizer_prefetch(self%handle, int(unit, int64)), &
            stat, errmsg)
    end procedure

    module procedure gather
        call conclude(self%world, &
            instep_optimizer_gather(self%handle, int(given(unit, INSTEP_ALL), int64)), stat, errmsg)
    end procedure

    module procedure release
        call conclude(self%world, instep_optimizer_release(self%handle, &
            int(given(unit, INSTEP_ALL), int64)), stat, errmsg)
    end procedure

    module procedure read_real32
        call conclude(self%world, instep_optimizer_read_state(self%handle, given(number), &
            c_text(name), given(INSTEP_FP32), size(values, kind=int64), c_loc(values)), &
            stat, errmsg)
    end procedure

    module procedure read_real64
        call conclude(self%world, instep_optimizer_read_state(self%handle, given(number), &
            c_text(name), given(INSTEP_FP64), size(values, kind=int64), c_loc(values)), &
            stat, errmsg)
    end procedure
end submodule
