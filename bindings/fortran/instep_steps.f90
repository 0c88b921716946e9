! Gradients, steps and their statistics.
submodule (instep_optimizers) steps
    implicit none

    ! What C carries from a step to its closure. One of the two pointers is associated.
    type :: closure_context
        type(c_ptr) :: world = c_null_ptr
        procedure(instep_closure), pointer, nopass :: closure => null()
        class(instep_objective), pointer :: objective => null()
    end type

contains

    module procedure view_gradient
        type(instep_tensor) :: tensor
        integer(c_int) :: status
        status = instep_optimizer_view_gradient(self%handle, given(number), tensor)
        if (status == INSTEP_OK) view = view_of(self%world, tensor)
        call conclude(self%world, status, stat, errmsg)
    end procedure

    module procedure gradient_ready
        call conclude(self%world, instep_optimizer_gradient_ready(self%handle, &
            given(number, INSTEP_ALL), c_null_ptr), stat, errmsg)
    end procedure

    module procedure gradient_absent
        call conclude(self%world, instep_optimizer_gradient_absent(self%handle, given(number)), &
            stat, errmsg)
    end procedure

    module procedure set_micro_batch
        call conclude(self%world, instep_optimizer_set_micro_batch(self%handle, int(index, int64), &
            int(count, int64)), stat, errmsg)
    end procedure

    module procedure accumulate
        call conclude(self%world, instep_optimizer_accumulate(self%handle), stat, errmsg)
    end procedure

    module procedure plain_step
        call conclude(self%world, instep_optimizer_step(self%handle), stat, errmsg)
    end procedure

    module procedure get_statistics
        statistics%size = c_sizeof(statistics)
        call conclude(self%world, instep_optimizer_get_statistics(self%handle, statistics), &
            stat, errmsg)
    end procedure

    module procedure get_footprint
        footprint%size = c_sizeof(footprint)
        call conclude(self%world, instep_optimizer_get_footprint(self%handle, footprint), &
            stat, errmsg)
    end procedure

    ! ---- Closures

    module procedure closure_step
        type(closure_context) :: context
        context%closure => closure
        call step_with(self, context, loss, stat, errmsg)
    end procedure

    module procedure objective_step
        type(closure_context) :: context
        context%objective => objective
        call step_with(self, context, loss, stat, errmsg)
    end procedure

    recursive subroutine step_with(self, context, loss, stat, errmsg)
        type(instep_optimizer), intent(in) :: self
        type(closure_context), intent(inout), target :: context
        real(real64), intent(out), optional :: loss
        integer, intent(out), optional :: stat
        character(*), intent(inout), optional :: errmsg
        real(c_double) :: first_loss
        integer(c_int) :: status
        context%world = self%world
        status = instep_optimizer_step_with_closure(self%handle, c_funloc(call_closure), &
            c_loc(context), first_loss)
        if (present(loss)) loss = first_loss
        call conclude(self%world, status, stat, errmsg)
    end subroutine

    recursive integer(c_int) function call_closure(handle, address, loss) bind(c, name="")
        type(c_ptr), value :: handle, address
        real(c_double), intent(out) :: loss
        type(closure_context), pointer :: context
        integer :: stat
        call c_f_pointer(address, context)
        associate (optimizer => instep_optimizer(handle, context%world))
            if (associated(context%objective)) then
                call context%objective%evaluate(optimizer, loss, stat)
            else
                call context%closure(optimizer, loss, stat)
            end if
        end associate
        call_closure = int(stat, c_int)
    end function
end submodule
