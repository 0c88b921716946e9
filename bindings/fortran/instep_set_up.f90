! Making an optimizer, its groups and their schedules.
submodule (instep_optimizers) set_up
    implicit none

contains

    module procedure create
        type(instep_optimizer_options) :: options
        if (c_associated(self%handle)) then
            call fail(self%world, INSTEP_ERROR_ORDER, "this optimizer exists already", stat, errmsg)
            return
        end if
        options = instep_optimizer_options(size=c_sizeof(options), stage=given(stage, 1), &
            reduction=given(reduction), micro_batches=given(micro_batches), &
            bucket_bytes=given(bucket_bytes), master=given(master), &
            state_format=given(state_format), seed=given(seed), overlap=given(overlap), &
            shard_ranks=given(shard_ranks), reproducible=c_flag(reproducible), &
            pool_units=given(pool_units), balance=given(balance))
        if (present(offload)) options%offload = offload
        if (present(speed)) options%speed = speed
        if (options%stage < 0 .or. options%stage > 3) then
            call fail(handle_of(world), INSTEP_ERROR_ARGUMENT, "the stage is 0, 1, 2 or 3, not " &
                // decimal([int(options%stage, int64)]), stat, errmsg)
            return
        end if
        if (options%stage == 0) options%stage = INSTEP_STAGE_0
        call conclude(handle_of(world), &
            instep_optimizer_create(handle_of(world), options, self%handle), stat, errmsg)
        if (c_associated(self%handle)) self%world = handle_of(world)
    end procedure

    module procedure destroy
        call instep_optimizer_destroy(self%handle)
        self%handle = c_null_ptr
        self%world = c_null_ptr
    end procedure

    module procedure add_rule
        call conclude(self%world, &
            instep_optimizer_add_rule(self%handle, c_text(name), c_text(text)), stat, errmsg)
    end procedure

    module procedure add_group
        integer(c_int32_t) :: added
        integer(c_int) :: status
        status = instep_optimizer_add_group(self%handle, c_text(rule), added)
        if (present(group) .and. status == INSTEP_OK) group = added
        call conclude(self%world, status, stat, errmsg)
    end procedure

    module procedure set
        real(c_double) :: number
        select type (value)
        type is (real(real64))
            number = value
        type is (real(real32))
            number = value
        type is (integer(int32))
            number = value
        type is (integer(int64))
            number = real(value, c_double)
        type is (logical)
            number = merge(1, 0, value)
        class default
            call fail(self%world, INSTEP_ERROR_ARGUMENT, 'the value of "' // trim(name) // &
                '" must be a real, an integer or a logical', stat, errmsg)
            return
        end select
        call conclude(self%world, instep_optimizer_set(self%handle, given(group, INSTEP_ALL), &
            c_text(name), number), stat, errmsg)
    end procedure

    module procedure get
        call conclude(self%world, &
            instep_optimizer_get(self%handle, given(group), c_text(name), value), stat, errmsg)
    end procedure

    module procedure commit
        call conclude(self%world, instep_optimizer_commit(self%handle), stat, errmsg)
    end procedure

    ! ---- Schedules

    module procedure set_schedule
        call conclude(self%world, instep_optimizer_set_schedule(self%handle, &
            given(group, INSTEP_ALL), c_text(name), c_text(text)), stat, errmsg)
    end procedure

    module procedure get_scheduled
        call conclude(self%world, instep_optimizer_get_scheduled(self%handle, given(group), &
            c_text(name), int(given(step, INSTEP_NEXT_STEP), int64), value), stat, errmsg)
    end procedure

    module procedure report_metric
        call conclude(self%world, instep_optimizer_report_metric(self%handle, metric), stat, errmsg)
    end procedure

    ! The procedure's address is all the context, so nothing has to be kept or freed.
    module procedure add_schedule_callback
        call conclude(self%world, instep_optimizer_add_schedule_callback(self%handle, &
            c_text(name), c_funloc(call_factor), transfer(c_funloc(factor), c_null_ptr)), &
            stat, errmsg)
    end procedure

    real(c_double) function call_factor(context, group, step) bind(c, name="")
        type(c_ptr), value :: context
        integer(c_int32_t), value :: group
        integer(c_int64_t), value :: step
        procedure(instep_schedule_factor), pointer :: factor
        call c_f_procpointer(transfer(context, c_null_funptr), factor)
        call_factor = factor(int(group), step)
    end function
end submodule
